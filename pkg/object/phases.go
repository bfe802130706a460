package object

import droverv1 "github.com/drover-kvm/drover/proto/drover/v1"

// Ended reports whether a migration's outcome is final.
func Ended(m *droverv1.Migration) bool {
	switch m.GetStatus().GetPhase() {
	case droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED,
		droverv1.MigrationPhase_MIGRATION_PHASE_FAILED,
		droverv1.MigrationPhase_MIGRATION_PHASE_CANCELLED:
		return true
	default:
		return false
	}
}

// RehearsalEnded reports whether a rehearsal's outcome is final.
func RehearsalEnded(r *droverv1.Rehearsal) bool {
	phase := r.GetStatus().GetPhase()
	return phase != droverv1.RehearsalPhase_REHEARSAL_PHASE_PENDING && phase != droverv1.RehearsalPhase_REHEARSAL_PHASE_RUNNING
}

// RunningSpec returns the spec that a VM booted with, if it has a host, and otherwise its spec.
func RunningSpec(vm *droverv1.VirtualMachine) *droverv1.VirtualMachineSpec {
	if spec := vm.GetStatus().GetRunningSpec(); spec != nil {
		return spec
	}
	return vm.GetSpec()
}

// Over reports whether an object is a job, a backup or a migration that says nothing of the cluster today.
func Over(typed Typed) bool {
	if job, ok := typed.(Job); ok {
		return JobEnded(job)
	}
	if backup, ok := typed.(*droverv1.Backup); ok {
		return backup.GetStatus().GetPhase() != droverv1.BackupPhase_BACKUP_PHASE_RUNNING
	}
	if run, ok := typed.(*droverv1.Maintenance); ok {
		return run == nil || run.GetStatus().GetEndTime() != nil
	}
	m, ok := typed.(*droverv1.Migration)
	return ok && !m.GetStatus().GetSourceOpen() && !m.GetStatus().GetTargetOpen()
}
