package scheduler

import (
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Reach returns the other hosts that a running VM could migrate to if they were ready, uncordoned
// and empty.
func Reach(s *state.State, vm *droverv1.VirtualMachine) []*state.Host {
	v := newSubject(s, vm)
	var reach []*state.Host
	for h := range s.Hosts() {
		if v.admits(h) {
			reach = append(reach, h)
		}
	}
	return reach
}
