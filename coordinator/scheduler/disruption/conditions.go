package disruption

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// BlockingCondition returns a condition that keeps a VM from every target, or nil.
func BlockingCondition(vm *droverv1.VirtualMachine) *droverv1.Condition {
	if i := slices.IndexFunc(vm.GetStatus().GetConditions(), object.BarsMigration); i >= 0 {
		return vm.GetStatus().GetConditions()[i]
	}
	return nil
}

// AwaitedCondition returns a condition that an eviction has to wait for, or nil. Either no stop is safe under it, or
// someone can mend it, and a VM that should migrate is not stopped for that.
func AwaitedCondition(s *state.State, vm *droverv1.VirtualMachine) *droverv1.Condition {
	for _, c := range vm.GetStatus().GetConditions() {
		switch c.GetType() {
		case droverv1.ConditionType_CONDITION_TYPE_CONFLICT, droverv1.ConditionType_CONDITION_TYPE_LEFT,
			droverv1.ConditionType_CONDITION_TYPE_SAVED,
			droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT, droverv1.ConditionType_CONDITION_TYPE_BLOCK_JOB,
			droverv1.ConditionType_CONDITION_TYPE_OPERATING, droverv1.ConditionType_CONDITION_TYPE_REHEARSING:
			return c
		case droverv1.ConditionType_CONDITION_TYPE_CRASHED, droverv1.ConditionType_CONDITION_TYPE_SUSPENDED,
			droverv1.ConditionType_CONDITION_TYPE_INTERNAL_SNAPSHOTS:
		default:
			strategy := s.EvictionPolicy(vm).GetEvictionStrategy()
			if object.BarsMigration(c) && strategy != droverv1.EvictionStrategy_EVICTION_STRATEGY_UNSPECIFIED &&
				strategy != droverv1.EvictionStrategy_EVICTION_STRATEGY_RESTART {
				return c
			}
		}
	}
	return nil
}

// MayStop reports whether a VM's eviction strategy lets it be stopped.
func MayStop(s *state.State, vm *droverv1.VirtualMachine) bool {
	return s.EvictionPolicy(vm).GetEvictionStrategy() != droverv1.EvictionStrategy_EVICTION_STRATEGY_LIVE_MIGRATE_ONLY
}
