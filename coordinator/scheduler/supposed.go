package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Supposed is a running VM on a host that need not be its own, nor be as the fleet has it. It is valid until the fleet follows a change.
type Supposed struct{ v *subject }

// Suppose returns the guest that home runs now, as if it ran on source.
func (f *Fleet) Suppose(vm *droverv1.VirtualMachine, home, source *state.Host) Supposed {
	v := f.subjectOn(vm, &host{Details: &index.Details{Host: home}})
	v.source = &host{Details: &index.Details{Host: source}}
	v.profile = f.profileOf(v)
	return Supposed{v}
}

// Reach returns the hosts of the fleet that it could migrate to.
func (s Supposed) Reach() Reach { return s.v.targetsInReach() }

// Obstacles returns why the fleet's other hosts are not among them.
func (s Supposed) Obstacles() []*droverv1.Rejection {
	return slices.DeleteFunc(s.v.rejections(isLasting), func(r *droverv1.Rejection) bool { return r.GetHost() == s.v.source.Name })
}
