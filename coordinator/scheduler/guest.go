package scheduler

import (
	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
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

// blockingCondition is nil for a VM that only boots.
func (v *subject) blockingCondition() *droverv1.Condition {
	if !v.copiesDisks() {
		return nil
	}
	return disruption.BlockingCondition(v.vm)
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
	frozen := object.Condition(v.vm, droverv1.ConditionType_CONDITION_TYPE_FROZEN) != nil // an older agent would never thaw it
	if v.migrating() && !object.NamedByPosition(v.vm) || state.HasSnapshots(v.vm) || v.hardwareLevel == version.Operations || frozen {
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
			return one("the agent of the VM's own host is too old for a guest that has snapshots, an empty drive or newer hardware, " +
				"is frozen, or has had a drive removed; upgrade it")
		}
		return one("its agent is too old for a guest that is paused or frozen, has snapshots, an empty or changed drive or newer hardware, " +
			"or has had a drive removed; upgrade it")
	},
	brief: briefly("need an upgrade of their agent"),
}
