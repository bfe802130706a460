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

// namedTargets keeps a survey from growing with the product of VMs and hosts.
const namedTargets = 32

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
	// Reachable counts the targets, of which Targets names the first. Before is the count without the what-if.
	Reachable int      `json:"reachable"`
	Before    int      `json:"before"`
	Targets   []string `json:"targets"`
	Stranded  bool     `json:"stranded"`
	// Cause and Remedy are set for a stranded VM.
	Cause  string `json:"cause,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// Survey returns the mobility of every VM that has a host, the least mobile first. It compares two
// states, which are the same one unless a what-if alters the fleet.
func Survey(before, after *state.State, without []string) ([]Mobility, error) {
	for _, name := range without {
		if after.Host(name) == nil {
			return nil, after.NotFound(state.KindHost, name)
		}
	}
	s := surveyor{now: scheduler.Of(before), without: slices.Compact(slices.Sorted(slices.Values(without))), plights: map[plightKey]plight{}}
	if s.then = s.now; after != before {
		s.then = scheduler.Of(after)
	}
	survey := []Mobility{}
	for vm := range after.VMs() {
		if vm.GetStatus().GetHost() != "" {
			survey = append(survey, s.mobility(vm))
		}
	}
	slices.SortFunc(survey, func(a, b Mobility) int { return cmp.Or(cmp.Compare(a.Reachable, b.Reachable), cmp.Compare(a.VM, b.VM)) })
	return survey, nil
}

type surveyor struct {
	now, then *scheduler.Fleet
	without   []string
	plights   map[plightKey]plight
}

// plight is why a VM is stranded. In a large fleet, that is the same for VMs of one shape.
type plight struct {
	cause string
	// nearest is the host that is nearest to being a target, or nil.
	nearest *droverv1.Rejection
}

type plightKey struct {
	shape scheduler.Shape
	host  string
}

func (s *surveyor) mobility(vm *droverv1.VirtualMachine) Mobility {
	reach := s.then.Reach(vm)
	m := Mobility{VM: vm.GetMetadata().GetName(), Host: vm.GetStatus().GetHost(), Reachable: reach.Len(), Before: reach.Len()}
	if s.now != s.then {
		m.Before = s.now.Reach(vm).Len()
	}
	var removed []*droverv1.Rejection
	for _, name := range s.without {
		if reach.Has(name) {
			m.Reachable, removed = m.Reachable-1, append(removed, &droverv1.Rejection{Host: name, Reasons: []*droverv1.Reason{{Message: "it is left out"}}})
		}
	}
	m.Targets = make([]string, 0, min(m.Reachable, namedTargets))
	for name := range reach.Names {
		if len(m.Targets) == namedTargets {
			break
		} else if !slices.Contains(s.without, name) {
			m.Targets = append(m.Targets, name)
		}
	}
	if m.Stranded = m.Reachable == 0; m.Stranded {
		p := s.plight(vm, reach, removed)
		m.Cause, m.Remedy = p.cause, remedy(vm, p.nearest)
	}
	return m
}

func (s *surveyor) plight(vm *droverv1.VirtualMachine, reach scheduler.Reach, removed []*droverv1.Rejection) plight {
	key := plightKey{reach.Shape, vm.GetStatus().GetHost()}
	if !reach.AtHome() && s.then.Size() > namedTargets {
		key.host = ""
	}
	p, known := s.plights[key]
	if known {
		return p
	}
	obstacles := s.then.Obstacles(vm)
	p.cause = scheduler.Summarize(append(removed, obstacles...))
	for _, r := range obstacles {
		if !scheduler.CurrentHost.Rejects(r) && !slices.Contains(s.without, r.GetHost()) && (p.nearest == nil || len(r.GetReasons()) < len(p.nearest.GetReasons())) {
			p.nearest = r
		}
	}
	s.plights[key] = p
	return p
}

// Alters reports whether the change does more than leave hosts out.
func (change WhatIf) Alters() bool { return len(change.Add) > 0 || !change.Drop.Empty() }

// Apply returns a cluster with the hosts that are added, and without the features that are dropped.
func (change WhatIf) Apply(cluster state.Description) state.Description {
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

func remedy(vm *droverv1.VirtualMachine, nearest *droverv1.Rejection) string {
	if nearest == nil {
		return "add a host like " + vm.GetStatus().GetHost()
	}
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
