package planner

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/scheduler/summary"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// In a fleet of more than manyHosts, all stranded VMs of one shape are given the same reason, whatever their own host.
const manyHosts = 32

// WhatIf is a change to the fleet that has not been made.
type WhatIf struct {
	Add []*droverv1.Host
	// Drop is taken from the CPU of every host that the fleet has now.
	Drop cpu.Set
}

// Survey returns the mobility of every VM that has a host, the least mobile first. It compares two
// states, which are the same one unless a what-if alters the fleet. With a target, it returns only the VMs that cannot reach that.
func Survey(before, after *state.State, request *droverv1.SurveyMobilityRequest, target string) ([]*droverv1.Mobility, error) {
	without := slices.Compact(slices.Sorted(slices.Values(request.GetWithout())))
	for _, name := range without {
		if after.Host(name) == nil {
			return nil, after.NotFound(state.KindHost, name)
		}
	}
	if target != "" && after.Host(target) == nil {
		return nil, after.NotFound(state.KindHost, target)
	}
	s := mobilitySurvey{
		now: scheduler.Of(before), without: without, named: int(request.GetNamedTargets()), reasons: map[strandedKey]strandedReason{},
	}
	s.then = s.now
	if after != before {
		s.then = scheduler.Of(after)
	}
	s.renewals = NewRenewals(s.then)
	var survey []*droverv1.Mobility
	for vm := range after.VMs() {
		if host := vm.GetStatus().GetHost(); host == "" || host == target {
			continue
		}
		switch reach := s.then.Reach(vm); {
		case target == "":
			survey = append(survey, s.mobility(vm, reach))
		case !reach.Has(target):
			m, why := s.mobility(vm, reach), s.whyNotTo(vm, reach, target)
			m.Cause, m.Remedy = why.cause, remedy(vm, why.nearest)
			survey = append(survey, m)
		}
	}
	slices.SortFunc(survey, func(a, b *droverv1.Mobility) int {
		return cmp.Or(cmp.Compare(a.GetReachable(), b.GetReachable()), cmp.Compare(a.GetVm(), b.GetVm()))
	})
	return survey, nil
}

type mobilitySurvey struct {
	now, then *scheduler.Fleet
	without   []string
	named     int
	reasons   map[strandedKey]strandedReason
	renewals  *Renewals
}

// strandedReason is why a VM has no target.
type strandedReason struct {
	cause string
	// nearest is the host that is nearest to being a target, or nil.
	nearest *droverv1.Rejection
}

type strandedKey struct {
	shape scheduler.Shape
	// target is set if the reason is for that host alone.
	host, target string
}

func (s *mobilitySurvey) mobility(vm *droverv1.VirtualMachine, reach scheduler.Reach) *droverv1.Mobility {
	m := &droverv1.Mobility{Vm: vm.GetMetadata().GetName(), Host: vm.GetStatus().GetHost(), Reachable: uint32(reach.Len())}
	m.Before, m.Rehearsed = m.GetReachable(), uint32(reach.RehearsedLen())
	m.Outdated = s.renewals.Of(vm, reach.Shape)
	if s.now != s.then {
		m.Before = uint32(s.now.Reach(vm).Len())
	}
	var removed []*droverv1.Rejection
	for _, name := range s.without {
		if reach.Rehearsed(name) {
			m.Rehearsed = m.GetRehearsed() - 1
		}
		if reach.Has(name) {
			m.Reachable = m.GetReachable() - 1
			removed = append(removed, &droverv1.Rejection{Host: name, Reasons: []*droverv1.Reason{{Message: "it is left out"}}})
		}
	}
	m.Targets = make([]string, 0, min(reach.Len(), s.named))
	for name := range reach.Names {
		if len(m.GetTargets()) == s.named {
			break
		} else if !slices.Contains(s.without, name) {
			m.Targets = append(m.Targets, name)
		}
	}
	if m.GetReachable() == 0 {
		p := s.whyStranded(vm, reach, removed)
		m.Cause, m.Remedy = p.cause, remedy(vm, p.nearest)
	}
	return m
}

func (s *mobilitySurvey) whyStranded(vm *droverv1.VirtualMachine, reach scheduler.Reach, removed []*droverv1.Rejection) strandedReason {
	key := strandedKey{shape: reach.Shape, host: vm.GetStatus().GetHost()}
	if !reach.AtHome() && s.then.Size() > manyHosts {
		key.host = ""
	}
	p, known := s.reasons[key]
	if known {
		return p
	}
	obstacles := s.then.Obstacles(vm)
	p.cause = summary.Of(append(removed, obstacles...))
	for _, r := range obstacles {
		if !scheduler.CurrentHost.Rejects(r) && !slices.Contains(s.without, r.GetHost()) &&
			(p.nearest == nil || len(r.GetReasons()) < len(p.nearest.GetReasons())) {
			p.nearest = r
		}
	}
	s.reasons[key] = p
	return p
}

func (s *mobilitySurvey) whyNotTo(vm *droverv1.VirtualMachine, reach scheduler.Reach, target string) strandedReason {
	key := strandedKey{shape: reach.Shape, target: target}
	if _, known := s.reasons[key]; !known {
		for _, r := range s.then.Obstacles(vm) {
			if r.GetHost() == target {
				s.reasons[key] = strandedReason{summary.Clauses(r.GetReasons()), r}
			}
		}
	}
	return s.reasons[key]
}

// Alters reports whether there is any change.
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
	case scheduler.Rehearsal:
		return fmt.Sprintf("mend the cause, and run drover migrate %s --to %s --rehearse", vm.GetMetadata().GetName(), host)
	case scheduler.ClosedPair:
		return "find out why the guest died, and then run drover reopen"
	case scheduler.MachineType:
		return "stop and start the VM to give it a machine type that all hosts have, or upgrade QEMU on " + host
	default:
		for _, row := range hazard.List(nil) {
			if row.GetName() == nearest.GetReasons()[0].GetRule() {
				return "to reach " + host + ", " + row.GetRemedy()
			}
		}
		return "add a host like " + vm.GetStatus().GetHost()
	}
}
