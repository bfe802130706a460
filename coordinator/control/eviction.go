package control

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	byTaint      = droverv1.EvictionReason_EVICTION_REASON_TAINT
	byPreemption = droverv1.EvictionReason_EVICTION_REASON_PREEMPTION
	byDrain      = droverv1.EvictionReason_EVICTION_REASON_DRAIN

	stepMigrate  = droverv1.EvictionStep_EVICTION_STEP_MIGRATE
	stepRestart  = droverv1.EvictionStep_EVICTION_STEP_RESTART
	stepRelocate = droverv1.EvictionStep_EVICTION_STEP_RELOCATE
	stepForce    = droverv1.EvictionStep_EVICTION_STEP_FORCE
	stepBlocked  = droverv1.EvictionStep_EVICTION_STEP_BLOCKED
)

// evictTainted begins to evict the running VMs that have overstayed a NoExecute taint.
func (t *Turn) evictTainted() error {
	var steps []func(*draft)
	for h := range t.state.Hosts() {
		if len(h.Object.GetSpec().GetTaints()) == 0 {
			continue
		}
		for vm := range t.state.VMsOn(h.Name) {
			if status := vm.GetStatus(); status.GetPhase() != running || status.GetEviction().GetReason() == byTaint {
				continue
			}
			if taint := scheduler.Overstayed(t.state, vm, t.now); taint != nil {
				steps = append(steps, func(d *draft) { d.evictFor(copyOf(d, vm), taint) })
			}
		}
	}
	return t.untilFull(steps)
}

func (d *draft) evictFor(vm *droverv1.VirtualMachine, taint *droverv1.Taint) {
	e := &droverv1.Eviction{Reason: byTaint, Host: vm.GetStatus().GetHost(), Cause: scheduler.FormatTaint(taint), Step: d.firstStep(vm)}
	vm.Status.Eviction = e
	d.warn(vm, "Evicting", "it must leave %s, which has the taint %s", e.GetHost(), e.GetCause())
}

func (d *draft) firstStep(vm *droverv1.VirtualMachine) droverv1.EvictionStep {
	switch d.state.EvictionPolicy(vm).GetEvictionStrategy() {
	case droverv1.EvictionStrategy_EVICTION_STRATEGY_UNSPECIFIED:
		return stepForce
	case droverv1.EvictionStrategy_EVICTION_STRATEGY_RESTART:
		return stepRestart
	default:
		return stepMigrate
	}
}

// advanceEvictions goes from the highest priority down, so that the most important get the first targets.
func (t *Turn) advanceEvictions() (unfinished bool, err error) {
	var steps []func(*draft)
	for _, vm := range t.byPriority(slices.Collect(t.state.Evicting())) {
		if status := vm.GetStatus(); status.GetPhase() == running && status.GetMigration() == "" {
			steps = append(steps, func(d *draft) { d.advanceEviction(copyOf(d, vm)) })
		}
	}
	return t.each(steps)
}

func (d *draft) advanceEviction(vm *droverv1.VirtualMachine) {
	e := vm.GetStatus().GetEviction()
	if scheduler.Overstayed(d.state, vm, d.now) == nil {
		vm.Status.Eviction = nil
		d.note(vm, "Spared", "it need no longer leave %s", e.GetHost())
		return
	}
	awaited := scheduler.Awaited(d.state, vm)
	if awaited != nil && e.GetStep() == stepMigrate {
		e.Step = stepBlocked
		d.warn(vm, "EvictionBlocked", "it stays on %s for now: %s", e.GetHost(), awaited.GetMessage())
	}
	if awaited != nil || d.awaitsResume(vm) {
		return
	}
	if (e.GetStep() == stepMigrate || e.GetStep() == stepBlocked) && d.migrateAway(vm) {
		return
	}
	if scheduler.MayStop(d.state, vm) {
		d.stopEvicted(vm)
	} else if e.GetStep() != stepBlocked {
		e.Step = stepBlocked
		d.warn(vm, "EvictionBlocked", "it cannot be migrated off %s, and its eviction strategy is LiveMigrateOnly", e.GetHost())
	}
}

// stopEvicted stops a VM in the way that its strategy says.
func (d *draft) stopEvicted(vm *droverv1.VirtualMachine) {
	switch e := vm.GetStatus().GetEviction(); {
	case e.GetStep() == stepForce:
		vm.Status.Phase = stopping
		d.warn(vm, "Stopping", "cutting its power on %s, to place it again", e.GetHost())
	case d.state.EvictionPolicy(vm).GetEvictionStrategy() == droverv1.EvictionStrategy_EVICTION_STRATEGY_RELOCATE:
		e.Step, vm.Status.Phase = stepRelocate, stopping
		d.warn(vm, "Stopping", "shutting down on %s, to start on another host", e.GetHost())
	default:
		e.Step, vm.Status.Phase = stepRestart, stopping
		d.warn(vm, "Stopping", "shutting down, to start again on %s when that takes it", e.GetHost())
	}
}

// migrateAway begins a migration or waits for its turn to. It reports false if there can be none.
func (d *draft) migrateAway(vm *droverv1.VirtualMachine) bool {
	e := vm.GetStatus().GetEviction()
	if d.state.AttemptsSpent(vm, e.GetAttempts()) {
		return false
	}
	traffic := d.traffic()
	if d.checkMovable(vm) != nil || d.held(vm) || !traffic.admits(e.GetHost(), "") {
		return true
	}
	target := d.fleet.Target(vm)
	if target == "" {
		return d.fleet.TargetSoon(vm)
	}
	if traffic.admits(e.GetHost(), target) {
		e.Step, e.Attempts = stepMigrate, e.GetAttempts()+1
		d.beginMigration(vm, target, &droverv1.MigrateRequest{Vm: vm.GetMetadata().GetName()})
	}
	return true
}

// afterStop returns what is left of an eviction once its VM has been stopped.
func afterStop(e *droverv1.Eviction) *droverv1.Eviction {
	if e != nil && e.GetReason() != byPreemption && e.GetStep() != stepMigrate && e.GetStep() != stepBlocked {
		return e
	}
	return nil
}

func (t *Turn) byPriority(vms []*droverv1.VirtualMachine) []*droverv1.VirtualMachine {
	slices.SortStableFunc(vms, func(a, b *droverv1.VirtualMachine) int {
		return cmp.Compare(t.state.Class(b).GetValue(), t.state.Class(a).GetValue())
	})
	return vms
}
