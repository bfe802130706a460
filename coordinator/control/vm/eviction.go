package vm

import (
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The reasons for an eviction and its steps, by shorter names.
const (
	ByTaint      = droverv1.EvictionReason_EVICTION_REASON_TAINT
	ByPreemption = droverv1.EvictionReason_EVICTION_REASON_PREEMPTION
	ByDrain      = droverv1.EvictionReason_EVICTION_REASON_DRAIN

	StepMigrate  = droverv1.EvictionStep_EVICTION_STEP_MIGRATE
	StepRestart  = droverv1.EvictionStep_EVICTION_STEP_RESTART
	StepRelocate = droverv1.EvictionStep_EVICTION_STEP_RELOCATE
	StepForce    = droverv1.EvictionStep_EVICTION_STEP_FORCE
	StepBlocked  = droverv1.EvictionStep_EVICTION_STEP_BLOCKED
)

// afterStop returns the eviction if it still says where the VM may start after its stop, and otherwise nil.
func afterStop(e *droverv1.Eviction) *droverv1.Eviction {
	if e != nil && e.GetReason() != ByPreemption && e.GetStep() != StepMigrate && e.GetStep() != StepBlocked {
		return e
	}
	return nil
}
