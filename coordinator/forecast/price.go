package forecast

import (
	"time"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Price is what an optional migration would take.
type Price struct{ Duration, Pause time.Duration }

// Price forecasts a migration with the cluster's settings, and reports false if it would be given up. reading may be nil.
func (h *History) Price(s *state.State, vm *droverv1.VirtualMachine, target string, reading *droverv1.Reading) (Price, bool) {
	o := h.outlookOf(h.plannedMove(s, vm, vm.GetStatus().GetHost(), target, reading))
	c := o.play()
	return Price{duration(o.total(c)).AsDuration(), duration(c.pause).AsDuration()}, c.finishes()
}
