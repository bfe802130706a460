package vm

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The phases of a backup, by shorter names.
const (
	BackupRunning   = droverv1.BackupPhase_BACKUP_PHASE_RUNNING
	BackupSucceeded = droverv1.BackupPhase_BACKUP_PHASE_SUCCEEDED
	BackupFailed    = droverv1.BackupPhase_BACKUP_PHASE_FAILED
	BackupDamaged   = droverv1.BackupPhase_BACKUP_PHASE_DAMAGED
)

// longestChain bounds the backups that a restore has to read, and that one damaged file can take with it.
const longestChain = 30

// CreateBackup begins a backup. policy is the name of the policy that asks for it, or "".
func CreateBackup(t *txn.Turn, request *droverv1.CreateBackupRequest, policy string) (*droverv1.CreateBackupResponse, error) {
	created, err := t.Serve(request, func(d *txn.Draft) error {
		vm, err := txn.EditNamed[*droverv1.VirtualMachine](d, request.GetVm())
		if err != nil {
			return err
		}
		name, err := backupName(d, request)
		if err != nil {
			return err
		}
		work, err := newWork(d, request.GetBandwidth(), "")
		if err != nil {
			return err
		}
		work.Pool = request.GetPool()
		action := &droverv1.OperationAction{Kind: &droverv1.OperationAction_BackUp{BackUp: &droverv1.BackUpAction{Backup: name}}}
		if err := admitWork(d, vm, action, work); err != nil {
			return err
		}
		backup := NewBackup(d, vm, name, &droverv1.BackupSpec{Pool: request.GetPool(), Policy: policy, Full: request.GetFull()})
		beginWork(d, vm, backup.GetMetadata().GetUid(), action, work)
		return nil
	})
	if err != nil {
		return nil, err
	}
	_, name, _ := strings.Cut(created[0], "/")
	if t.State().Backup(name) == nil { // a late retry
		return nil, t.State().NotFound(state.KindBackup, name)
	}
	return &droverv1.CreateBackupResponse{Backup: t.State().Backup(name)}, nil
}

func backupName(d *txn.Draft, request *droverv1.CreateBackupRequest) (string, error) {
	name := request.GetName()
	if name == "" {
		return DefaultBackupName(d, request.GetVm()), nil
	} else if violations := validate.Name("name", name); len(violations) > 0 {
		return "", txn.Invalid("the request", "", violations)
	} else if d.State().Backup(name) != nil {
		return "", apierror.New(apierror.InUse, "there is a backup %s already", name)
	}
	return name, nil
}

// DefaultBackupName returns a free name for a backup of a VM that is made now.
func DefaultBackupName(d *txn.Draft, vm string) string {
	stem := fmt.Sprintf("%.42s-%s", vm, d.Now().Format("20060102-150405"))
	name := stem
	for n := 2; d.State().Backup(name) != nil; n++ {
		name = fmt.Sprint(stem, "-", n)
	}
	return name
}

// NewBackup creates the record of a backup that is yet to be written. It has the VM's labels.
func NewBackup(d *txn.Draft, vm *droverv1.VirtualMachine, name string, spec *droverv1.BackupSpec) *droverv1.Backup {
	spec.Vm, spec.Group = vm.GetMetadata().GetName(), vm.GetSpec().GetGroup()
	backup := &droverv1.Backup{
		Metadata: d.NewMeta(name), Spec: spec, Status: &droverv1.BackupStatus{Phase: BackupRunning, VmUid: vm.GetMetadata().GetUid()},
	}
	backup.Metadata.Labels = maps.Clone(vm.GetMetadata().GetLabels())
	d.Create(backup)
	return backup
}

func checkBackup(_ *state.State, vm *droverv1.VirtualMachine, _ *droverv1.OperationAction) error {
	if len(object.RunningSpec(vm).GetDisks()) == 0 {
		return errNoDisks
	}
	return nil
}

// backupAssigned chooses the base, now that it is known which storage the backup goes to.
func backupAssigned(d *txn.Draft, vm *droverv1.VirtualMachine) {
	backup, err := txn.EditNamed[*droverv1.Backup](d, actionOf(vm).GetBackUp().GetBackup())
	if err != nil {
		return
	}
	work, status := workOf(vm), backup.GetStatus()
	status.Host, status.Storage = work.GetHost(), &droverv1.Pool{Name: work.GetPool(), Id: work.GetPoolId(), Local: work.GetPoolLocal()}
	base, whyFull := chooseBase(d.State(), vm, backup)
	status.Base, status.BaseUid, status.Message = base.GetMetadata().GetName(), base.GetMetadata().GetUid(), whyFull
}

