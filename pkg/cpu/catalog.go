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
}

// Catalog is the x86 models and features that one libvirt defines. It is immutable.
type Catalog struct {
	models   []Model
	byName   map[string]*Model
	features Set
	id       func() string
}

// NewCatalog returns a catalog of models. It knows their features and those in extra.
func NewCatalog(models []Model, extra Set) *Catalog {
	c := &Catalog{models: slices.Clone(models), byName: map[string]*Model{}, features: extra}
	c.id = sync.OnceValue(c.digest)
	slices.SortFunc(c.models, func(a, b Model) int { return cmp.Compare(a.Name, b.Name) })
	for i := range c.models {
		model := &c.models[i]
		c.byName[model.Name], c.byName[strings.ToLower(model.Name)] = model, model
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
	return NewCatalog(models, Set{})
}

// Proto returns c as the API has it.
func (c *Catalog) Proto() *droverv1.CPUCatalog {
	p := new(droverv1.CPUCatalog)
	for _, m := range c.models {
		p.Models = append(p.Models, &droverv1.CPUModel{Name: m.Name, Vendor: m.Vendor, Features: m.Features.Names()})
	}
	return p
}

// ID is equal for catalogs that define the same models alike.
func (c *Catalog) ID() string { return c.id() }

func (c *Catalog) digest() string {
	var definitions []byte
	for _, m := range c.models {
		definitions = fmt.Appendln(definitions, m.Name, m.Vendor, m.Features.Names())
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
