package env

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/spelling"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// adminContexts is the file of contexts that drover-coordinator init writes for root.
const adminContexts service.File = "/etc/drover/admin.yaml"

// Contexts is the content of a file of contexts. The file need not exist.
type Contexts struct {
	*configv1.Client
	File service.File
}

// OwnContexts returns the path of the user's file of contexts.
func OwnContexts() service.File {
	dir, _ := os.UserConfigDir() // without a home, it is in the working directory
	return service.File(cmp.Or(os.Getenv("DROVER_CONFIG"), filepath.Join(dir, "drover", "config.yaml")))
}

// ContextsInUse reads the user's contexts. For root without a file of its own, it reads those that drover-coordinator init
// wrote.
func ContextsInUse() (*Contexts, error) {
	if file := OwnContexts(); file.Exists() || os.Getenv("DROVER_CONFIG") != "" || os.Geteuid() != 0 {
		return ReadContexts(file)
	}
	return ReadContexts(adminContexts)
}

// ReadContexts reads a file of contexts. A file that does not exist has none.
func ReadContexts(file service.File) (*Contexts, error) {
	c := &Contexts{Client: new(configv1.Client), File: file}
	if !file.Exists() {
		return c, nil
	}
	if err := file.Read(c.Client); err != nil {
		return nil, WrongCall(err)
	}
	for i, name := range c.Names() {
		if c.Index(name) != i {
			return nil, WrongCall(file.Errorf(fmt.Sprintf("contexts[%d].name", i), "%q is given twice", name))
		}
	}
	return c, nil
}

// Names returns the names of the contexts, in the file's order.
func (c *Contexts) Names() (names []string) {
	for _, named := range c.GetContexts() {
		names = append(names, named.GetName())
	}
	return names
}

// Index returns the position of a context, or -1.
func (c *Contexts) Index(name string) int { return slices.Index(c.Names(), name) }

// Named returns a context. The empty name means the current one.
func (c *Contexts) Named(name string) (*configv1.Context, error) {
	name = cmp.Or(name, c.GetCurrentContext())
	switch i := c.Index(name); {
	case i >= 0:
		return c.GetContexts()[i], nil
	case len(c.GetContexts()) == 0:
		return nil, WrongCallf("no cluster is named in %s; run drover login, or set DROVER_SERVERS, DROVER_CA, DROVER_CERT and DROVER_KEY",
			OwnContexts())
	case name == "":
		return nil, WrongCallf("no context is current; choose %s with drover context use", spelling.List(c.Names(), "or"))
	default:
		return nil, WrongCallf("%s has no context %q, only %s", c.File, name, spelling.List(c.Names(), "and"))
	}
}

// Save writes the contexts to their file.
func (c *Contexts) Save() error {
	return c.File.Write("The clusters that the drover command knows. A relative path is relative to this file.", c.Client)
}
