package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// worker boots or stops one guest, each in a single step, and reports whether it has a domain.
type worker struct {
	*host
	vm   *nodev1.Assignment
	seen *nodev1.Observation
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
	uid, action := w.vm.GetUid(), w.vm.GetAction()
	if w.agent.survey != nil || w.handingOver(uid) {
		return
	}
	gone := nodev1.DomainState_DOMAIN_STATE_FAILED
	switch {
	case action == nodev1.Action_ACTION_STOP:
		gone = nodev1.DomainState_DOMAIN_STATE_STOPPED
		if w.libvirt.Destroy(noWait, uid) == nil {
			w.stoppedOnOrder(uid)
		}
	case action == nodev1.Action_ACTION_START && w.journal.boots[uid] < w.vm.GetGeneration():
		if !w.agent.connected {
			return
		}
		w.journal.boots[uid] = w.vm.GetGeneration()
		w.boot()
	}
	w.seen = &nodev1.Observation{Uid: uid, Generation: w.vm.GetGeneration(), State: nodev1.DomainState_DOMAIN_STATE_RUNNING}
	if _, err := w.libvirt.State(noWait, uid); errors.Is(err, hypervisor.ErrNoDomain) {
		w.seen.State, w.seen.Message = gone, "it is gone"
	}
}

func (w *worker) boot() {
	vm, uid := w.vm, w.vm.GetUid()
	if w.state.Restoring() && w.journal.position.GetEpoch() == w.state.Term().GetEpoch() {
		w.breaks("%s starts %s before the restore is confirmed", w.name, vm.GetVm())
	}
	if live, err := w.libvirt.XML(noWait, uid); err == nil {
		if generation, _ := domain.Generation(live); generation != vm.GetGeneration() {
			w.breaks("%s is to start %s, and has a domain of it from before", w.name, vm.GetVm())
		}
		return
	}
	if isLocal(vm.GetSpec()) {
		if _, here := w.disks[uid]; !here && len(vm.GetVolumes()) > 0 {
			return // a disk that it has run with is not made anew
		}
		w.disks[uid], w.guest(uid).hasDisk = "", true
	}
	mark, err := domain.Mark(vm)
	definition := fmt.Sprintf("<domain><name>%s</name><uuid>%s</uuid><metadata>%s</metadata></domain>", uid, uid, mark)
	w.must(errors.Join(err, w.libvirt.Create(noWait, definition), w.libvirt.Resume(noWait, uid)))
}

func isLocal(spec *droverv1.VirtualMachineSpec) bool {
	return spec.GetDisks()[0].GetPool() == localPool
}
