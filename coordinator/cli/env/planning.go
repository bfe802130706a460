package env

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Planning is the flags of a command that works with or without a cluster.
type Planning struct {
	from   []string
	cpuMap string
	// Subject is the one VM without a host that is not ignored in those files.
	Subject string
}

func PlanningFlags(command *cobra.Command) *Planning {
	p := new(Planning)
	command.Flags().StringArrayVar(&p.from, "from",
		nil, "plan on the objects in a `file`, such as 'drover get all -o yaml' writes, and not on a cluster")
	command.Flags().StringVar(&p.cpuMap, "cpu-map", "", "libvirt's cpu_map `directory` (default: the installed one, else a built-in table)")
	return p
}

// Offline reports whether files take the place of the cluster.
func (p *Planning) Offline() bool { return len(p.from) > 0 }

// Local reports whether the answer depends on files of this machine, so that the leader cannot give it.
func (p *Planning) Local() bool { return p.Offline() || p.cpuMap != "" }

// Catalog returns the models of --cpu-map, or else those of the installed libvirt with the built-in ones that it lacks.
func (a *Env) Catalog(p *Planning) (*cpu.Catalog, error) {
	dir := cmp.Or(p.cpuMap, cpuxml.InstalledMap)
	m, err := cpuxml.ReadMap(os.DirFS(dir))
	switch _, absent := os.Stat(dir); {
	case p.cpuMap != "" && err != nil:
		return nil, WrongCallf("--cpu-map %s: %w", dir, err)
	case p.cpuMap != "":
		return m.Catalog(), nil
	case err == nil:
		return m.Catalog().Or(cpu.Builtin()), nil
	case absent == nil:
		a.Notef("warning: the built-in CPU models are used, as %s cannot be read: %v", dir, err)
	}
	return cpu.Builtin(), nil
}

// DescribeCluster returns what --from describes or, without it, the cluster as it is now.
func (a *Env) DescribeCluster(ctx context.Context, p *Planning) (cluster state.Description, err error) {
	cluster.Fallback, err = a.Catalog(p)
	if err != nil {
		return cluster, err
	}
	if p.Offline() {
		documents, err := a.ReadManifests(Manifests{Paths: p.from, limit: maxExport})
		for _, document := range documents {
			cluster.Objects = append(cluster.Objects, document.Object)
		}
		if err == nil {
			err = checkSubject(cluster, documents, p.Subject)
		}
		return cluster, err
	}
	c, err := a.Connect()
	if err != nil {
		return cluster, err
	}
	export, err := c.Export(ctx)
	exported := state.Exported(export.Objects, export.Catalogs)
	exported.Fallback = cluster.Fallback
	return exported, err
}

// checkSubject refuses a VM without a host that apply would refuse.
func checkSubject(cluster state.Description, documents []manifest.Document, name string) error {
	i := slices.IndexFunc(documents, func(d manifest.Document) bool {
		vm, ok := d.Object.(*droverv1.VirtualMachine)
		return ok && vm.GetMetadata().GetName() == name && vm.GetStatus().GetHost() == ""
	})
	if i < 0 {
		return nil
	}
	s, err := cluster.State()
	if err == nil {
		err = locate(documents[i], append(s.Dangling(s.VM(name)), s.UnknownCPUNames(s.VM(name).GetSpec().GetCpu())...))
	}
	if err != nil {
		return WrongCall(err)
	}
	return nil
}

func (a *Env) ClusterState(ctx context.Context, p *Planning) (*state.State, error) {
	cluster, err := a.DescribeCluster(ctx, p)
	if err != nil {
		return nil, err
	}
	s, err := cluster.Consume()
	if err != nil {
		return nil, WrongCall(err)
	}
	return s, nil
}

// CheckDryRun refuses --from for a command that is to act.
func (p *Planning) CheckDryRun(dryRun bool) error {
	if p.Offline() && !dryRun {
		return WrongCallf("--from needs --dry-run, as a file has no guests to move")
	}
	return nil
}
