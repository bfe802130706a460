package state

import (
	"iter"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Requests returns what a VM reserves, given a valid spec that has its size.
func Requests(spec *droverv1.VirtualMachineSpec) quantity.Resources {
	memory, _ := quantity.ParseBytes(spec.GetMemory())
	whole := quantity.Resources{
		CPU: quantity.CPU * quantity.MilliCPU(spec.GetVcpus()), Memory: memory + quantity.Overhead(spec.GetVcpus(), memory),
	}
	whole.CPU = min(whole.CPU, quantity.Read(spec.GetResources().GetLimits(), whole).CPU)
	if spec.GetCpu().GetDedicated() {
		whole.CPU = 0 // a host's allocatable CPU is that of its shared set
	}
	whole.Memory = quantity.Bytes(whole.Memory.WholeMiB()) * quantity.MiB
	requests := quantity.Read(spec.GetResources().GetRequests(), whole)
	if spec.GetHugePages() != "" {
		requests.Memory = max(requests.Memory, memory) // its pages are its alone
	}
	return requests
}

// Reservation returns where an object holds room, and how much. A VM holds it on its host, and its
// migration on the other host until that end is over, so a moving VM counts on both.
func Reservation(typed object.Typed) (host string, amount quantity.Resources) {
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		return o.GetStatus().GetHost(), quantity.Read(o.GetStatus().GetReserved(), amount)
	case *droverv1.Migration:
		status := o.GetStatus()
		moved := status.GetVerdict() == droverv1.Verdict_VERDICT_MOVED
		if moved && status.GetSourceOpen() {
			host = status.GetSource()
		} else if !moved && status.GetTargetOpen() {
			host = status.GetTarget()
		}
		return host, quantity.Read(status.GetReserved(), amount)
	default:
		return "", amount
	}
}

// Reservations yields all that an object holds. Only a job holds room on more than one host: on the
// target of each step that waits.
func Reservations(typed object.Typed) iter.Seq2[string, quantity.Resources] {
	return func(yield func(string, quantity.Resources) bool) {
		if host, amount := Reservation(typed); host != "" {
			yield(host, amount)
			return
		}
		for _, step := range object.Steps(typed) {
			if step.GetReserved() != nil && !yield(step.GetTarget(), quantity.Read(step.GetReserved(), quantity.Resources{})) {
				return
			}
		}
	}
}

type accounting func(used, amount quantity.Resources) quantity.Resources

var reserve, release accounting = quantity.Resources.Plus, quantity.Resources.Minus

func (s *State) account(typed object.Typed, operation accounting) {
	for name, amount := range Reservations(typed) {
		if before := s.Host(name); before != nil {
			host := *before
			host.Used = operation(host.Used, amount)
			s.hosts.Set(name, &host)
		}
	}
}

// checkCapacity refuses changes that reserve more than a host has. It checks only what grows, so VMs can still leave a
// host that has shrunk.
func (s *State) checkCapacity(changes []Change) error {
	growth := map[string]quantity.Resources{}
	for _, change := range changes {
		if vm, _ := change.After.(*droverv1.VirtualMachine); foundRunning(change.Before, vm) {
			continue // it has its room already
		}
		for host, amount := range Reservations(change.Before) {
			growth[host] = growth[host].Minus(amount)
		}
		for host, amount := range Reservations(change.After) {
			growth[host] = growth[host].Plus(amount)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(growth)) {
		if host := s.Host(name); host == nil || !host.HasRoom(growth[name]) {
			return apierror.New(apierror.NoFeasibleHost, "host %s has no room for %s CPU and %s of memory",
				name, growth[name].CPU, growth[name].Memory)
		}
	}
	return nil
}

// foundRunning reports whether a change records a guest that runs on its host already, because it was adopted, found in
// a survey or followed. Such a guest cannot be refused for lack of room.
func foundRunning(before object.Typed, vm *droverv1.VirtualMachine) bool {
	host, _ := Reservation(before)
	was, _ := before.(*droverv1.VirtualMachine)
	return host == "" && vm.GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING ||
		object.Departure(was) != nil
}
