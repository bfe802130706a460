package object

import (
	"cmp"
	"slices"
	"time"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Condition returns a VM's condition of a type, or nil.
func Condition(vm *droverv1.VirtualMachine, conditionType droverv1.ConditionType) *droverv1.Condition {
	for _, c := range vm.GetStatus().GetConditions() {
		if c.GetType() == conditionType {
			return c
		}
	}
	return nil
}

// BarsMigration reports whether a condition keeps its guest from migrating. One that is unknown does.
func BarsMigration(c *droverv1.Condition) bool {
	switch c.GetType() {
	case droverv1.ConditionType_CONDITION_TYPE_PAUSED, droverv1.ConditionType_CONDITION_TYPE_CHECKPOINTS,
		droverv1.ConditionType_CONDITION_TYPE_REBOOTING, droverv1.ConditionType_CONDITION_TYPE_FROZEN:
		return false
	default:
		return true
	}
}

// Departure returns the condition of a guest that has left its host or been saved through libvirt, or nil.
func Departure(vm *droverv1.VirtualMachine) *droverv1.Condition {
	return cmp.Or(Condition(vm, droverv1.ConditionType_CONDITION_TYPE_LEFT), Condition(vm, droverv1.ConditionType_CONDITION_TYPE_SAVED))
}

// HostBound reports whether a VM has a drive with a file outside the pools, which only its last host is known to have.
func HostBound(vm *droverv1.VirtualMachine) bool {
	return slices.ContainsFunc(vm.GetStatus().GetDriveChanges(), (*droverv1.DriveChange).GetHostBound)
}

// VolumeName returns POOL/VOLUME, as a VM's status names its volumes.
func VolumeName(disk *droverv1.Disk) string { return disk.GetPool() + "/" + disk.GetVolume() }

// GracePeriod returns how long a guest has to shut down before its power is cut.
func GracePeriod(spec *droverv1.VirtualMachineSpec) time.Duration {
	if spec == nil || spec.TerminationGracePeriodSeconds == nil {
		return 30 * time.Second
	}
	return time.Duration(spec.GetTerminationGracePeriodSeconds()) * time.Second
}
