package sim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// worker is package daemon's, with a boot in three steps that a crash can come between.
type worker struct {
	*host
	vm   *nodev1.Assignment
	seen *nodev1.Observation
	// booting is the assignment of a boot that is under way.
	booting *nodev1.Assignment
}

func (h *host) assignWorkers(vms []*nodev1.Assignment) {
	before := h.agent.workers
	h.agent.workers = nil
	for _, vm := range vms {
		w := &worker{host: h}
		if i := slices.IndexFunc(before, func(w *worker) bool { return w.vm.GetUid() == vm.GetUid() }); i >= 0 {
			w = before[i]
		}
		if w.vm.GetGeneration() != vm.GetGeneration() {
			w.seen = nil
		}
		w.vm, h.agent.workers = vm, append(h.agent.workers, w)
	}
	maps.DeleteFunc(h.journal.boots, func(uid string, _ uint64) bool {
		return !slices.ContainsFunc(vms, func(vm *nodev1.Assignment) bool { return vm.GetUid() == uid })
	})
}

func (w *worker) step() {
	vm := cmp.Or(w.booting, w.vm)
	uid := vm.GetUid()
	if w.booting == nil && (w.agent.survey != nil || w.handingOver(uid)) {
		return
	}
	gone := nodev1.DomainState_DOMAIN_STATE_FAILED
	switch vm.GetAction() {
	case nodev1.Action_ACTION_START:
		if !w.boot(vm) {
			return
		}
	case nodev1.Action_ACTION_STOP:
		if gone = nodev1.DomainState_DOMAIN_STATE_STOPPED; w.libvirt.Destroy(atOnce, uid) == nil {
			w.stoppedOnOrder(uid)
		}
	default:
	}
	seen := &nodev1.Observation{Uid: uid, Generation: vm.GetGeneration(), State: nodev1.DomainState_DOMAIN_STATE_RUNNING}
	has := func(c droverv1.ConditionType) {
		seen.Conditions = append(seen.Conditions, &droverv1.Condition{Type: c, Message: spelling.Of(c)})
	}
	state, err := w.libvirt.State(atOnce, uid)
	switch end, departed := w.departures[uid]; {
	case !errors.Is(err, hypervisor.ErrNoDomain):
		if state.Condition != 0 {
			has(state.Condition)
		}
		if w.guest(uid).hung {
			has(droverv1.ConditionType_CONDITION_TYPE_UNRESPONSIVE)
		}
	case !departed || w.sabotage == GoneIsDead:
		seen.State, seen.Message = gone, "it is gone"
	case vm.GetAction() == nodev1.Action_ACTION_STOP:
		seen.State = gone
		has(end.Departure)
	default:
		seen.State = nodev1.DomainState_DOMAIN_STATE_HELD_UP
		has(end.Departure)
	}
	if vm.GetGeneration() == w.vm.GetGeneration() {
		w.seen = seen
	}
}

// boot reports whether it has done all that it will.
func (w *worker) boot(vm *nodev1.Assignment) bool {
	uid := vm.GetUid()
	if w.journal.boots[uid] >= vm.GetGeneration() {
		w.booting = nil
		_ = w.libvirt.Resume(atOnce, uid) // what the worker then sees says how that went
		return true
	}
	if w.booting != nil {
		w.journal.boots[uid] = vm.GetGeneration()
		return false
	}
	if !w.agent.instructed {
		return false
	}
	if w.state.Restoring() && w.journal.position.GetEpoch() == w.state.Term().GetEpoch() {
		w.breaks("%s starts %s before the restore is confirmed", w.name, vm.GetVm())
	}
	delete(w.departures, uid)
	if w.guest(uid).unseen {
		w.Seen["image lock"]++
		w.journal.boots[uid] = vm.GetGeneration()
		return true
	}
	if live, err := w.libvirt.XML(atOnce, uid); err == nil {
		if generation, _ := domain.Generation(live); generation != vm.GetGeneration() {
			w.breaks("%s is to start %s, and has a domain of it from before", w.name, vm.GetVm())
		}
	} else if _, here := w.disks[uid]; isLocal(vm.GetSpec()) && !here && len(vm.GetVolumes()) > 0 {
		w.journal.boots[uid] = vm.GetGeneration() // a disk that it has run with is not made anew
		return true
	} else {
		mark, err := domain.Mark(vm)
		w.must(errors.Join(err, w.libvirt.Create(atOnce, fmt.Sprintf("<domain><name>%s</name><uuid>%s</uuid><metadata>%s</metadata></domain>", uid, uid, mark))))
		w.tell("%s makes a domain of %s (%s)", w.name, vm.GetVm(), short(uid))
		if isLocal(vm.GetSpec()) {
			w.disks[uid], w.guest(uid).hasDisk = "", true
		}
	}
	w.booting = vm
	return false
}

func isLocal(spec *droverv1.VirtualMachineSpec) bool {
	return spec.GetDisks()[0].GetPool() == localPool
}
