package hardware

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/trait"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// memoryBlock is the least memory that Linux can take in while it runs.
const memoryBlock = 128 * quantity.MiB

// Changes returns what a running guest can be given of a new spec, and why it cannot be given more vCPUs or memory if that is so.
// All three specs have their sizes.
//
// It takes only what differs from before, the spec that was stored, or is pending already. So an unchanged manifest does nothing, and
// what an earlier apply has left for a restart goes on waiting.
func Changes(running, before, wanted *droverv1.VirtualMachineSpec, pending []*droverv1.HotPlugAction) (
	changes []*droverv1.HotPlugAction, obstacles []string,
) {
	for _, change := range differences(running, wanted) {
		same := func(other *droverv1.HotPlugAction) bool { return proto.Equal(other, change) }
		if slices.ContainsFunc(differences(running, before), same) && !slices.ContainsFunc(pending, same) {
			continue
		}
		if why := obstacleTo(running, change); why != "" {
			obstacles = append(obstacles, why)
		} else {
			changes = append(changes, change)
		}
	}
	return changes, obstacles
}

// differences returns the changes that would take a guest towards a spec, whether or not it has room for them.
func differences(running, wanted *droverv1.VirtualMachineSpec) (changes []*droverv1.HotPlugAction) {
	requests := wanted.GetResources().GetRequests()
	if wanted.GetVcpus() > running.GetVcpus() {
		changes = append(changes, &droverv1.HotPlugAction{Change: &droverv1.HotPlugAction_Vcpus{Vcpus: wanted.GetVcpus()}, Requests: requests})
	}
	if object.Memory(wanted) > object.Memory(running) {
		changes = append(changes, &droverv1.HotPlugAction{
			Change:   &droverv1.HotPlugAction_Memory{Memory: wanted.GetMemory()},
			Requests: requests, MemoryLimit: wanted.GetResources().GetLimits().GetMemory(),
		})
	}
	for _, nic := range wanted.GetInterfaces() {
		has := interfaceWith(running, nic.GetMac())
		onlyLimits := has.GetNetwork() == nic.GetNetwork() && has.GetModel() == nic.GetModel() && !proto.Equal(has.GetLimits(), nic.GetLimits())
		if has == nil || onlyLimits {
			changes = append(changes, &droverv1.HotPlugAction{Change: &droverv1.HotPlugAction_Interface{Interface: &droverv1.PluggedInterface{
				Network: nic.GetNetwork(), Mac: nic.GetMac(), Model: nic.GetModel(), Limits: nic.GetLimits(),
			}}})
		}
	}
	for _, disk := range wanted.GetDisks() {
		if has := diskWith(running, object.VolumeName(disk)); has != nil && !proto.Equal(has.GetLimits(), disk.GetLimits()) {
			changes = append(changes, &droverv1.HotPlugAction{Change: &droverv1.HotPlugAction_Disk{Disk: &droverv1.LimitedDisk{
				Disk: object.VolumeName(disk), Limits: disk.GetLimits(),
			}}})
		}
	}
	return changes
}

func interfaceWith(spec *droverv1.VirtualMachineSpec, mac string) *droverv1.Interface {
	for _, nic := range spec.GetInterfaces() {
		if nic.GetMac() == mac {
			return nic
		}
	}
	return nil
}

func diskWith(spec *droverv1.VirtualMachineSpec, volume string) *droverv1.Disk {
	for _, disk := range spec.GetDisks() {
		if object.VolumeName(disk) == volume {
			return disk
		}
	}
	return nil
}

// obstacleTo returns why a guest cannot take a change while it runs, or "".
func obstacleTo(running *droverv1.VirtualMachineSpec, change *droverv1.HotPlugAction) string {
	after := Plugged(running, change)
	step := max(memoryBlock, object.BytesOf(running.GetHugePages())) * quantity.Bytes(max(object.NUMANodes(running), 1))
	switch violations := validate.Arrangement(after); {
	case after.GetVcpus() > object.MaxVCPUs(running):
		return fmt.Sprintf("it booted with room for %d vCPUs, which maxVcpus sets", object.MaxVCPUs(running))
	case object.Memory(after) > object.MaxMemory(running):
		return fmt.Sprintf("it booted with room for %s of memory, which maxMemory sets", object.MaxMemory(running))
	case (object.Memory(after)-object.Memory(running))%step != 0:
		return fmt.Sprintf("its memory grows in steps of %s while it runs", step)
	case change.GetMemory() != "" && change.GetMemoryLimit() == "" && running.GetResources().GetLimits().GetMemory() != "":
		return "it cannot lose its memory limit while it runs"
	case len(violations) > 0:
		return violations[0].Message
	default:
		return ""
	}
}

