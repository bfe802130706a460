package sim

import (
	"slices"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

func (h *host) answerSurvey() {
	a := h.agent
	if i := slices.IndexFunc(a.workers, func(w *worker) bool { return w.booting != nil }); i >= 0 {
		a.workers[i].step()
		return
	}
	h.assignWorkers(nil)
	inventory := &nodev1.Inventory{Epoch: h.journal.position.GetEpoch()}
	for _, e := range a.ends {
		inventory.Handovers, inventory.Stages = append(inventory.Handovers, e.given), append(inventory.Stages, e.Stage)
	}
	listed, err := h.libvirt.Marked(atOnce)
	h.must(err)
	for _, d := range listed {
		uid := d.UUID
		if h.handingOver(uid) {
			continue
		}
		if slices.Contains(a.survey.GetDestroy(), uid) {
			h.tell("%s destroys its stale copy of %s", h.name, short(uid))
			h.must(h.libvirt.Destroy(atOnce, uid))
			continue
		}
		if state, _ := h.libvirt.State(atOnce, uid); state.PostCopy {
			inventory.Problems = append(inventory.Problems, "it has half of a post-copy")
			continue
		}
		inventory.Vms = append(inventory.Vms, h.readMark(uid))
	}
	a.inventory = inventory
}
