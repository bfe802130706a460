// Package planner answers questions about many VMs at once. Like the scheduler, whose rules it
// goes by, it works on a state and does no I/O.
package planner

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// WhatIf is a change to the fleet that has not been made.
type WhatIf struct {
	// Without names hosts that are no longer targets. Their VMs still need somewhere to go.
	Without []string
	Add     []*droverv1.Host
	// Drop is taken from the CPU of every host that the fleet has now.
	Drop cpu.Set
}

// Mobility is where one running VM can go, load, cordons and outages aside.
type Mobility struct {
	VM   string `json:"vm"`
	Host string `json:"host"`
	// Reachable counts the Targets. Before is what it is without the what-if.
	Reachable int      `json:"reachable"`
	Before    int      `json:"before"`
	Targets   []string `json:"targets"`
	Stranded  bool     `json:"stranded"`
	// Cause and Remedy are set for a stranded VM.
	Cause  string `json:"cause,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// Survey returns the mobility of every VM that has a host, the least mobile first.
func Survey(cluster state.Description, change WhatIf) ([]Mobility, error) {
	before, err := cluster.State()
	if err != nil {
		return nil, err
	}
	after, err := change.apply(cluster).State()
	if err != nil {
		return nil, err
	}
	for _, name := range change.Without {
		if after.Host(name) == nil {
			return nil, after.NotFound(state.KindHost, name)
		}
	}
	survey, now, then := []Mobility{}, scheduler.Of(before), scheduler.Of(after)
	for vm := range after.VMs() {
		if vm.GetStatus().GetHost() == "" {
			continue
		}
		m := Mobility{VM: vm.GetMetadata().GetName(), Host: vm.GetStatus().GetHost(), Targets: []string{}, Before: len(now.Reach(vm))}
		var removed []*droverv1.Rejection
		for _, name := range then.Reach(vm) {
			if slices.Contains(change.Without, name) {
				removed = append(removed, &droverv1.Rejection{Host: name, Reasons: []*droverv1.Reason{{Message: "it is left out"}}})
			} else {
				m.Targets = append(m.Targets, name)
			}
		}
		if m.Reachable = len(m.Targets); m.Reachable == 0 {
			obstacles := then.Obstacles(vm)
			m.Stranded, m.Cause, m.Remedy = true, scheduler.Summarize(append(removed, obstacles...)), remedy(vm, obstacles, change.Without)
		}
		survey = append(survey, m)
	}
	slices.SortStableFunc(survey, func(a, b Mobility) int { return cmp.Compare(a.Reachable, b.Reachable) })
	return survey, nil
}

func (change WhatIf) apply(cluster state.Description) state.Description {
	cluster.Objects = slices.Clone(cluster.Objects)
	for i, typed := range cluster.Objects {
		if host, ok := typed.(*droverv1.Host); ok && host.GetStatus().GetCpu() != nil && !change.Drop.Empty() {
			host = proto.CloneOf(host)
			host.Status.Cpu.Features = cpu.NewSet(host.GetStatus().GetCpu().GetFeatures()...).Minus(change.Drop).Names()
			cluster.Objects[i] = host
		}
	}
	for _, host := range change.Add {
		cluster.Objects = append(cluster.Objects, host)
	}
	return cluster
}

// remedy is for the host that is nearest to being a target.
func remedy(vm *droverv1.VirtualMachine, obstacles []*droverv1.Rejection, without []string) string {
	obstacles = slices.DeleteFunc(slices.Clone(obstacles), func(r *droverv1.Rejection) bool {
		return scheduler.CurrentHost.Rejects(r) || slices.Contains(without, r.GetHost())
	})
	if len(obstacles) == 0 {
		return "add a host like " + vm.GetStatus().GetHost()
	}
	nearest := slices.MinFunc(obstacles, func(a, b *droverv1.Rejection) int { return cmp.Compare(len(a.GetReasons()), len(b.GetReasons())) })
	switch host := nearest.GetHost(); scheduler.Rule(nearest.GetReasons()[0].GetRule()) {
	case scheduler.CPU:
		return scheduler.CPURemedy(vm) + ", or add a host with its CPU"
	case scheduler.CPUVeto:
		return fmt.Sprintf("lift the veto: drover label host %s %s%s=true", host, state.MigrationPrefix, vm.GetStatus().GetCpu().GetModel())
	case scheduler.NodeSelector, scheduler.NodeAffinity:
		return "widen the VM's selector or node affinity, or label " + host + " to match it"
	case scheduler.Taints:
		return "let the VM tolerate the taints of " + host
	case scheduler.Aggregate:
		return "add " + host + " to an aggregate that suits the VM's flavor"
	case scheduler.Storage:
		return "share the VM's pools with " + host
	case scheduler.Network:
		return "give " + host + " the VM's networks"
	case scheduler.MachineType:
		return "stop and start the VM to give it a machine type that all hosts have, or upgrade QEMU on " + host
	default:
		return "add a host like " + vm.GetStatus().GetHost()
	}
}
