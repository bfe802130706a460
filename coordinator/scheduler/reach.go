package scheduler

import (
	"github.com/drover-kvm/drover/coordinator/scheduler/index"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Reach is the other hosts that a running VM could migrate to if they were ready, uncordoned and empty.
type Reach struct {
	// Shape is equal for VMs whose reaches differ only by their own hosts.
	Shape  Shape
	source *host
	index  *index.Index
}

// Reach returns that of a VM. It is valid until the fleet follows a change.
func (f *Fleet) Reach(vm *droverv1.VirtualMachine) Reach { return f.subjectAlone(vm).targetsInReach() }

func (v *subject) targetsInReach() Reach {
	f, p := v.fleet, v.profile
	p.admitted.Update(f.index, func(h *host) bool {
		return p.suitable.Has[h.Index] || v.firstBroken(h, func(f *filter) bool { return f.lasting && f.static }) == nil
	})
	p.rehearsed.Update(f.index, func(h *host) bool { return p.admitted.Has[h.Index] && v.rehearsalOn(h) != nil })
	if v.source == nil {
		return Reach{Shape{p}, nil, f.index}
	}
	return Reach{Shape{p}, f.index.Host(v.source.Name), f.index} // a supposed source is not the index's own
}

func (r Reach) admits(h *host) bool { return h != nil && r.Shape.profile.admitted.Has[h.Index] }

// AtHome reports whether the VM's own host would be within reach if the VM were elsewhere.
func (r Reach) AtHome() bool { return r.admits(r.source) }

// Has reports whether a host is within reach.
func (r Reach) Has(name string) bool {
	h := r.index.Host(name)
	return h != r.source && r.admits(h)
}

// Len returns how many hosts are within reach.
func (r Reach) Len() int {
	if r.AtHome() {
		return len(r.Shape.profile.admitted.Hosts) - 1
	}
	return len(r.Shape.profile.admitted.Hosts)
}

// Rehearsed reports whether a host is within reach, and a rehearsal vouches for that.
func (r Reach) Rehearsed(name string) bool {
	return r.Has(name) && r.Shape.profile.rehearsed.Has[r.index.Host(name).Index]
}

// RehearsedLen returns for how many hosts that is so.
func (r Reach) RehearsedLen() int {
	rehearsed := &r.Shape.profile.rehearsed
	if r.source != nil && rehearsed.Has[r.source.Index] {
		return len(rehearsed.Hosts) - 1
	}
	return len(rehearsed.Hosts)
}

// Names yields the hosts that are within reach, by name.
func (r Reach) Names(yield func(string) bool) {
	for _, h := range r.Shape.profile.admitted.Hosts {
		if h != r.source && !yield(h.Name) {
			return
		}
	}
}

// Obstacles returns why the other hosts are not within a running VM's Reach.
func (f *Fleet) Obstacles(vm *droverv1.VirtualMachine) []*droverv1.Rejection {
	return f.subjectAlone(vm).rejections(isLasting)
}
