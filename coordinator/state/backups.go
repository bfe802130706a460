package state

import (
	"fmt"
	"iter"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Backup returns a backup, or nil.
func (s *State) Backup(name string) *droverv1.Backup { return Setting[*droverv1.Backup](s, name) }

func (x *index) listBackup(backup *droverv1.Backup, operation listing) {
	meta := backup.GetMetadata()
	age := fmt.Sprintf("%020d", meta.GetCreationTimestamp().AsTime().UnixMilli())
	operation(&x.backupsByVM, backup.GetStatus().GetVmUid()+separator+age+separator+meta.GetName(), meta.GetName())
	if meta.GetDeletionTimestamp() != nil || backup.GetStatus().GetPhase() == droverv1.BackupPhase_BACKUP_PHASE_RUNNING {
		operation(&x.openBackups, meta.GetName(), meta.GetName())
	}
}

// BackupsOf yields the backups of the VM with a UID, oldest first. The VM need not exist any more.
func (s *State) BackupsOf(uid string) iter.Seq[*droverv1.Backup] {
	return lookUp(&s.index.backupsByVM, uid+separator, s.Backup)
}

// OpenBackups yields the backups that are being written or deleted.
func (s *State) OpenBackups() iter.Seq[*droverv1.Backup] {
	return lookUp(&s.index.openBackups, "", s.Backup)
}

// BackupChain returns a backup, and then each that it is based on as far as the cluster knows them.
func (s *State) BackupChain(backup *droverv1.Backup) (chain []*droverv1.Backup) {
	for backup != nil && !slices.Contains(chain, backup) {
		chain = append(chain, backup)
		backup = s.Backup(backup.GetStatus().GetBase())
	}
	return chain
}

// BasedOn returns the backups whose base is a given one.
func (s *State) BasedOn(base *droverv1.Backup) (dependents []*droverv1.Backup) {
	for other := range s.BackupsOf(base.GetStatus().GetVmUid()) {
		if other.GetStatus().GetBase() == base.GetMetadata().GetName() {
			dependents = append(dependents, other)
		}
	}
	return dependents
}
