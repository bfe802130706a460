package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// unknownHost stands for the host of a guest that is known only by its XML.
const unknownHost = "(unknown)"

type mobilityOptions struct {
	*planning
	without, add, drop []string
}

type mobilityResult struct {
	Stranded int                `json:"stranded"`
	VMs      []planner.Mobility `json:"vms"`
}

func (a *app) mobilityCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "mobility [FILE...]",
		Short: "Count the hosts that each running VM can reach, stranded VMs first",
		Long: "A host is within reach if the VM could migrate there were it ready, uncordoned and empty.\n" +
			"Files of libvirt's XML stand in for a cluster: domains are the VMs, and the rest the hosts.",
		Example: "  drover mobility --without h7 --add new-server.xml\n  drover mobility --drop-feature hle --drop-feature rtm",
	}
	o, options := outputFlag(command), mobilityOptions{planning: planningFlags(command)}
	flags := command.Flags()
	flags.StringSliceVar(&options.without, "without", nil, "what if this `host` were gone")
	flags.StringArrayVar(&options.add, "add", nil, "what if the hosts in this `file` were added")
	flags.StringSliceVar(&options.drop, "drop-feature", nil, "what if every present host lost this CPU `feature`")
	command.RunE = a.runs(func(ctx context.Context, files []string) error {
		cluster, err := a.mobilityCluster(ctx, files, options.planning)
		if err != nil {
			return err
		}
		change, err := a.whatIf(cluster, &options)
		if err != nil {
			return err
		}
		survey, err := surveyOf(cluster, change)
		if err != nil {
			return wrongCall{err}
		}
		result := mobilityResult{VMs: survey}
		for _, m := range survey {
			if m.Stranded {
				result.Stranded++
			}
		}
		if o.structured() {
			return writeResult(a, o, result)
		}
		return a.writeMobility(result, len(options.without)+len(options.add)+len(options.drop) > 0)
	})
	return command
}

func surveyOf(cluster state.Description, change planner.WhatIf) (_ []planner.Mobility, err error) {
	var after *state.State
	if change.Alters() {
		if after, err = change.Apply(cluster).State(); err != nil {
			return nil, err
		}
	}
	before, err := cluster.Consume()
	if err != nil {
		return nil, err
	}
	return planner.Survey(before, cmp.Or(after, before), change.Without)
}

func (a *app) mobilityCluster(ctx context.Context, files []string, p *planning) (cluster state.Description, err error) {
	if len(files) == 0 {
		return a.describeCluster(ctx, p)
	}
	if p.offline() {
		return cluster, wrongf("give files or --from, not both; to add hosts to a described cluster, use --add")
	}
	if cluster.Fallback, err = p.catalog(); err != nil {
		return cluster, err
	}
	found, err := a.readMachines(files, cluster.Fallback)
	cluster.Objects = append(cluster.Objects, &droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: unknownHost}})
	for _, c := range found {
		if c.unknown != nil {
			a.notef("warning: %s is left out: %v", c.name, c.unknown)
		} else if c.guest {
			cluster.Objects = append(cluster.Objects, &droverv1.VirtualMachine{
				Metadata: &droverv1.ObjectMeta{Name: c.name},
				Spec:     new(droverv1.VirtualMachineSpec),
				Status:   &droverv1.VirtualMachineStatus{Host: unknownHost, Cpu: c.Proto(), MachineType: c.machine, Accelerator: c.accelerator},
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
	change := planner.WhatIf{Without: options.without}
	added, err := a.readCPUs(options.add, cluster.Fallback)
	if err != nil {
		return change, err
	}
	for _, c := range added {
		if c.guest {
			return change, wrongf("--add takes hosts, and %s is a guest", c.name)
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
			return change, wrongf("--drop-feature: %w", err)
		}
		if !known.Has(name) {
			return change, wrongf("--drop-feature: unknown CPU feature %q%s", name, spelling.Suggest(name, known.Names()))
		}
		change.Drop = change.Drop.Plus(cpu.NewSet(name))
	}
	return change, nil
}

func (a *app) writeMobility(result mobilityResult, whatIf bool) error {
	if len(result.VMs) == 0 {
		a.notef("No VM is running.")
		return nil
	}
	t := table{[][]string{{"VM", "HOST", "REACHABLE", "TARGETS"}}}
	for _, m := range result.VMs {
		reachable, targets := fmt.Sprint(m.Reachable), spelling.SomeOf(m.Targets, shownHosts, m.Reachable)
		if whatIf && m.Before != m.Reachable {
			reachable += fmt.Sprintf(" (now %d)", m.Before)
		}
		if m.Stranded {
			targets = "none: stranded"
		}
		t.add(m.VM, m.Host, reachable, targets)
	}
	err := t.write(a.stdout)
	for _, m := range result.VMs[:result.Stranded] {
		fmt.Fprintln(a.stdout)
		a.printf("%s is stranded on %s.", m.VM, m.Host)
		a.printf("  Cause:  %s", m.Cause)
		a.printf("  Remedy: %s", m.Remedy)
	}
	return err
}
