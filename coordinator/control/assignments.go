package control

import (
	"cmp"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/rehearsal"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Assignments returns all that a host should be doing.
func Assignments(s *state.State, host string) *nodev1.Assignments {
	assignments := &nodev1.Assignments{Position: &nodev1.Position{Epoch: s.Term().GetEpoch(), Revision: s.Revision()}}
	// Both ends keep a hand-over until both are done, so that each can still answer the other.
	for m := range s.MigrationsOn(host) {
		assignments.Handovers = append(assignments.Handovers, handover(s, m, host))
	}
	assignments.Watches = migration.WatchOrders(s, host)
	h := s.Host(host)
	assignments.MayStop = h != nil && h.Status().GetAgentStopped()
	if h != nil && h.Status().GetSurvey() != nil {
		assignments.Survey = restore.SurveyOrder(s, h.Status().GetSurvey())
		return assignments
	}
	for r := range s.RunningRehearsals() {
		if order := rehearsalOrder(s, r, host); order != nil {
			assignments.Rehearsals = append(assignments.Rehearsals, order)
		}
	}
	for vm := range s.VMsOn(host) {
		assignment := assignmentOf(vm)
		assignment.Operation = vm.GetStatus().GetOperation()
		assignment.PauseOrdered = vm.GetStatus().GetPauseOrdered()
		assignment.PendingReboot = vm.GetStatus().GetPendingReboot()
		assignment.Contested = object.Condition(vm, vmctl.Conflict) != nil
		assignment.Frozen, assignment.Addresses = object.Condition(vm, vmctl.Frozen) != nil, vm.GetStatus().GetAddresses()
		if change := assignment.GetOperation().GetAction().GetHotPlug(); change != nil && object.UnderWay(assignment.GetOperation()) {
			assignment.Plugged = hardware.Plugged(assignment.GetSpec(), change)
		}
		assignment.Followed = vm.GetStatus().GetFollowed()
		if vmctl.KnownPhase(vm) == vmctl.Starting || vmctl.Adopting(vm) {
			assignment.DriveChanges = vm.GetStatus().GetDriveChanges()
			assignment.Labels = vm.GetMetadata().GetLabels()
			assignment.ArrivalTime = vm.GetStatus().GetArrivalTime()
			assignment.Volumes = vm.GetStatus().GetVolumes()
		}
		switch phase, disposal := vmctl.KnownPhase(vm), vm.GetStatus().GetDisposal(); {
		case disposal == vmctl.Releasing:
			assignment.Action = nodev1.Action_ACTION_RELEASE
			assignment.Images = vmctl.ImageSources(s, assignment.GetSpec())
		case disposal == vmctl.DeletingDisks:
			assignment.Action = nodev1.Action_ACTION_DELETE_DISKS
			assignment.Spec = &droverv1.VirtualMachineSpec{Disks: vmctl.OwnDisks(vm)}
		case phase == vmctl.Starting:
			assignment.Action = nodev1.Action_ACTION_START
			assignment.Images = vmctl.ImageSources(s, assignment.GetSpec())
		case phase == vmctl.Stopping:
			assignment.Action = nodev1.Action_ACTION_STOP
		default:
			assignment.Action = nodev1.Action_ACTION_KEEP
		}
		assignments.Vms = append(assignments.Vms, withWork(s, assignment, vm, host))
	}
	for vm := range s.WorkingOn(host) {
		assignment := assignmentOf(vm)
		assignment.Action, assignment.Operation = nodev1.Action_ACTION_WORK, vm.GetStatus().GetOperation()
		assignments.Vms = append(assignments.Vms, withWork(s, assignment, vm, host))
	}
	return assignments
}

// withWork adds to an assignment the work on the VM's disks, if that is the host's to do.
func withWork(s *state.State, assignment *nodev1.Assignment, vm *droverv1.VirtualMachine, host string) *nodev1.Assignment {
	assignment.Work = vmctl.OrderFor(s, vm, host)
	if assignment.GetWork() != nil {
		assignment.Volumes, assignment.Images = vm.GetStatus().GetVolumes(), vmctl.ImageSources(s, assignment.GetWork().GetSpec())
	}
	return assignment
}

func assignmentOf(vm *droverv1.VirtualMachine) *nodev1.Assignment {
	status, spec := vm.GetStatus(), object.RunningSpec(vm)
	grace := vm.GetSpec().TerminationGracePeriodSeconds
	if status.GetEviction().GetStep() == vmctl.StepForce || status.GetForceStop() {
		grace = new(uint32(0))
	}
	if grace != spec.TerminationGracePeriodSeconds {
		spec = proto.CloneOf(spec)
		spec.TerminationGracePeriodSeconds = grace
	}
	return &nodev1.Assignment{
		Name:          cmp.Or(status.GetAdoption().GetDomain(), vm.GetMetadata().GetName()),
		Vm:            vm.GetMetadata().GetName(),
		Adoption:      status.GetAdoption(),
		Uid:           vm.GetMetadata().GetUid(),
		Generation:    status.GetHostGeneration(),
		Spec:          spec,
		Cpu:           status.GetCpu(),
		MachineType:   status.GetMachineType(),
		Platform:      status.GetPlatform(),
		HardwareLevel: status.GetHardwareLevel(),
		DriveNames:    status.GetDriveNames(),
		Pinning:       status.GetPinning(),
	}
}

func handover(s *state.State, m *droverv1.Migration, host string) *nodev1.Handover {
	status := m.GetStatus()
	h := &nodev1.Handover{
		Id:            m.GetMetadata().GetUid(),
		Role:          nodev1.Role_ROLE_SOURCE,
		Peer:          status.GetTarget(),
		Vm:            &nodev1.Assignment{Name: m.GetSpec().GetVm(), Uid: status.GetVmUid()},
		Settings:      status.GetSettings(),
		Cold:          status.GetCold(),
		Arrived:       status.GetArrivalTime() != nil && status.GetPhase() != migration.Failed,
		Timeout:       durationpb.New(status.GetDeadline().AsTime().Sub(m.GetMetadata().GetCreationTimestamp().AsTime())),
		Abort:         status.GetAbort() != 0,
		Verdict:       status.GetVerdict(),
		JournalId:     status.GetSourceJournalId(),
		WriteOff:      migration.TargetWrittenOff(s, m),
		Closed:        !status.GetSourceOpen(),
		MayStayPaused: status.GetMayStayPaused(),
	}
	h.PrepareTimeout = s.EvictionPolicy(nil).GetMigrationTargetInitializationTimeout()
	if host == status.GetTarget() {
		h.Role = nodev1.Role_ROLE_TARGET
		h.Peer = status.GetSource()
		h.JournalId = status.GetTargetJournalId()
		h.WriteOff = s.Host(status.GetSource()).Fenced() || !status.GetSourceOpen()
		h.Closed = !status.GetTargetOpen()
	}
	if peer := s.Host(h.GetPeer()); peer != nil {
		h.PeerAddress = peer.Status().GetAddress()
	}
	// After the verdict there is only tidying up to do, and the VM may have changed or gone.
	if status.GetVerdict() == migration.Undecided {
		vm := s.VM(m.GetSpec().GetVm())
		describeGuest(s, h, vm, host)
		if host == status.GetTarget() {
			h.Vm.Pinning = status.GetPinning()
		}
		if !state.Wanted(vm) && host == status.GetSource() {
			h.StopWithin = durationpb.New(object.GracePeriod(h.GetVm().GetSpec()))
		}
	}
	h.Paused = !object.Ended(m) && status.GetMayStayPaused() && object.Condition(s.VM(m.GetSpec().GetVm()), vmctl.Paused) != nil
	for _, pool := range status.GetCopiedPools() {
		h.CopiedPools = append(h.CopiedPools, pool.GetName())
	}
	h.Vm.Generation = status.GetHostGeneration()
	return h
}

// describeGuest gives one end of a migration what it has to know of the VM.
func describeGuest(s *state.State, h *nodev1.Handover, vm *droverv1.VirtualMachine, host string) {
	h.Vm = assignmentOf(vm)
	h.Vm.Images = vmctl.ImageSources(s, h.GetVm().GetSpec())
	if target := s.Host(host); h.GetRole() == nodev1.Role_ROLE_TARGET && target != nil {
		h.Hazards, h.Vm.Pinning = s.Hazards(), nil // its pinning is that of the source
		if h.GetVm().GetCpu().GetMode() == cpu.Passthrough {
			h.Vm.Cpu = passthroughOn(s, target, vm)
		}
	}
}

// rehearsalOrder returns a host's end of a rehearsal, or nil if it has none or the guest has left the source.
func rehearsalOrder(s *state.State, r *droverv1.Rehearsal, host string) *nodev1.RehearsalOrder {
	spec, vm := r.GetSpec(), rehearsal.GuestOf(s, r)
	if vm == nil || host != spec.GetSource() && host != spec.GetTarget() {
		return nil
	}
	h := &nodev1.Handover{
		Id: r.GetMetadata().GetUid(), Role: nodev1.Role_ROLE_SOURCE, Peer: spec.GetTarget(), Settings: r.GetStatus().GetSettings(),
		Timeout: durationpb.New(rehearsal.TimeAllowed(s)), PrepareTimeout: s.EvictionPolicy(nil).GetMigrationTargetInitializationTimeout(),
		MayStayPaused: true,
	}
	if host == spec.GetTarget() {
		h.Role, h.Peer = nodev1.Role_ROLE_TARGET, spec.GetSource()
	}
	if peer := s.Host(h.GetPeer()); peer != nil {
		h.PeerAddress = peer.Status().GetAddress()
	}
	for _, pool := range r.GetStatus().GetCopiedPools() {
		h.CopiedPools = append(h.CopiedPools, pool.GetName())
	}
	describeGuest(s, h, vm, host)
	return &nodev1.RehearsalOrder{Move: h, CanaryOnly: spec.GetCanaryOnly()}
}

// passthroughOn returns a guest's CPU in the feature names of the target's libvirt, which are the only ones that the
// target knows.
func passthroughOn(s *state.State, target *state.Host, vm *droverv1.VirtualMachine) *droverv1.CPU {
	request, guest := cpu.NewRequest(object.RunningSpec(vm).GetCpu(), 0), cpu.FromProto(vm.GetStatus().GetCpu())
	guest.Masked = request.Hidden(target.CPU.Features)
	guest = s.CPUOn(target, vm, guest)
	return guest.Proto()
}

// HostsConcerned returns the hosts whose assignments a change may alter. The list may have empty names and repeats.
func HostsConcerned(s *state.State, change state.Change) (hosts []string) {
	for _, typed := range []object.Typed{change.Before, change.After} {
		switch o := typed.(type) {
		case *droverv1.VirtualMachine:
			hosts = append(hosts, cmp.Or(o.GetStatus().GetHost(), state.WorkOf(o).GetHost()))
		case *droverv1.Migration:
			hosts = append(hosts, o.GetStatus().GetSource(), o.GetStatus().GetTarget())
		case *droverv1.Rehearsal:
			hosts = append(hosts, o.GetSpec().GetSource(), o.GetSpec().GetTarget())
		case *droverv1.Host: // its survey, its fence or its address may be new
			hosts = append(hosts, o.GetMetadata().GetName())
			for m := range s.MigrationsOn(o.GetMetadata().GetName()) {
				hosts = append(hosts, m.GetStatus().GetSource(), m.GetStatus().GetTarget())
			}
		}
	}
	return hosts
}
