package sim

import (
	"errors"
	"slices"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// roll is package leader's roll call.
type roll struct {
	number uint64
	open   bool
}

// message is a report, and the roll call that its agent had heard before it looked.
type message struct {
	report   *nodev1.Report
	rollCall uint64
}

func (w *world) callRoll() {
	if !w.roll.open && vmctl.AwaitsRollCall(w.state, w.roll.number) {
		w.roll = roll{w.state.Revision(), true}
	}
	owed := slices.DeleteFunc(vmctl.RollCallHosts(w.state), func(name string) bool {
		s := w.host(name).stream()
		return s != nil && s.greeted && !s.ended && s.latest.rollCall >= w.roll.number
	})
	if w.roll.open && len(owed) == 0 {
		w.Seen["roll call"]++
		w.must(w.turn(func(t *txn.Turn) (err error) { w.roll.open, err = vmctl.EndRollCall(t, w.roll.number); return err }))
	}
}

// strays returns the domains that neither a worker nor an end speaks for.
func (h *host) strays() (strays []*nodev1.Stray) {
	listed, _ := h.libvirt.Marked(atOnce) // a host whose libvirt is down is not ready
	for _, d := range listed {
		if h.sabotage == GoneIsDead || h.handingOver(d.UUID) || slices.ContainsFunc(h.agent.workers, func(w *worker) bool { return w.vm.GetUid() == d.UUID }) {
			continue
		}
		stray := &nodev1.Stray{Domain: &droverv1.StrayDomain{Name: d.Name, Uuid: d.UUID, State: d.State}}
		if strays = append(strays, stray); h.agent.instructed && d.State == droverv1.StrayState_STRAY_STATE_ACTIVE {
			stray.Vm = h.readMark(d.UUID)
		}
	}
	return strays
}

func (h *host) readMark(uid string) *droverv1.VirtualMachine {
	live, err := h.libvirt.XML(atOnce, uid)
	vm, errMark := domain.Recall(live)
	h.must(errors.Join(err, errMark))
	vm.Status.Pools = []*droverv1.Pool{h.pool(vm.GetSpec().GetDisks()[0].GetPool())}
	return vm
}
