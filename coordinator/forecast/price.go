package forecast

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Price is what an optional migration would take.
type Price struct{ Duration, Pause time.Duration }

// Price forecasts a migration with the cluster's settings, and reports false if it would be given up. reading may be nil. used
// is the guest's measured memory, or 0, and serves where no reading says how much it uses.
func (h *History) Price(
	s *state.State, vm *droverv1.VirtualMachine, target string, reading *droverv1.Reading, used quantity.Bytes,
) (Price, bool) {
	m := h.plannedMove(s, vm, vm.GetStatus().GetHost(), target, reading)
	if known := h.guestOf(m); reading == nil && used > 0 {
		m.Reading = cmp.Or(proto.CloneOf(known.reading), new(droverv1.Reading))
		m.Reading.UsedBytes = new(uint64(used))
	}
	o := h.outlookOf(m)
	c := o.play()
	return Price{duration(o.total(c)).AsDuration(), duration(c.pause).AsDuration()}, c.finishes()
}
