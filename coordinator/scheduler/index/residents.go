package index

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// residentWork is what it costs to add or remove a resident. See Index.Work.
const residentWork = 30

// Resident is a VM as it counts on one host. A migrating VM is a resident of two hosts.
type Resident struct {
	Name   string
	Host   *Host
	Role   Role
	Labels selector.Labels
	Rank   Rank
	// Size and Amounts are what it takes of the host.
	Size    quantity.Resources
	Amounts state.Amounts

	terms   []Term
	present bool
}

// Role says why a VM counts on a host.
type Role int

// The roles.
const (
	// Owned is a VM on its own host.
	Owned Role = iota
	// Arriving is a migrating VM on its target, before the switch-over.
	Arriving
	// Departed is a migrating VM on its source, after the switch-over.
	Departed
	// Nominated is a pending VM on the host where room is being made for it. It reserves nothing, but the rules of other
	// VMs count it as being there.
	Nominated
	// Expected is a VM on the target that a job has reserved for it.
	Expected
	// Copying holds the space for a migrating VM's disks on its target. No rule between VMs counts it.
	Copying
)

// Rank is what a VM's priority follows from.
type Rank struct{ Class, Group string }

// NewResident returns a resident that has not been added yet.
func NewResident(vm *droverv1.VirtualMachine, h *Host, role Role, size quantity.Resources) *Resident {
	return &Resident{
		Name: vm.GetMetadata().GetName(), Host: h, Role: role, Size: size, Labels: selector.LabelsOf(vm), terms: TermsOf(vm),
		Rank: Rank{vm.GetSpec().GetPriorityClassName(), vm.GetSpec().GetGroup()},
	}
}

// Present reports whether the resident is counted. It is not while a planner has removed it.
func (r *Resident) Present() bool { return r.present }

// ResidentsOf returns the residents that the state gives a VM, present or not.
func (x *Index) ResidentsOf(vm string) []*Resident { return x.residents[vm] }

// HasOpenMigration reports whether some host has yet to finish with a migration of a VM.
func (x *Index) HasOpenMigration(vm string) bool { return len(x.migrations[vm]) > 0 }

// Add counts residents on their hosts, unless they are present already.
func (x *Index) Add(residents ...*Resident) {
	for _, r := range residents {
		if h := r.Host; !r.present {
			h.Room = h.Room.Minus(r.Size)
			if len(r.Amounts) > 0 {
				h.setReserved(h.Reserved.Plus(r.Amounts))
			}
			h.Residents = append(h.Residents, r)
			x.changed(r, 1)
		}
	}
}

// Remove takes residents off their hosts. It returns those that were present, so that Add can undo it.
func (x *Index) Remove(residents ...*Resident) (removed []*Resident) {
	for _, r := range residents {
		if h := r.Host; r.present {
			h.Room = h.Room.Plus(r.Size)
			if len(r.Amounts) > 0 {
				h.setReserved(h.Reserved.Minus(r.Amounts))
			}
			h.Residents = slices.DeleteFunc(h.Residents, func(other *Resident) bool { return other == r })
			x.changed(r, -1)
			removed = append(removed, r)
		}
	}
	return removed
}

func (x *Index) changed(r *Resident, n int32) {
	r.present, r.Host.tallied = n > 0, tallyCache{}
	x.Work += residentWork
	if r.Role != Copying {
		x.count(r, n)
	}
	x.OnRoomChange(r.Host)
}

// recount replaces a VM's residents with those that the state now gives it.
func (x *Index) recount(name string) {
	x.Remove(x.residents[name]...)
	vm := x.state.VM(name)
	var residents []*Resident
	add := func(host string, role Role, size quantity.Resources, amounts state.Amounts) {
		if h := x.byName[host]; h != nil {
			r := NewResident(vm, h, role, size)
			r.Name, r.Amounts = name, amounts // the VM itself may be gone
			residents = append(residents, r)
		}
	}
	host, size := state.Reservation(vm)
	add(host, Owned, size, state.PartsOf(vm).Plus(vm.GetStatus().GetReservedAmounts()))
	add(vm.GetStatus().GetNominatedHost(), Nominated, quantity.Resources{}, nil)
	for _, migration := range x.migrations[name] {
		m := x.state.Migration(migration)
		status := m.GetStatus()
		if host, size := state.Reservation(m); host == status.GetSource() {
			add(host, Departed, size, pinning.AmountsOf(status.GetPinning()))
		} else {
			add(host, Arriving, size, pinning.AmountsOf(status.GetPinning()))
		}
		if h := x.byName[status.GetTarget()]; h != nil && status.GetTargetOpen() && len(status.GetReservedAmounts()) > 0 {
			residents = append(residents, &Resident{Name: name, Host: h, Role: Copying, Amounts: status.GetReservedAmounts()})
		}
	}
	for _, b := range x.bookings[name] {
		size := quantity.Read(b.step.GetReserved(), quantity.Resources{})
		add(b.step.GetTarget(), Expected, size, b.step.GetReservedAmounts())
	}
	setOrDelete(x.residents, name, residents)
	x.Add(residents...)
}

func setOrDelete[T any](lists map[string][]T, key string, list []T) {
	if len(list) == 0 {
		delete(lists, key)
	} else {
		lists[key] = list
	}
}

// noteMigration keeps track of the migrations that some host has yet to finish with.
func (x *Index) noteMigration(m *droverv1.Migration) {
	name, vm := m.GetMetadata().GetName(), m.GetSpec().GetVm()
	open := slices.DeleteFunc(x.migrations[vm], func(other string) bool { return other == name })
	if status := x.state.Migration(name).GetStatus(); status.GetSourceOpen() || status.GetTargetOpen() {
		open = append(open, name)
	}
	setOrDelete(x.migrations, vm, open)
}

// booking is a step of a job that holds room for its VM.
type booking struct {
	kind droverv1.Kind
	job  string
	step *droverv1.Step
}

// rebook replaces the bookings of one version of a job with those of the next.
func (x *Index) rebook(job object.Job, before, after []*droverv1.Step) {
	kind, name := object.KindOf(job), job.GetMetadata().GetName()
	for _, step := range before {
		if vm := step.GetVm(); step.GetReserved() != nil {
			setOrDelete(x.bookings, vm, slices.DeleteFunc(x.bookings[vm], func(b booking) bool { return b.kind == kind && b.job == name }))
			x.recount(vm)
		}
	}
	for _, step := range after {
		if vm := step.GetVm(); step.GetReserved() != nil {
			x.bookings[vm] = append(x.bookings[vm], booking{kind, name, step})
			x.recount(vm)
		}
	}
}
