package env

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Planning is the flags of a command that works on a cluster or on files that describe one.
type Planning struct {
	from   []string
	cpuMap string
	// Subject is the VM that the command asks about. It is checked as apply would check it, even if it has no host.
	Subject string
}

// PlanningFlags adds --from and --cpu-map.
func PlanningFlags(command *cobra.Command) *Planning {
	p := new(Planning)
	command.Flags().StringArrayVar(&p.from, "from", nil,
		"plan on the objects in a `file`, such as 'drover get all -o yaml' writes, and not on a cluster")
	command.Flags().StringVar(&p.cpuMap, "cpu-map", "", "libvirt's cpu_map `directory` (default: the installed one, else a built-in table)")
	return p
}

// Offline reports whether files take the place of the cluster.
func (p *Planning) Offline() bool { return len(p.from) > 0 }

// Local reports whether the answer depends on files of this machine, so that the leader cannot give it.
func (p *Planning) Local() bool { return p.Offline() || p.cpuMap != "" }

// Catalog returns the CPU models of --cpu-map. Without that flag, it returns the installed libvirt's, completed by the
// built-in ones.
func (e *Env) Catalog(p *Planning) (*cpu.Catalog, error) {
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
		e.Notef("warning: the built-in CPU models are used, as %s cannot be read: %v", dir, err)
	}
	return cpu.Builtin(), nil
}

// DescribeCluster returns the objects of --from or, without that flag, an export of the cluster.
func (e *Env) DescribeCluster(ctx context.Context, p *Planning) (cluster state.Description, err error) {
	cluster.Fallback, err = e.Catalog(p)
	if err != nil {
		return cluster, err
	}
	if p.Offline() {
		documents, err := e.ReadManifests(Manifests{Paths: p.from, limit: maxExport})
		for _, document := range documents {
			cluster.Objects = append(cluster.Objects, document.Object)
		}
		if err == nil {
			err = e.checkSubject(cluster, documents, p.Subject)
		}
		return cluster, err
	}
	c, err := e.Connect()
	if err != nil {
		return cluster, err
	}
	export, err := c.Export(ctx)
	exported := state.Exported(export.Objects, export.Catalogs)
	exported.Fallback = cluster.Fallback
	return exported, err
}

// checkSubject checks the references, the CPU names and the flavor of the named VM, if that has no host.
func (e *Env) checkSubject(cluster state.Description, documents []manifest.Document, name string) error {
	i := slices.IndexFunc(documents, func(d manifest.Document) bool {
		vm, ok := d.Object.(*droverv1.VirtualMachine)
		return ok && vm.GetMetadata().GetName() == name && vm.GetStatus().GetHost() == ""
	})
	if i < 0 {
		return nil
	}
	s, err := cluster.State()
	if err != nil {
		return WrongCall(err)
	}
	vm := s.VM(name)
	violations := append(danglingInFile(s, vm), s.UnknownCPUNames(vm.GetSpec().GetCpu())...)
	if flavor := state.Setting[*droverv1.Flavor](s, vm.GetSpec().GetFlavor()); flavor != nil {
		violations = append(violations, validate.Arrangement(s.Hardware(vm))...)
		for _, warning := range hardware.ShapeOf(flavor.GetSpec()).Warnings {
			e.Notef("warning: %s: %s", object.Describe(flavor), warning)
		}
	}
	if err := locate(documents[i], violations); err != nil {
		return WrongCall(err)
	}
	return nil
}

// danglingInFile returns a VM's references that lead to nothing. Images are a fact that a file may leave out altogether.
func danglingInFile(s *state.State, vm *droverv1.VirtualMachine) validate.Violations {
	for range s.List(state.KindImage, "") {
		return s.Dangling(vm)
	}
	spec := vm.GetSpec()
	return s.Dangling(&droverv1.VirtualMachine{Spec: &droverv1.VirtualMachineSpec{
		Flavor: spec.GetFlavor(), Group: spec.GetGroup(), PriorityClassName: spec.GetPriorityClassName(),
	}})
}

// ClusterState returns the state that DescribeCluster describes.
func (e *Env) ClusterState(ctx context.Context, p *Planning) (*state.State, error) {
	cluster, err := e.DescribeCluster(ctx, p)
	if err != nil {
		return nil, err
	}
	s, err := cluster.Consume()
	if err != nil {
		return nil, WrongCall(err)
	}
	return s, nil
}

// CheckDryRun refuses --from unless the command is a dry run.
func (p *Planning) CheckDryRun(dryRun bool) error {
	if p.Offline() && !dryRun {
		return WrongCallf("--from needs --dry-run, as a file has no guests to move")
	}
	return nil
}