// chooseBase returns the backup since which the VM's disks have recorded their changes, or why there is none to use.
func chooseBase(s *state.State, vm *droverv1.VirtualMachine, backup *droverv1.Backup) (base *droverv1.Backup, whyFull string) {
	checkpoint, earlier := vm.GetStatus().GetStorage().GetCheckpoints()[backup.GetSpec().GetPool()], false
	for other := range s.BackupsOf(vm.GetMetadata().GetUid()) {
		if status := other.GetStatus(); len(status.GetFiles()) > 0 && status.GetStorage().GetId() == backup.GetStatus().GetStorage().GetId() {
			earlier = true
			if checkpoint != "" && status.GetCheckpoint() == checkpoint && other.GetMetadata().GetDeletionTimestamp() == nil {
				base = other
			}
		}
	}
	// A policy can delete a chain only as a whole, so it begins a new one as often as it keeps backups.
	longest := longestChain
	if policy := state.Setting[*droverv1.BackupPolicy](s, backup.GetSpec().GetPolicy()); policy != nil {
		longest = min(longest, int(policy.GetSpec().GetKeep()))
	}
	switch {
	case backup.GetSpec().GetFull():
		return nil, "that was asked for"
	case !earlier:
		return nil, "this is the VM's first backup in the pool"
	case base == nil:
		return nil, "its changes are not recorded since any backup in the pool, as after a revert or a deletion"
	case base.GetStatus().GetPhase() != BackupSucceeded:
		return nil, "the last backup is damaged"
	case len(s.BackupChain(base)) >= longest:
		return nil, "a new chain begins after " + spelling.Count(longest, "backup")
	default:
		return base, ""
	}
}

func orderBackup(s *state.State, vm *droverv1.VirtualMachine, order *nodev1.WorkOrder) {
	orderAll(s, vm, order)
	status := vm.GetStatus()
	order.Backup = s.Backup(actionOf(vm).GetBackUp().GetBackup())
	order.OldCheckpoint = status.GetStorage().GetCheckpoints()[workOf(vm).GetPool()]
	// The drives are those of the guest, whose disks are copied. The rest is what it would next boot with, and has a size even where
	// its flavor is unknown.
	spec, running := proto.CloneOf(vm.GetSpec()), object.RunningSpec(vm)
	spec.Boot, spec.Disks, spec.Cdroms = running.GetBoot(), running.GetDisks(), running.GetCdroms()
	spec.Tpm, spec.TpmState = running.GetTpm(), running.GetTpmState()
	meta := vm.GetMetadata()
	order.Manifest = &droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: meta.GetName(), Uid: meta.GetUid(), Labels: meta.GetLabels(), Annotations: meta.GetAnnotations()},
		Spec:     spec,
		Status: &droverv1.VirtualMachineStatus{
			HardwareLevel: status.GetHardwareLevel(), Platform: state.WithoutHost(status).GetPlatform(), Adoption: status.GetAdoption(),
		},
	}
	if sized := hardware.Sized(vm, spec, state.Setting[*droverv1.Flavor](s, spec.GetFlavor())); sized != spec {
		order.Manifest.Status.RunningSpec = &droverv1.VirtualMachineSpec{Vcpus: sized.GetVcpus(), Memory: sized.GetMemory()}
	}
}

func backupEnded(d *txn.Draft, vm *droverv1.VirtualMachine, succeeded bool, found *nodev1.WorkResult) {
	backup, err := txn.EditNamed[*droverv1.Backup](d, actionOf(vm).GetBackUp().GetBackup())
	if err != nil {
		return
	}
	if !succeeded || found.GetBackup() == nil {
		FailBackup(d, backup, vm.GetStatus().GetOperation().GetResult().GetMessage())
		return
	}
	backup.Status = proto.CloneOf(found.GetBackup())
	backup.Status.EndTime, backup.Status.Message = d.Timestamp(), txn.ClipTo(backup.GetStatus().GetMessage(), maxCondition)
	// A check may have found the base damaged while this backup was being written.
	if base := d.State().Backup(backup.GetStatus().GetBase()).GetStatus(); base.GetPhase() == BackupDamaged {
		backup.Status.Phase, backup.Status.Message = BackupDamaged, base.GetMessage()
	}
	record, pool := recordOf(vm), backup.GetSpec().GetPool()
	delete(record.Checkpoints, pool)
	if checkpoint := backup.GetStatus().GetCheckpoint(); checkpoint != "" {
		proto.Merge(record, &droverv1.VolumeRecord{Checkpoints: map[string]string{pool: checkpoint}})
	}
}

// FailBackup records that a backup has no files.
func FailBackup(d *txn.Draft, backup *droverv1.Backup, why string) {
	status := backup.GetStatus()
	status.Phase, status.Message, status.EndTime = BackupFailed, txn.ClipTo(why, maxCondition), d.Timestamp()
	status.Base, status.BaseUid = "", ""
}

// IsBeingWritten reports whether the VM of a backup still has the operation that writes it.
func IsBeingWritten(s *state.State, backup *droverv1.Backup) bool {
	vm := s.VMWithUID(backup.GetStatus().GetVmUid())
	return workOf(vm) != nil && actionOf(vm).GetBackUp().GetBackup() == backup.GetMetadata().GetName()
}

// MarkDamaged records that the check of one backup has found damage in it or in a base. Every backup that needs those files is marked.
func MarkDamaged(d *txn.Draft, checked *droverv1.Backup, damaged, damage string) {
	s := d.State()
	for other := range s.BackupsOf(checked.GetStatus().GetVmUid()) {
		affected := other.GetMetadata().GetName() == checked.GetMetadata().GetName() ||
			slices.ContainsFunc(s.BackupChain(other), func(b *droverv1.Backup) bool { return b.GetMetadata().GetName() == damaged })
		if affected && len(other.GetStatus().GetFiles()) > 0 {
			backup := txn.Edit(d, other)
			backup.Status.Phase, backup.Status.Message = BackupDamaged, txn.Clip("in "+damaged+": "+damage)
			d.Warn(backup, "BackupDamaged", "it cannot be restored: %s", backup.GetStatus().GetMessage())
		}
	}
}
