package scheduler

import (
	"cmp"
	"slices"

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
	// placed has the travellers that are put somewhere, likewise.
	placed       map[string]*Candidate
	dependencies []*dependency
}

// Host is a host in a trial.
type Host int32

// Nowhere is no host.
const Nowhere Host = -1

// Try begins a trial in which some hosts are out of service.
func (f *Fleet) Try(closed ...string) *Trial {
	f.ready()
	t := &Trial{fleet: f, removed: map[string][]*resident{}, placed: map[string]*Candidate{}}
	f.closed = map[*host]bool{}
	for _, name := range closed {
		f.closed[f.byName[name]] = true
	}
	return t
}

// End leaves the fleet as it was found.
func (t *Trial) End() {
	for _, x := range t.placed {
		x.Unassign()
	}
	for _, residents := range t.removed {
		t.fleet.settle(residents...)
	}
	t.fleet.closed = nil
}

// Host returns the host with a name, or Nowhere.
func (t *Trial) Host(name string) Host { return numberOf(t.fleet.byName[name]) }

func numberOf(h *host) Host {
	if h == nil {
		return Nowhere
	}
	return Host(h.index)
}

// Name returns the name of a host, or "" for Nowhere.
func (t *Trial) Name(h Host) string {
	if h == Nowhere {
		return ""
	}
	return t.fleet.hosts[h].Name
}

// Size returns the number of hosts. Theirs run from 0, in the order of their names.
func (t *Trial) Size() int { return len(t.fleet.hosts) }

// Free returns the room on a host as things now stand.
func (t *Trial) Free(h Host) quantity.Resources { return t.fleet.hosts[h].free }

// Vacate takes a VM off a host, as if it had left.
func (t *Trial) Vacate(vm, host string) {
	t.removeWhere(vm, func(r *resident) bool { return r.host.Name == host && r.role != expected })
}

// Release gives up the room that a job's step has reserved.
func (t *Trial) Release(step *droverv1.Step) {
	t.removeWhere(step.GetVm(), func(r *resident) bool { return r.host.Name == step.GetTarget() && r.role == expected })
}

func (t *Trial) removeWhere(vm string, chosen func(*resident) bool) {
	for _, r := range t.fleet.residents[vm] {
		if chosen(r) {
			t.removed[vm] = append(t.removed[vm], t.fleet.lift(r)...)
		}
	}
}

// Restore puts a VM back on its own host.
func (t *Trial) Restore(vm string) {
	t.removed[vm] = slices.DeleteFunc(t.removed[vm], func(r *resident) bool {
		if r.role == owned {
			t.fleet.settle(r)
		}
		return r.role == owned
	})
}

// Booked reports whether a job has reserved a target for a VM.
func (t *Trial) Booked(vm string) bool {
	return slices.ContainsFunc(t.fleet.residents[vm], func(r *resident) bool { return r.role == expected && r.present })
}

// Live returns a running VM as one that is to migrate.
func (t *Trial) Live(vm *droverv1.VirtualMachine) *Candidate {
	return &Candidate{trial: t, v: t.fleet.subjectAlone(vm)}
}

// Cold returns a VM as one that is to boot afresh, from the disks that it has.
func (t *Trial) Cold(vm *droverv1.VirtualMachine) *Candidate {
	status := state.WithoutHost(vm.GetStatus())
	if h := t.fleet.byName[vm.GetStatus().GetHost()]; h != nil && status.GetPools() == nil {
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
