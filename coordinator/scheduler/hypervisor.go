package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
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
	rule:   Accelerator,
	nature: lasting,
	passes: func(v *subject, h *state.Host) bool {
		return !v.migrating() || compatible(v.accelerator(), h.Status().GetAccelerator())
	},
	reasons: func(v *subject, h *state.Host) []string {
		return one(fmt.Sprintf("it runs guests under %s and the guest runs under %s", spelling.Of(h.Status().GetAccelerator()), spelling.Of(v.accelerator())))
	},
}

func (v *subject) accelerator() droverv1.Accelerator {
	return cmp.Or(v.status.GetAccelerator(), v.source.Status().GetAccelerator())
}

var machineFilter = filter{
	rule:   MachineType,
	nature: lasting,
	passes: func(v *subject, h *state.Host) bool {
		return !v.migrating() || v.status.GetMachineType() == "" || hasMachineType(h, v.status.GetMachineType())
	},
	reasons: func(v *subject, _ *state.Host) []string {
		return one(fmt.Sprintf("its QEMU lacks the guest's machine type, %s", v.status.GetMachineType()))
	},
}

func hasMachineType(h *state.Host, machine string) bool {
	types := h.Status().GetMachineTypes()
	return len(types) == 0 || slices.Contains(types, machine)
}

// commonMachineType returns the newest of host's machine types that the most peers have.
func commonMachineType(host *state.Host, peers []*state.Host) string {
	best, most := "", -1
	for _, machine := range host.Status().GetMachineTypes() {
		n := 0
		for _, peer := range peers {
			if hasMachineType(peer, machine) {
				n++
			}
		}
		if n > most {
			best, most = machine, n
		}
		if n == len(peers) {
			break
		}
	}
	return best
}

// UUIDRemedy says how to mend hosts that share a UUID, as cloned or cheap firmware makes them.
const UUIDRemedy = `set host_uuid_source = "machine-id" or a host_uuid in libvirt's configuration on one of them, and restart its libvirt`

var uuidFilter = filter{
	rule:   HostUUID,
	nature: passing,
	passes: func(v *subject, h *state.Host) bool {
		return !v.migrating() || h.Status().GetUuid() == "" || h.Status().GetUuid() != v.source.Status().GetUuid()
	},
	reasons: func(v *subject, _ *state.Host) []string {
		return one(fmt.Sprintf("it has the same UUID as %s, so libvirt takes the two for one host (%s)", v.source.Name, UUIDRemedy))
	},
}
