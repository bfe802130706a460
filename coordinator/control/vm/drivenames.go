package vm

import (
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// sataPorts is how many CD-ROM drives fit on a machine's own SATA controller.
const sataPorts = 6

// NameDrives returns the names with which a VM's drives boot on a host. Each keeps its name from the last boot if it can.
//
// libvirt orders drives by their names, and the firmware boots the first. So a drive is renamed if keeping its name would
// put the drives in another order than the spec's. Removing a drive never does that.
func NameDrives(vm *droverv1.VirtualMachine, host *state.Host) []*droverv1.DriveName {
	if host.Level() < version.Operations {
		return nil // its agent names drives by their positions
	}
	adoption, kept := vm.GetStatus().GetAdoption(), slices.Clone(vm.GetStatus().GetDriveNames())
	for {
		names := object.DriveNames(vm.GetSpec(), adoption, kept)
		misplaced := firstMisplaced(names, kept)
		if misplaced < 0 || adoption != nil { // an adopted VM boots from its own XML
			return names
		}
		kept = slices.Delete(kept, misplaced, misplaced+1)
	}
}

// firstMisplaced returns the index in kept of a name that has to be given up, or -1.
func firstMisplaced(names, kept []*droverv1.DriveName) int {
	last := map[bool]int{false: -1, true: -1} // the highest index so far, for the names that begin with sd and for the others
	for _, name := range names {
		index, isSD := object.TargetIndex(name.GetTarget()), strings.HasPrefix(name.GetTarget(), "sd")
		switch {
		case index < last[isSD]:
			return slices.IndexFunc(kept, func(k *droverv1.DriveName) bool { return k.GetTarget() == name.GetTarget() })
		case name.GetCdrom() != "" && index >= sataPorts:
			return slices.IndexFunc(kept, func(k *droverv1.DriveName) bool { return k.GetCdrom() != "" })
		}
		last[isSD] = index
	}
	return -1
}

// recordDriveNames stores the names of a VM that last booted without stored ones. Call it before the VM's hardware changes,
// because until then the names follow from the positions in the spec that it booted with.
func recordDriveNames(status *droverv1.VirtualMachineStatus, booted *droverv1.VirtualMachineSpec) {
	if len(status.GetDriveNames()) == 0 && (status.GetHost() != "" || status.GetLastHost() != "") {
		status.DriveNames = object.DriveNames(booted, status.GetAdoption(), nil)
	}
}
