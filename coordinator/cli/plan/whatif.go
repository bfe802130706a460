package plan

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) surveyHere(
	ctx context.Context, files []string, options *mobilityOptions, request *droverv1.SurveyMobilityRequest,
) ([]*droverv1.Mobility, error) {
	cluster, err := a.mobilityCluster(ctx, files, options.Planning)
	if err != nil {
		return nil, err
	}
	change, err := a.whatIf(cluster, options)
	if err != nil {
		return nil, err
	}
	a.NoteUnjudged(planner.WhatIf{Add: change.Add}.Apply(cluster))
	survey, err := surveyOf(cluster, change, request)
	if err != nil {
		return nil, env.WrongCall(err)
	}
	return survey, nil
}

func surveyOf(
	cluster state.Description, change planner.WhatIf, request *droverv1.SurveyMobilityRequest,
) (_ []*droverv1.Mobility, err error) {
	var after *state.State
	if change.Alters() {
		after, err = change.Apply(cluster).State()
		if err != nil {
			return nil, err
		}
	}
	before, err := cluster.Consume()
	if err != nil {
		return nil, err
	}
	return planner.Survey(before, cmp.Or(after, before), request)
}

func (a *app) mobilityCluster(ctx context.Context, files []string, p *env.Planning) (cluster state.Description, err error) {
	if len(files) == 0 {
		return a.DescribeCluster(ctx, p)
	}
	if p.Offline() {
		return cluster, env.WrongCallf("give files or --from, not both; to add hosts to a described cluster, use --add")
	}
	cluster.Fallback, err = a.Catalog(p)
	if err != nil {
		return cluster, err
	}
	found, err := a.readMachines(files, cluster.Fallback)
	cluster.Objects = append(cluster.Objects, &droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: env.UnknownHost}})
	for _, c := range found {
		if c.unknown != nil {
			a.Notef("warning: %s is left out: %v", c.name, c.unknown)
		} else if c.guest {
			cluster.Objects = append(cluster.Objects, &droverv1.VirtualMachine{
				Metadata: &droverv1.ObjectMeta{Name: c.name},
				Spec:     new(droverv1.VirtualMachineSpec),
				Status:   &droverv1.VirtualMachineStatus{Host: env.UnknownHost, Cpu: c.Proto(), MachineType: c.machine, Accelerator: c.accelerator},
			})
		}
	}
	for _, c := range found {
		if !c.guest {
			cluster.Objects = append(cluster.Objects, c.asHost(cluster))
		}
	}
	return cluster, err
}

// asHost returns a host to add to a cluster, under a name that none there has.
func (c *namedCPU) asHost(cluster state.Description) *droverv1.Host {
	host := &droverv1.Host{
		Metadata: &droverv1.ObjectMeta{Name: c.name, Labels: c.labels},
		Status:   &droverv1.HostStatus{Cpu: c.Proto(), CpuModels: c.Usable, Accelerator: c.accelerator},
	}
	machines := map[string]bool{c.machine: true}
	for _, typed := range cluster.Objects {
		if vm, ok := typed.(*droverv1.VirtualMachine); ok && c.mayHave(vm.GetStatus().GetMachineType()) {
			machines[vm.GetStatus().GetMachineType()] = true
		} else if object.KindOf(typed) == state.KindHost && typed.GetMetadata().GetName() == host.GetMetadata().GetName() {
			host.Metadata.Name += " (added)"
		}
	}
	if c.machine != "" {
		host.Status.MachineTypes = slices.Sorted(maps.Keys(machines))
	}
	return host
}

func (a *app) whatIf(cluster state.Description, options *mobilityOptions) (planner.WhatIf, error) {
	var change planner.WhatIf
	added, err := a.readCPUs(options.add, cluster.Fallback)
	if err != nil {
		return change, err
	}
	for _, c := range added {
		if c.guest {
			return change, env.WrongCallf("--add takes hosts, and %s is a guest", c.name)
		}
		change.Add = append(change.Add, c.asHost(cluster))
	}
	known := cluster.Fallback.Features()
	for _, typed := range cluster.Objects {
		if host, ok := typed.(*droverv1.Host); ok && len(options.drop) > 0 {
			known = known.Plus(cpu.NewSet(host.GetStatus().GetCpu().GetFeatures()...))
		}
	}
	for _, text := range options.drop {
		name, _, err := cpu.ParseFeature(text)
		if err != nil {
			return change, env.WrongCallf("--drop-feature: %w", err)
		}
		if !known.Has(name) {
			return change, env.WrongCallf("--drop-feature: unknown CPU feature %q%s", name, spelling.Suggest(name, known.Names()))
		}
		change.Drop = change.Drop.Plus(cpu.NewSet(name))
	}
	return change, nil
}
