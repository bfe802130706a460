package planner

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/planner/packing"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// hostsToClear bounds how many hosts are tried for one evacuee.
const hostsToClear = 16

// shift is a VM that migrates between two other hosts, to make room for an evacuee.
type shift struct {
	*scheduler.Candidate
	source, evacuee string
}

// makeRoomForAll makes room for those of some evacuees that have no host.
func (h *assignment) makeRoomForAll(evacuees []*evacuee) {
	before := len(h.shifts)
	for _, g := range evacuees {
		if !h.mayMakeRoom || g.assigned() || h.budget <= 0 {
			continue
		}
		hosts := slices.DeleteFunc(g.Suitable(), func(host scheduler.Host) bool { return h.trial.Name(host) == g.vm.GetStatus().GetHost() })
		for _, host := range roomiest(h.trial, hosts, hostsToClear) {
			if h.makeRoom(g, host) {
				break
			}
		}
	}
	if len(h.shifts) > before {
		h.findOptions()
	}
}

// makeRoom assigns an evacuee to a host by shifting the smallest VM that will do or, failing that, a few.
func (h *assignment) makeRoom(g *evacuee, host scheduler.Host) bool {
	name := h.trial.Name(host)
	var residents []*droverv1.VirtualMachine
	for vm := range h.state.VMsOn(name) {
		if mayMoveUnforced(h.state, h.trial, vm) && !slices.ContainsFunc(h.shifts, func(s shift) bool {
			return s.Name() == vm.GetMetadata().GetName()
		}) {
			residents = append(residents, vm)
		}
	}
	h.budget -= packing.Effort(1000 * (len(residents) + 1))
	if !h.fitsWithout(g, host, residents...) {
		return false
	}
	slices.SortStableFunc(residents, cheapestFirst)
	for _, vm := range residents {
		if h.fitsWithout(g, host, vm) && h.clear(g, host, vm) {
			return true
		}
	}
	slices.Reverse(residents)
	return h.clear(g, host, residents...)
}

func (h *assignment) fitsWithout(g *evacuee, host scheduler.Host, vms ...*droverv1.VirtualMachine) bool {
	for _, vm := range vms {
		h.trial.Vacate(vm.GetMetadata().GetName(), vm.GetStatus().GetHost())
		defer h.trial.Restore(vm.GetMetadata().GetName())
	}
	return g.Fits(host)
}

// clear shifts VMs off a host, in order, until an evacuee fits. If it never does, nothing has changed.
func (h *assignment) clear(g *evacuee, host scheduler.Host, vms ...*droverv1.VirtualMachine) bool {
	var shifts []shift
	for _, vm := range vms {
		if g.Fits(host) || h.budget <= 0 {
			break
		}
		if x := h.trial.Live(vm); h.shift(x, vm) {
			shifts = append(shifts, shift{x, h.trial.Name(host), g.Name()})
		}
	}
	if g.Fits(host) {
		// An early one may have been made needless by those after it.
		shifts = slices.DeleteFunc(shifts, func(s shift) bool {
			target := s.Target()
			s.UndoMove()
			return g.Fits(host) || !s.TryMove(target)
		})
	}
	if g.Fits(host) {
		g.Assign(host)
		if h.valid() {
			h.shifts, g.choices = append(h.shifts, shifts...), 0
			return true
		}
		g.Unassign()
	}
	for _, s := range shifts {
		s.UndoMove()
	}
	return false
}

// shift moves a VM out of an evacuee's way. That happens before any evacuee has left its host, so the target has to
// suit the cluster both then and afterwards.
func (h *assignment) shift(x *scheduler.Candidate, vm *droverv1.VirtualMachine) bool {
	h.budget -= packing.Effort(10_000 + 40*h.trial.Size())
	if x.DependsOnOtherVMs() {
		return false
	}
	for _, g := range h.evacuees {
		h.trial.Restore(g.Name())
	}
	targets := untried(h.trial, x, vm)
	for _, g := range h.evacuees {
		h.trial.Vacate(g.Name(), g.vm.GetStatus().GetHost())
	}
	x.Rank(targets)
	return x.TryMove(targets[:min(len(targets), hostsToClear)]...)
}

// mayMoveUnforced reports whether a VM may be migrated when nothing forces it off its host.
func mayMoveUnforced(s *state.State, trial *scheduler.Trial, vm *droverv1.VirtualMachine) bool {
	status := vm.GetStatus()
	return status.GetPhase() == running && status.GetMigration() == "" && status.GetEviction() == nil &&
		!trial.Booked(vm.GetMetadata().GetName()) &&
		s.EvictionPolicy(vm).GetEvictionStrategy() != restartStrategy
}

// untried returns a VM's feasible targets, without those to which its migration has failed. An optional move would
// otherwise be tried for ever.
func untried(trial *scheduler.Trial, x *scheduler.Candidate, vm *droverv1.VirtualMachine) []scheduler.Host {
	return slices.DeleteFunc(x.Feasible(), func(h scheduler.Host) bool {
		return slices.Contains(vm.GetStatus().GetFailedTargets(), trial.Name(h))
	})
}

// cheapestFirst goes by the memory that a migration has to carry.
func cheapestFirst(a, b *droverv1.VirtualMachine) int {
	_, sizeA := state.Reservation(a)
	_, sizeB := state.Reservation(b)
	return cmp.Compare(sizeA.Memory, sizeB.Memory)
}
