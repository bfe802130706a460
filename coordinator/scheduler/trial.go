package scheduler

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Trial moves VMs about on a fleet, to see what the rules would say. Until its End, the fleet may be
// used for nothing else.
type Trial struct {
	fleet *Fleet
	// removed has the real residents that are out, by the name of the VM.
	removed map[string][]*resident
	// placed has the candidates that are assigned, by name.
	placed       map[string]*Candidate
	dependencies []*dependency
}

// Host is a host in a trial.
type Host int32

// Nowhere is no host.
const Nowhere Host = -1

// Try begins a trial in which some hosts are out of service.
func (f *Fleet) Try(closed ...string) *Trial {
	f.Prepare()
	t := &Trial{fleet: f, removed: map[string][]*resident{}, placed: map[string]*Candidate{}}
	f.closed = map[*host]bool{}
	for _, name := range closed {
		f.closed[f.index.Host(name)] = true
	}
	return t
}

// End leaves the fleet as it was found.
func (t *Trial) End() {
	for _, x := range t.placed {
		x.Unassign()
	}
	for _, residents := range t.removed {
		t.fleet.index.Add(residents...)
	}
	t.fleet.closed = nil
}

// Host returns the host with a name, or Nowhere.
func (t *Trial) Host(name string) Host { return numberOf(t.fleet.index.Host(name)) }

func numberOf(h *host) Host {
	if h == nil {
		return Nowhere
	}
	return Host(h.Index)
}

// Name returns the name of a host, or "" for Nowhere.
func (t *Trial) Name(h Host) string {
	if h == Nowhere {
		return ""
	}
	return t.fleet.index.Hosts[h].Name
}

// Size returns the number of hosts. They are numbered from 0, in the order of their names.
func (t *Trial) Size() int { return len(t.fleet.index.Hosts) }

// Free returns the room on a host as things now stand.
func (t *Trial) Free(h Host) quantity.Resources { return t.fleet.index.Hosts[h].Room }

// IdlePages returns the part of that room which only a VM with huge pages can use.
func (t *Trial) IdlePages(h Host) quantity.Bytes { return t.fleet.index.Hosts[h].IdlePages }

// Left returns how much of one of Candidate.Amounts a host has left as things now stand.
func (t *Trial) Left(h Host, name state.AmountName) int64 {
	if parts := t.fleet.index.Hosts[h].Parts(); parts != nil && pinning.IsPart(name) {
		return parts.Total(name)
	}
	return t.fleet.index.Hosts[h].Left(name)
}

// BudgetsSoon is that of the trial's fleet.
func (t *Trial) BudgetsSoon() *disruption.Budgets { return t.fleet.BudgetsSoon() }

// Vacate takes a VM off a host, as if it had left.
func (t *Trial) Vacate(vm, host string) {
	t.removeWhere(vm, func(r *resident) bool { return r.Host.Name == host && r.Role != index.Expected })
}

// Release gives up the room that a job's step has reserved.
func (t *Trial) Release(step *droverv1.Step) {
	t.removeWhere(step.GetVm(), func(r *resident) bool { return r.Host.Name == step.GetTarget() && r.Role == index.Expected })
}

func (t *Trial) removeWhere(vm string, chosen func(*resident) bool) {
	for _, r := range t.fleet.index.ResidentsOf(vm) {
		if chosen(r) {
			t.removed[vm] = append(t.removed[vm], t.fleet.index.Remove(r)...)
		}
	}
}

// Restore puts a VM back on its own host.
func (t *Trial) Restore(vm string) {
	t.removed[vm] = slices.DeleteFunc(t.removed[vm], func(r *resident) bool {
		if r.Role == index.Owned {
			t.fleet.index.Add(r)
		}
		return r.Role == index.Owned
	})
}

// Booked reports whether a job has reserved a target for a VM.
func (t *Trial) Booked(vm string) bool {
	return slices.ContainsFunc(t.fleet.index.ResidentsOf(vm), func(r *resident) bool { return r.Role == index.Expected && r.Present() })
}

// Live returns the candidate for a live migration of a running VM.
func (t *Trial) Live(vm *droverv1.VirtualMachine) *Candidate {
	return &Candidate{trial: t, v: t.fleet.subjectAlone(vm)}
}

// Cold returns the candidate for stopping a VM and booting it elsewhere from the same disks.
func (t *Trial) Cold(vm *droverv1.VirtualMachine) *Candidate {
	status := state.WithoutHost(vm.GetStatus())
	if h := t.fleet.index.Host(vm.GetStatus().GetHost()); h != nil && status.GetPools() == nil {
		status.Pools = h.Status().GetPools()
	}
	// The guest goes on with a file that has been deleted, but could not boot without it.
	for _, file := range vm.GetStatus().GetPlatform().GetFiles() {
		if file.GetAbsent() {
			status.Platform = cmp.Or(status.GetPlatform(), new(droverv1.GuestPlatform))
			status.Platform.Files = append(status.Platform.Files, file)
		}
	}
	return t.Live(&droverv1.VirtualMachine{Metadata: vm.GetMetadata(), Spec: vm.GetSpec(), Status: status})
}
