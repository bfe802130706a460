package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The rules about the state that a guest is in.
const (
	Guest      Rule = "guest"
	AgentLevel Rule = "agent-level"
)

const internalSnapshots = droverv1.ConditionType_CONDITION_TYPE_INTERNAL_SNAPSHOTS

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
		case droverv1.ConditionType_CONDITION_TYPE_CRASHED, droverv1.ConditionType_CONDITION_TYPE_SUSPENDED, internalSnapshots:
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

// blockingCondition is nil for a VM that only boots.
func (v *subject) blockingCondition() *droverv1.Condition {
	if !v.copiesDisks() {
		return nil
	}
	return BlockingCondition(v.vm)
}

var guestFilter = filter{
	rule:   Guest,
	static: true,
	// Internal snapshots are left to devicesFilter.
	applies: func(v *subject) bool {
		return v.blockingCondition() != nil && v.blockingCondition().GetType() != internalSnapshots
	},
	passes:  func(*subject, *host) bool { return false },
	reasons: func(v *subject, _ *host) []string { return one(v.blockingCondition().GetMessage()) },
	brief: func(v *subject, _ *host) string {
		return "cannot take a guest with the condition " + spelling.Of(v.blockingCondition().GetType())
	},
}

// level returns the feature level that an agent needs to understand all of the VM.
func (v *subject) level() version.Level {
	if v.migrating() && !object.NamedByPosition(v.vm) || state.HasSnapshots(v.vm) ||
		slices.ContainsFunc(v.hardware.GetCdroms(), (*droverv1.CDROM).GetEmpty) {
		return version.Operations
	}
	if len(v.status.GetDriveChanges()) > 0 || object.Condition(v.vm, droverv1.ConditionType_CONDITION_TYPE_PAUSED) != nil {
		return version.Conditions
	}
	return version.FirstRelease
}

// sourceTooOld reports whether the source's agent would name the guest's drives wrongly, as after a downgrade under it.
func (v *subject) sourceTooOld() bool {
	return v.migrating() && v.level() == version.Operations && v.source.Level() < version.Operations
}

var agentLevelFilter = filter{
	rule:    AgentLevel,
	static:  true,
	applies: func(v *subject) bool { return v.level() > version.FirstRelease },
	passes:  func(v *subject, h *host) bool { return h.Level() >= v.level() && !v.sourceTooOld() },
	reasons: func(v *subject, _ *host) []string {
		if v.sourceTooOld() {
			return one("the agent of the VM's own host is too old for a guest that has snapshots or an empty drive, " +
				"or has had a drive removed; upgrade it")
		}
		return one("its agent is too old for a guest that is paused, has snapshots or an empty or changed drive, " +
			"or has had a drive removed; upgrade it")
	},
	brief: briefly("need an upgrade of their agent"),
}
