package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The rules about what a running guest needs of a target's QEMU and libvirt.
const (
	Accelerator Rule = "accelerator"
	MachineType Rule = "machine-type"
	HostUUID    Rule = "host-uuid"
)

var acceleratorFilter = filter{
	rule:    Accelerator,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		// Any host can boot a guest under emulation.
		return compatible(v.accelerator(), h.Status().GetAccelerator()) || !v.migrating() && v.accelerator() == emulation
	},
	reasons: func(v *subject, h *host) []string {
		return one(fmt.Sprintf("it runs guests under %s and the guest runs under %s",
			spelling.Of(h.Status().GetAccelerator()), spelling.Of(v.accelerator())))
	},
	brief: briefly("have another accelerator"),
}

const emulation = droverv1.Accelerator_ACCELERATOR_EMULATION

// accelerator returns the one that a guest has or, as it was adopted, has to boot with. It is unspecified if any will do.
func (v *subject) accelerator() droverv1.Accelerator {
	switch adoption := v.status.GetAdoption(); {
	case v.migrating():
		return cmp.Or(v.status.GetAccelerator(), v.source.Status().GetAccelerator())
	case adoption == nil || adoption.Emulated == nil:
		return droverv1.Accelerator_ACCELERATOR_UNSPECIFIED
	case adoption.GetEmulated():
		return emulation
	default:
		return droverv1.Accelerator_ACCELERATOR_KVM
	}
}

var machineFilter = filter{
	rule:    MachineType,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		return v.machineType() == "" || hasMachineType(h, v.machineType())
	},
	reasons: func(v *subject, _ *host) []string {
		return one(fmt.Sprintf("its QEMU lacks the guest's machine type, %s", v.machineType()))
	},
	brief: briefly("lack the guest's machine type"),
}

// machineType returns the one that a guest has or, as it was adopted, has to boot with. It is "" if any will do.
func (v *subject) machineType() string {
	if v.migrating() {
		return v.status.GetMachineType()
	}
	return v.status.GetAdoption().GetMachineType()
}

func hasMachineType(h *host, machine string) bool {
	types := h.Status().GetMachineTypes()
	return len(types) == 0 || slices.Contains(types, machine) || slices.Contains(h.Status().GetOtherMachineTypes(), machine)
}

// commonMachineType returns the newest of a host's machine types among those that the most peers have. For a guest with
// interfaces, a peer counts only if it would offer the same offloads with that type.
func (v *subject) commonMachineType(h *host, peers []hostClass) string {
	best, fewest := "", 0
	mindsOffloads := len(v.hardware.GetInterfaces()) > 0
	for _, machine := range h.Status().GetMachineTypes() {
		lacking := countLacking(peers, func(peer *host) bool {
			return !hasMachineType(peer, machine) || mindsOffloads && offloadsDiffer(h, peer, machine)
		})
		if lacking == 0 {
			return machine
		} else if best == "" || lacking < fewest {
			best, fewest = machine, lacking
		}
	}
	return best
}

// UUIDRemedy says how to mend hosts that share a UUID, as cloned or cheap firmware makes them.
const UUIDRemedy = `set host_uuid_source = "machine-id" or a host_uuid in libvirt's configuration on one of them, and restart its libvirt`

var uuidFilter = filter{
	rule:    HostUUID,
	applies: func(v *subject) bool { return v.migrating() && v.source.Status().GetUuid() != "" },
	passes:  func(v *subject, h *host) bool { return h.Status().GetUuid() != v.source.Status().GetUuid() },
	reasons: func(v *subject, _ *host) []string {
		return one(fmt.Sprintf("it has the same UUID as %s, so libvirt takes the two for one host (%s)", v.source.Name, UUIDRemedy))
	},
	brief: briefly("have the source's UUID"),
}
