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
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// UnknownHost stands for the host of a guest that is known only by its XML.
const UnknownHost = "(unknown)"

// BeyondCPU is what a description of CPUs alone cannot tell.
const BeyondCPU = "firmware, networks, discs, kernels, security drivers and the versions of libvirt and QEMU"

// Planning is the flags of a command that works with or without a cluster.
type Planning struct {
	from   []string
	CPUMap string
	// Subject is the one VM without a host that is not ignored in those files.
	Subject string
}

func PlanningFlags(command *cobra.Command) *Planning {
	p := new(Planning)
	command.Flags().StringArrayVar(&p.from, "from",
		nil, "plan on the objects in a `file`, such as 'drover get all -o yaml' writes, and not on a cluster")
	command.Flags().StringVar(&p.CPUMap, "cpu-map", "", "libvirt's cpu_map `directory` (default: the installed one, else a built-in table)")
	return p
}

func (p *Planning) Offline() bool { return len(p.from) > 0 }

// Catalog returns the models of --cpu-map, or else those of the installed libvirt with the built-in ones that it lacks.
func (a *Env) Catalog(p *Planning) (*cpu.Catalog, error) {
	dir := cmp.Or(p.CPUMap, cpuxml.InstalledMap)
	m, err := cpuxml.ReadMap(os.DirFS(dir))
	switch _, absent := os.Stat(dir); {
	case p.CPUMap != "" && err != nil:
		return nil, WrongCallf("--cpu-map %s: %w", dir, err)
	case p.CPUMap != "":
		return m.Catalog(), nil
	case err == nil:
		return m.Catalog().Or(cpu.Builtin()), nil
	case absent == nil:
		a.Notef("warning: the built-in CPU models are used, as %s cannot be read: %v", dir, err)
	}
	return cpu.Builtin(), nil
}

// NoteUnjudged says what a file's hosts leave out, for a command whose answer has no place for that.
func (a *Env) NoteUnjudged(cluster state.Description) {
	var bare, blank []string
	for _, typed := range cluster.Objects {
		host, ok := typed.(*droverv1.Host)
		if !ok || host.GetMetadata().GetName() == UnknownHost {
			continue
		}
		if described := cpu.FromProto(host.GetStatus().GetCpu()); !described.Described() {
			blank = append(blank, host.GetMetadata().GetName())
		}
		if host.GetStatus().GetPlatform() == nil {
			bare = append(bare, host.GetMetadata().GetName())
		}
	}
	if len(blank) > 0 {
		a.Notef("warning: CPUs are not judged on %s, as nothing describes them", spelling.Some(blank, ShownHosts))
	}
	if len(bare) > 0 {
		a.Notef("note: %s are not judged on %s, for lack of status.platform", BeyondCPU, spelling.Some(bare, ShownHosts))
	}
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

// HostFilter reads a selector of hosts' labels. The empty one chooses all.
func HostFilter(byLabel string) (func(*state.Host) bool, error) {
	selector, err := object.ParseSelector(state.KindHost, byLabel, "")
	if err != nil {
		return nil, WrongCall(err)
	}
	return func(h *state.Host) bool { return selector.MatchesLabelled(h.Object, h.Label) }, nil
}

// CheckDryRun refuses --from for a command that is to act.
func (p *Planning) CheckDryRun(dryRun bool) error {
	if p.Offline() && !dryRun {
		return WrongCallf("--from needs --dry-run, as a file has no guests to move")
	}
	return nil
}
