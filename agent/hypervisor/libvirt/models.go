package libvirt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
)

// modelCache holds the definitions of some models in one version of libvirt.
type modelCache struct {
	key     string
	catalog *cpu.Catalog
}

// catalog returns the features of each CPU model that QEMU knows. It has libvirt expand the models, so the definitions are those
// of the running libvirt.
func (l *Libvirt) catalog(ctx context.Context, c *connection, version string, offered *cpuxml.Description) (*cpu.Catalog, error) {
	names := slices.Clone(offered.Models)
	if !slices.Contains(names, offered.CPU.Model) {
		names = append(names, offered.CPU.Model)
	}
	key := fmt.Sprint(version, names)
	if features, err := os.Stat(filepath.Join(cpuxml.InstalledMap, "x86_features.xml")); err == nil {
		key += fmt.Sprint(features.Size(), features.ModTime())
	}
	l.mu.Lock()
	cached := l.models
	l.mu.Unlock()
	if cached.key == key {
		return cached.catalog, nil
	}

	var models []cpu.Model
	for _, name := range names {
		features, err := c.expand(ctx, name)
		if errors.Is(err, hypervisor.ErrUnavailable) {
			return nil, err
		} else if err != nil {
			continue // a model that libvirt cannot expand is one that Drover cannot vouch for
		}
		model := cpu.Model{Name: name, Vendor: offered.Vendors[name], Features: features}
		if known := cpu.Builtin().Model(name); known != nil {
			model.Vendor = known.Vendor // libvirt names vendors only since 8.9
		}
		models = append(models, model)
	}
	catalog := cpu.NewCatalog(models, featureNames())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.models = modelCache{key, catalog}
	return catalog, nil
}

// featureNames returns every CPU feature that libvirt knows, or none if that cannot be found out. No call lists them, so it reads
// libvirt's CPU map.
func featureNames() cpu.Set {
	m, err := cpuxml.ReadMap(os.DirFS(cpuxml.InstalledMap))
	if err != nil {
		return cpu.Set{}
	}
	return m.Catalog().Features()
}

func (c *connection) expand(ctx context.Context, model string) (cpu.Set, error) {
	question, err := (&libvirtxml.CapsHostCPU{Arch: string(cpu.X86), Model: model}).Marshal()
	if err != nil {
		return cpu.Set{}, err
	}
	var answer string
	if err := c.do(ctx, func() (err error) {
		answer, err = c.ConnectBaselineCPU([]string{question}, virt.ConnectBaselineCPUExpandFeatures)
		return err
	}); err != nil {
		return cpu.Set{}, err
	}
	expanded, err := cpuxml.ReadOne(answer)
	return cpu.NewSet(expanded.Require...), err
}
