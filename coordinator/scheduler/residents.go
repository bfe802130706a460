package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// resident is a VM as it counts on one host. A migrating VM is two.
type resident struct {
	name   string
	host   *host
	labels labels
	terms  []affinityTerm
	amount quantity.Resources
	role   role
	// rank decides its priority.
	rank rank
	// present is unset while it is lifted out for a what-if.
	present bool
}

type role int

const (
	// owned is a VM on its own host.
	owned role = iota
	// arriving and departed are the other end of its migration, before and after the switch-over.
	arriving
	departed
	// nominated is a pending VM on the host where room is being made for it. It reserves nothing,
	// and others keep their distance from it as if it were there.
	nominated
	// expected is a VM on the target that a job has reserved for it.
	expected
)

type rank struct{ class, group string }

func (f *Fleet) newResident(name string, vm *droverv1.VirtualMachine, h *host, role role, amount quantity.Resources) *resident {
	own := labelsOf(vm)
	return &resident{
		name: name, host: h, role: role, amount: amount, labels: own, terms: affinityTermsOf(vm, own),
		rank: rank{vm.GetSpec().GetPriorityClassName(), vm.GetSpec().GetGroup()},
	}
}

// recount replaces a VM's residents with what the state now says.
func (f *Fleet) recount(name string) {
	f.lift(f.residents[name]...)
	vm := f.state.VM(name)
	var residents []*resident
	add := func(on string, role role, amount quantity.Resources) {
		if h := f.byName[on]; h != nil {
			residents = append(residents, f.newResident(name, vm, h, role, amount))
		}
	}
	on, amount := state.Reservation(vm)
	add(on, owned, amount)
	add(vm.GetStatus().GetNominatedHost(), nominated, quantity.Resources{})
	for _, migration := range f.migrations[name] {
		m := f.state.Migration(migration)
		if on, amount := state.Reservation(m); on == m.GetStatus().GetSource() {
			add(on, departed, amount)
		} else {
			add(on, arriving, amount)
		}
	}
	for _, b := range f.bookings[name] {
		add(b.host, expected, b.amount)
	}
	f.residents[name] = residents
	if len(residents) == 0 {
		delete(f.residents, name)
	}
	f.settle(residents...)
}

// booking is the room that a job holds for a VM.
type booking struct {
	job, host string
	amount    quantity.Resources
}

// rebook replaces the bookings of one version of a job with those of the next.
func (f *Fleet) rebook(job object.Job, before, after []*droverv1.Step) {
	name := object.Describe(job)
	for _, step := range before {
		if vm := step.GetVm(); step.GetReserved() != nil {
			f.bookings[vm] = slices.DeleteFunc(f.bookings[vm], func(b booking) bool { return b.job == name })
			if len(f.bookings[vm]) == 0 {
				delete(f.bookings, vm)
			}
			f.recount(vm)
		}
	}
	for _, step := range after {
		if vm := step.GetVm(); step.GetReserved() != nil {
			f.bookings[vm] = append(f.bookings[vm], booking{name, step.GetTarget(), quantity.Read(step.GetReserved(), quantity.Resources{})})
			f.recount(vm)
		}
	}
}

// settle counts residents in.
func (f *Fleet) settle(residents ...*resident) {
	for _, r := range residents {
		if !r.present {
			r.present = true
			r.host.free = r.host.free.Minus(r.amount)
			r.host.residents = append(r.host.residents, r)
			f.census.count(r, 1)
			f.touch(r.host)
		}
	}
}

// lift counts residents out. It returns those that were in, for settle to undo it.
func (f *Fleet) lift(residents ...*resident) (lifted []*resident) {
	for _, r := range residents {
		if r.present {
			r.present, r.host.free = false, r.host.free.Plus(r.amount)
			r.host.residents = slices.DeleteFunc(r.host.residents, func(other *resident) bool { return other == r })
			f.census.count(r, -1)
			f.touch(r.host)
			lifted = append(lifted, r)
		}
	}
	return lifted
}
