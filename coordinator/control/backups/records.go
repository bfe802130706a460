// Package backups keeps the records of backups once they have been written, and applies the backup policies.
//
// A backup's record is removed only after its files, and a backup is never deleted while another that is kept is based on it.
package backups

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Delete begins to delete a backup. One that has no files is gone at once.
func Delete(d *txn.Draft, stored *droverv1.Backup) error {
	name := stored.GetMetadata().GetName()
	if stored.GetStatus().GetPhase() == vmctl.BackupRunning {
		return apierror.New(apierror.WrongPhase, "backup %s has not ended; to give it up, run drover cancel backup/%[1]s", name)
	}
	if user := userOf(d.State(), stored); user != "" {
		return apierror.New(apierror.InUse, "cannot delete backup %s: %s", name, user)
	}
	backup := txn.Edit(d, stored)
	if len(backup.GetStatus().GetFiles()) == 0 {
		d.Remove(backup)
	} else {
		backup.Metadata.DeletionTimestamp = cmp.Or(backup.GetMetadata().GetDeletionTimestamp(), d.Timestamp())
	}
	return nil
}

// userOf says what still needs a backup, or returns "".
func userOf(s *state.State, backup *droverv1.Backup) string {
	for _, other := range s.BasedOn(backup) {
		if other.GetMetadata().GetDeletionTimestamp() == nil {
			return "backup " + other.GetMetadata().GetName() + " is based on it; delete that first"
		}
	}
	for vm := range s.Watched() {
		if state.WorkOf(vm) != nil && vm.GetStatus().GetOperation().GetAction().GetRestoreBackup().GetBackup() == backup.GetMetadata().GetName() {
			return object.Describe(vm) + " is being restored from it"
		}
	}
	return ""
}

// Removable returns the deleted backups whose files can be removed now.
func Removable(s *state.State) (removable []*droverv1.Backup) {
	for backup := range s.OpenBackups() {
		if backup.GetMetadata().GetDeletionTimestamp() != nil && len(s.BasedOn(backup)) == 0 && !s.Restoring() {
			removable = append(removable, backup)
		}
	}
	return removable
}

// Holder returns a host that has the storage of a backup, and a ready one if there is any. It returns nil if none has.
func Holder(s *state.State, backup *droverv1.Backup) (holder *state.Host) {
	name, id := backup.GetSpec().GetPool(), backup.GetStatus().GetStorage().GetId()
	for h := range s.Hosts() {
		broken := slices.ContainsFunc(h.Status().GetPoolProblems(), func(problem *droverv1.PoolProblem) bool { return problem.GetId() == id })
		if h.Pool(name).GetId() == id && h.Ready() && h.Level() >= version.Operations {
			return h
		} else if h.Pool(name).GetId() == id || broken {
			holder = h
		}
	}
	return holder
}

// edit calls change with a backup, unless that has been removed or replaced since it was read.
func edit(t *txn.Turn, read *droverv1.Backup, change func(*txn.Draft, *droverv1.Backup)) error {
	stored := t.State().Backup(read.GetMetadata().GetName())
	if stored.GetMetadata().GetUid() != read.GetMetadata().GetUid() {
		return nil
	}
	return t.Decide(func(d *txn.Draft) error { change(d, txn.Edit(d, stored)); return nil })
}

// Removed records how the removal of a backup's files has ended. problem is "" if they are gone.
func Removed(t *txn.Turn, removed *droverv1.Backup, problem string) error {
	return edit(t, removed, func(d *txn.Draft, backup *droverv1.Backup) {
		switch {
		case problem == "":
			d.Note(backup, "Deleted", "deleted, with its files")
			d.Remove(backup)
		case Holder(d.State(), backup) == nil:
			d.Warn(backup, "Deleted", "deleted; its files are kept, as no host has their storage")
			d.Remove(backup)
		default:
			backup.Status.Message = txn.Clip(problem)
		}
	})
}

// Verified records the result of a check. damage is "" if it has found none.
func Verified(t *txn.Turn, checked *droverv1.Backup, damaged, damage string) error {
	if damage == "" {
		return edit(t, checked, func(d *txn.Draft, backup *droverv1.Backup) {
			if backup.GetStatus().GetPhase() == vmctl.BackupDamaged {
				backup.Status.Phase, backup.Status.Message = vmctl.BackupSucceeded, ""
			}
			backup.Status.VerifyTime = d.Timestamp()
		})
	}
	return edit(t, checked, func(d *txn.Draft, backup *droverv1.Backup) { vmctl.MarkDamaged(d, backup, damaged, damage) })
}

// Add records a backup that a host has found in a pool, and reports whether it is new. It belongs to no policy, so none deletes it.
func Add(t *txn.Turn, found *droverv1.Backup, pool *droverv1.Pool) (added bool, err error) {
	meta := found.GetMetadata()
	if known := t.State().Backup(meta.GetName()); known != nil && known.GetMetadata().GetUid() != meta.GetUid() {
		return false, fmt.Errorf("the cluster has another backup called %s", meta.GetName())
	} else if known != nil && (known.GetStatus().GetPhase() != vmctl.BackupFailed) {
		return false, relocate(t, known, pool)
	}
	if violations := validate.Object(found); len(violations) > 0 || t.State().Restoring() {
		return false, fmt.Errorf("backup %.100s cannot be added now, or its manifest is not valid", meta.GetName())
	}
	return true, t.Decide(func(d *txn.Draft) error {
		backup, err := txn.EditNamed[*droverv1.Backup](d, meta.GetName())
		if err != nil {
			backup = &droverv1.Backup{Metadata: &droverv1.ObjectMeta{
				Name: meta.GetName(), Uid: meta.GetUid(), Labels: meta.GetLabels(), Generation: 1, CreationTimestamp: meta.GetCreationTimestamp(),
			}}
			d.Create(backup)
		}
		backup.Spec = &droverv1.BackupSpec{Vm: found.GetSpec().GetVm(), Group: found.GetSpec().GetGroup(), Pool: pool.GetName()}
		backup.Status = proto.CloneOf(found.GetStatus())
		backup.Status.Storage = storageOf(pool)
		d.AuditLine("ScanBackups", state.KindBackup, meta.GetName(), "found in the pool "+pool.GetName())
		return nil
	})
}

// relocate follows a backup that has been copied to other storage, if its own is gone.
func relocate(t *txn.Turn, known *droverv1.Backup, pool *droverv1.Pool) error {
	if Holder(t.State(), known) != nil || known.GetStatus().GetPhase() == vmctl.BackupRunning {
		return nil
	}
	return edit(t, known, func(_ *txn.Draft, backup *droverv1.Backup) {
		backup.Spec.Pool, backup.Status.Storage = pool.GetName(), storageOf(pool)
	})
}

func storageOf(pool *droverv1.Pool) *droverv1.Pool {
	return &droverv1.Pool{Name: pool.GetName(), Id: pool.GetId(), Local: pool.GetLocal()}
}

// FailAbandoned ends the backups whose VMs have lost the operation, as in a restore of the cluster.
func FailAbandoned(t *txn.Turn) error {
	var steps []func(*txn.Draft)
	for backup := range t.State().OpenBackups() {
		if backup.GetStatus().GetPhase() == vmctl.BackupRunning && !vmctl.IsBeingWritten(t.State(), backup) {
			steps = append(steps, func(d *txn.Draft) {
				vmctl.FailBackup(d, txn.Edit(d, backup), "the cluster has lost track of it; if it was finished, drover backup scan finds it")
			})
		}
	}
	return t.UntilFull(steps)
}
