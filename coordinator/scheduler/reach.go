package scheduler

import (
	"slices"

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

// Obstacles returns why the other hosts are not within a running VM's Reach.
func Obstacles(s *state.State, vm *droverv1.VirtualMachine) []*droverv1.Rejection {
	v := newSubject(s, vm)
	rules := slices.DeleteFunc(slices.Clone(filters), func(f filter) bool { return f.nature != lasting })
	var rejected []*droverv1.Rejection
	for h := range s.Hosts() {
		if reasons := v.broken(rules, h); len(reasons) > 0 {
			rejected = append(rejected, &droverv1.Rejection{Host: h.Name, Reasons: reasons})
		}
	}
	return rejected
}
