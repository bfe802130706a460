package placement

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/scheduler/summary"
	"github.com/drover-kvm/drover/coordinator/scheduler/tolerance"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// EvictTainted begins to evict the running VMs that no longer tolerate a NoExecute taint of their host.
func EvictTainted(t *txn.Turn) error {
	var steps []func(*txn.Draft)
	for h := range t.State().Hosts() {
		if len(h.Object.GetSpec().GetTaints()) == 0 {
			continue
		}
		for vm := range t.State().VMsOn(h.Name) {
			if status := vm.GetStatus(); status.GetPhase() != vmctl.Running || status.GetEviction().GetReason() == vmctl.ByTaint {
				continue
			}
			if taint := tolerance.ExpiredTaint(t.State(), vm, t.Now()); taint != nil {
				steps = append(steps, func(d *txn.Draft) { evictFor(d, txn.Edit(d, vm), taint) })
			}
		}
	}
	return t.UntilFull(steps)
}

func evictFor(d *txn.Draft, vm *droverv1.VirtualMachine, taint *droverv1.Taint) {
	e := &droverv1.Eviction{Reason: vmctl.ByTaint, Host: vm.GetStatus().GetHost(), Cause: tolerance.FormatTaint(taint), Step: FirstStep(d, vm)}
	vm.Status.Eviction = e
	d.Warn(vm, "Evicting", "it must leave %s, which has the taint %s", e.GetHost(), e.GetCause())
}

// FirstStep returns how a VM's eviction strategy begins an eviction.
func FirstStep(d *txn.Draft, vm *droverv1.VirtualMachine) droverv1.EvictionStep {
	switch d.State().EvictionPolicy(vm).GetEvictionStrategy() {
	case droverv1.EvictionStrategy_EVICTION_STRATEGY_UNSPECIFIED:
		return vmctl.StepForce
	case droverv1.EvictionStrategy_EVICTION_STRATEGY_RESTART:
		return vmctl.StepRestart
	default:
		return vmctl.StepMigrate
	}
}

// AdvanceEvictions takes the evictions further. It goes from the highest priority down, so the most important VMs get the
// first targets.
func AdvanceEvictions(t *txn.Turn) error {
	list := func() (names []string) {
		for _, vm := range vmctl.ByPriority(t, slices.Collect(t.State().Evicting())) {
			names = append(names, vm.GetMetadata().GetName())
		}
		return names
	}
	return t.Continue(&t.Backlog().Evictions, list, func(name string) error {
		vm := t.State().VM(name)
		if status := vm.GetStatus(); status.GetEviction() == nil || status.GetPhase() != vmctl.Running || status.GetMigration() != "" {
			return nil
		}
		t.Spend(evictionWork)
		return t.Decide(func(d *txn.Draft) error { advanceEviction(d, txn.Edit(d, vm)); return nil })
	})
}

// evictionWork is what it costs to copy a VM and compare the copy. See txn.Turn.Spend.
const evictionWork = 2000

func advanceEviction(d *txn.Draft, vm *droverv1.VirtualMachine) {
	e := vm.GetStatus().GetEviction()
	if tolerance.ExpiredTaint(d.State(), vm, d.Now()) == nil {
		vm.Status.Eviction = nil
		d.Note(vm, "Spared", "it need no longer leave %s", e.GetHost())
		return
	}
	awaited := disruption.AwaitedCondition(d.State(), vm)
	if awaited != nil && e.GetStep() == vmctl.StepMigrate {
		e.Step = vmctl.StepBlocked
		d.Warn(vm, "EvictionBlocked", "it stays on %s for now: %s", e.GetHost(), awaited.GetMessage())
	}
	if awaited != nil || vmctl.AwaitsResume(d.Turn, vm) {
		return
	}
	if (e.GetStep() == vmctl.StepMigrate || e.GetStep() == vmctl.StepBlocked) && migrateAway(d, vm) {
		return
	}
	if disruption.MayStop(d.State(), vm) {
		StopEvicted(d, vm)
	} else if e.GetStep() != vmctl.StepBlocked {
		e.Step = vmctl.StepBlocked
		d.Warn(vm, "EvictionBlocked", "it cannot be migrated off %s, and its eviction strategy is LiveMigrateOnly", e.GetHost())
	}
}

// StopEvicted stops a VM in the way that its strategy says.
func StopEvicted(d *txn.Draft, vm *droverv1.VirtualMachine) {
	switch e := vm.GetStatus().GetEviction(); {
	case e.GetStep() == vmctl.StepForce:
		vm.Status.Phase = vmctl.Stopping
		d.Warn(vm, "Stopping", "cutting its power on %s, to place it again", e.GetHost())
	case d.State().EvictionPolicy(vm).GetEvictionStrategy() == droverv1.EvictionStrategy_EVICTION_STRATEGY_RELOCATE:
		e.Step, vm.Status.Phase = vmctl.StepRelocate, vmctl.Stopping
		d.Warn(vm, "Stopping", "shutting down on %s, to start on another host", e.GetHost())
	default:
		e.Step, vm.Status.Phase = vmctl.StepRestart, vmctl.Stopping
		d.Warn(vm, "Stopping", "shutting down, to start again on %s when that takes it", e.GetHost())
	}
}

// migrateAway begins a migration, or leaves the VM to wait for one. It reports false if the VM cannot be migrated at
// all.
func migrateAway(d *txn.Draft, vm *droverv1.VirtualMachine) bool {
	e := vm.GetStatus().GetEviction()
	if d.State().AttemptsSpent(vm, e.GetAttempts()) {
		return false
	}
	traffic := migration.CountTraffic(d)
	if migration.CheckMovable(d, vm) != nil || vmctl.OnHold(d.Turn, vm) || !traffic.Admits(e.GetHost(), "") {
		return true
	}
	target := d.Fleet().Target(vm)
	if target == "" {
		return d.Fleet().TargetSoon(vm) || waitsForVerdict(d, vm)
	}
	if traffic.Admits(e.GetHost(), target) {
		e.Step, e.Attempts = vmctl.StepMigrate, e.GetAttempts()+1
		migration.Begin(d, vm, target, &droverv1.MigrateRequest{Vm: vm.GetMetadata().GetName()})
	}
	return true
}

// waitsForVerdict blocks an eviction that only a failed rehearsal or a closed pair keeps from migrating, and reports whether it did.
func waitsForVerdict(d *txn.Draft, vm *droverv1.VirtualMachine) bool {
	e, held := vm.GetStatus().GetEviction(), d.Fleet().HeldByVerdict(vm)
	if held && e.GetStep() != vmctl.StepBlocked {
		e.Step = vmctl.StepBlocked
		d.Warn(vm, "EvictionBlocked", "it stays on %s for now: %s", e.GetHost(), summary.Of(d.Fleet().Explain(vm).GetRejected()))
	}
	return held
}