// Plugged returns a guest's hardware after some changes.
func Plugged(spec *droverv1.VirtualMachineSpec, changes ...*droverv1.HotPlugAction) *droverv1.VirtualMachineSpec {
	spec = proto.CloneOf(spec)
	for _, change := range changes {
		switch c := proto.CloneOf(change).GetChange().(type) {
		case *droverv1.HotPlugAction_Vcpus:
			spec.Vcpus = c.Vcpus
			takeResources(spec, change)
		case *droverv1.HotPlugAction_Memory:
			spec.Memory = c.Memory
			takeResources(spec, change)
		case *droverv1.HotPlugAction_Interface:
			if interfaceWith(spec, c.Interface.GetMac()) == nil {
				nic := &droverv1.Interface{Network: c.Interface.GetNetwork(), Mac: c.Interface.GetMac(), Model: c.Interface.GetModel()}
				spec.Interfaces = append(spec.Interfaces, nic)
			}
			interfaceWith(spec, c.Interface.GetMac()).Limits = c.Interface.GetLimits()
		case *droverv1.HotPlugAction_Disk:
			if disk := diskWith(spec, c.Disk.GetDisk()); disk != nil {
				disk.Limits = c.Disk.GetLimits()
			}
		}
	}
	return spec
}

// Enlarging returns those of some changes that would give a guest more vCPUs or memory than it has.
func Enlarging(spec *droverv1.VirtualMachineSpec, changes ...*droverv1.HotPlugAction) []*droverv1.HotPlugAction {
	return slices.DeleteFunc(slices.Clone(changes), func(change *droverv1.HotPlugAction) bool {
		return change.GetVcpus() <= spec.GetVcpus() && object.BytesOf(change.GetMemory()) <= object.Memory(spec)
	})
}

// takeResources takes only the request for what a change gives. The other may be for a size that the guest does not have.
func takeResources(spec *droverv1.VirtualMachineSpec, change *droverv1.HotPlugAction) {
	had, given := spec.GetResources().GetRequests(), change.GetRequests()
	requests := &droverv1.Resources{Cpu: had.GetCpu(), Memory: given.GetMemory()}
	if change.GetVcpus() > 0 {
		requests = &droverv1.Resources{Cpu: given.GetCpu(), Memory: had.GetMemory()}
	}
	resources := &droverv1.ResourceRequirements{Limits: spec.GetResources().GetLimits()}
	if proto.Size(requests) > 0 {
		resources.Requests = requests
	}
	if limit := change.GetMemoryLimit(); limit != "" {
		resources.Limits = &droverv1.Resources{Cpu: resources.GetLimits().GetCpu(), Memory: limit}
	}
	spec.Resources = nil
	if proto.Size(resources) > 0 {
		spec.Resources = resources
	}
}

// Describe says what a change gives a guest.
func Describe(change *droverv1.HotPlugAction) string {
	switch {
	case change.GetVcpus() > 0:
		return fmt.Sprint(change.GetVcpus(), " vCPUs")
	case change.GetMemory() != "":
		return change.GetMemory() + " of memory"
	case change.GetInterface() != nil:
		return fmt.Sprintf("the interface %s on %s", change.GetInterface().GetMac(), change.GetInterface().GetNetwork())
	default:
		return "new limits on " + change.GetDisk().GetDisk()
	}
}

// RestartDue returns the fields of a VM's spec that its guest gets only from a restart. wanted is that spec with its size.
func RestartDue(vm *droverv1.VirtualMachine, wanted *droverv1.VirtualMachineSpec) (fields []string) {
	status := vm.GetStatus()
	if status.GetRunningSpec() == nil || status.GetHost() == "" && status.GetMigration() == "" {
		return nil
	}
	running := normalized(vm, Plugged(status.GetRunningSpec(), status.GetHotPlug().GetPending()...))
	wanted = normalized(vm, proto.CloneOf(wanted))
	for _, change := range status.GetStorage().GetPending() {
		if a := change.GetAttachDisk(); a != nil {
			added := diskWith(wanted, a.GetPool()+"/"+a.GetVolume())
			wanted.Disks = slices.DeleteFunc(wanted.Disks, func(disk *droverv1.Disk) bool { return disk == added })
		}
		i := int(change.GetChangeDisc().GetDrive())
		if change.GetChangeDisc() != nil && i < min(len(running.GetCdroms()), len(wanted.GetCdroms())) {
			wanted.Cdroms[i] = running.GetCdroms()[i]
		}
	}
	for _, field := range trait.Differing(running, wanted, droverv1.Trait_TRAIT_HARDWARE) {
		fields = append(fields, field.JSONName())
	}
	return fields
}

// normalized rewrites in a spec what can be spelled in several ways.
func normalized(vm *droverv1.VirtualMachine, spec *droverv1.VirtualMachineSpec) *droverv1.VirtualMachineSpec {
	byDefault := hasNewDefaults(vm)
	spec.GuestAgent, spec.Entropy = cmp.Or(spec.GuestAgent, &byDefault), cmp.Or(spec.Entropy, &byDefault)
	spec.Memory = object.Memory(spec).String()
	if spec.GetCpu().GetTopology() != nil {
		spec.Cpu.Topology = object.CPUTopology(spec)
	}
	return spec
}
