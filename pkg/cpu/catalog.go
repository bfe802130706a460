package cpu

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Model is a named set of features.
type Model struct {
	Name string
	// Vendor is empty for a generic model.
	Vendor   string
	Features Set
	// OnRequest marks a model that libvirt gives a guest that asks for it, and never picks itself.
	OnRequest bool
	// Added has those of its features that the model lacks in an older libvirt, and Dropped those that it has only there.
	Added, Dropped Set

	// plain is Features without the sub-features of vmx. NewCatalog sets it.
	plain Set
}

// Catalog is the x86 models and features that one libvirt defines. It is immutable.
type Catalog struct {
	models   []Model
	byName   map[string]*Model
	features Set
	complete bool
	id       func() string
}

// NewCatalog returns a catalog of models. extra is every feature that the libvirt has a name for, or empty if that is not known.
func NewCatalog(models []Model, extra Set) *Catalog {
	c := &Catalog{models: slices.Clone(models), byName: map[string]*Model{}, features: extra, complete: !extra.Empty()}
	c.id = sync.OnceValue(c.digest)
	slices.SortFunc(c.models, func(a, b Model) int { return cmp.Compare(a.Name, b.Name) })
	for i := range c.models {
		model := &c.models[i]
		c.byName[model.Name], c.byName[strings.ToLower(model.Name)] = model, model
		model.plain = withoutVMXDetails(model.Features)
		c.features = c.features.Plus(model.Features)
	}
	return c
}

// versioned matches the names, such as EPYC-v3, that newer libvirts have beside the classic ones.
var versioned = regexp.MustCompile(`-v\d+$`)

// CatalogFromProto reads the catalog that an agent reported.
func CatalogFromProto(p *droverv1.CPUCatalog) *Catalog {
	var models []Model
	for _, m := range p.GetModels() {
		known := Builtin().Model(m.GetName())
		models = append(models, Model{
			Name:      m.GetName(),
			Vendor:    m.GetVendor(),
			Features:  NewSet(m.GetFeatures()...),
			OnRequest: known != nil && known.OnRequest || versioned.MatchString(m.GetName()),
		})
	}
	return NewCatalog(models, NewSet(p.GetFeatures()...))
}

// Or returns the catalog with the models and features of another that it lacks.
func (c *Catalog) Or(other *Catalog) *Catalog {
	models := slices.Clone(c.models)
	for _, model := range other.models {
		if c.Model(model.Name) == nil {
			models = append(models, model)
		}
	}
	return NewCatalog(models, c.features.Plus(other.features))
}

// Proto returns c as the API has it.
func (c *Catalog) Proto() *droverv1.CPUCatalog {
	p := new(droverv1.CPUCatalog)
	for _, m := range c.models {
		p.Models = append(p.Models, &droverv1.CPUModel{Name: m.Name, Vendor: m.Vendor, Features: m.Features.Names()})
	}
	if c.complete {
		p.Features = c.features.Names()
	}
	return p
}

// ID is equal for catalogs that define the same models and features.
func (c *Catalog) ID() string { return c.id() }

func (c *Catalog) digest() string {
	var definitions []byte
	for _, m := range c.models {
		definitions = fmt.Appendln(definitions, m.Name, m.Vendor, m.Features.Names())
	}
	if c.complete {
		definitions = fmt.Appendln(definitions, c.features.Names())
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(definitions))
}

// Model returns the model with a name, in any letter case, or nil.
func (c *Catalog) Model(name string) *Model {
	if model, ok := c.byName[name]; ok {
		return model
	}
	return c.byName[strings.ToLower(name)]
}

// ModelNames returns the name of every model, sorted.
func (c *Catalog) ModelNames() []string {
	names := make([]string, len(c.models))
	for i, m := range c.models {
		names[i] = m.Name
	}
	return names
}

// Features returns every feature that the catalog knows.
func (c *Catalog) Features() Set { return c.features }

// Complete reports whether Features is all that the libvirt has names for, and not only what its models have.
// It is false for a nil catalog.
func (c *Catalog) Complete() bool { return c != nil && c.complete }
