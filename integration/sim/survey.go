package sim

import (
	"errors"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (h *host) answerSurvey() {
	a := h.agent
	h.assignWorkers(nil)
	inventory := &nodev1.Inventory{Epoch: h.journal.position.GetEpoch()}
	for _, e := range a.ends {
		inventory.Handovers = append(inventory.Handovers, e.given)
		inventory.Stages = append(inventory.Stages, e.Stage)
	}
	listed, err := h.libvirt.Marked(noWait)
	h.must(err)
	for _, d := range listed {
		uid := d.UUID
		if h.handingOver(uid) {
			continue
		}
		if slices.Contains(a.survey.GetDestroy(), uid) {
			h.tell("%s destroys its stale copy of %s", h.name, short(uid))
			h.must(h.libvirt.Destroy(noWait, uid))
			continue
		}
		if state, _ := h.libvirt.State(noWait, uid); state.PostCopy {
			inventory.Problems = append(inventory.Problems, "it has half of a post-copy")
			continue
		}
		live, err := h.libvirt.XML(noWait, uid)
		vm, errMark := domain.Recall(live)
		h.must(errors.Join(err, errMark))
		vm.Status.Pools = []*droverv1.Pool{h.pool(vm.GetSpec().GetDisks()[0].GetPool())}
		inventory.Vms = append(inventory.Vms, vm)
	}
	a.inventory = inventory
}
