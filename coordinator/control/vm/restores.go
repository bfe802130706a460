package vm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/access"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// RestoredSpec returns the spec that a VM from a backup would have, if the names of its volumes are free. It leaves out what this
// cluster lacks, and says so.
func RestoredSpec(
	s *state.State, request *droverv1.RestoreBackupRequest, saved *droverv1.VirtualMachine,
) (spec *droverv1.VirtualMachineSpec, warnings []string) {
	spec = proto.CloneOf(saved.GetSpec())
	for _, disk := range spec.GetDisks() {
		if s.Get(state.KindImage, disk.GetImage()) == nil {
			disk.Image = "" // its data is in the backup
		}
	}
	for i, disc := range spec.GetCdroms() {
		if disc.GetImage() != "" && s.Get(state.KindImage, disc.GetImage()) == nil {
			warnings = append(warnings, "the cluster has no image "+disc.GetImage()+", so its CD-ROM drive is empty")
			spec.Cdroms[i] = &droverv1.CDROM{Empty: true}
		}
	}
	for _, r := range state.References(&droverv1.VirtualMachine{Spec: spec}) {
		if s.Get(r.Kind, r.Name) == nil && r.Value != nil {
			warnings = append(warnings, fmt.Sprintf("the cluster has no %s %s, so the VM is restored without it", object.Noun(r.Kind), r.Name))
			*r.Value = ""
		}
	}
	if sized := saved.GetStatus().GetRunningSpec(); spec.GetFlavor() == "" && spec.GetVcpus() == 0 {
		spec.Vcpus, spec.Memory = sized.GetVcpus(), sized.GetMemory()
	}
	if saved.GetStatus().GetAdoption() != nil {
		warnings = append(warnings, AdoptedCopyWarning)
	}
	if request.GetName() != "" {
		forgetIdentity(spec)
	}
	if request.GetName() != "" || request.GetPool() != "" {
		NameVolumes(s, spec, cmp.Or(request.GetName(), saved.GetMetadata().GetName()), request.GetPool())
	}
	return spec, warnings
}

// RestoreBackup creates a VM from the manifest that a host has read from a backup, and begins to fill its volumes.
func RestoreBackup(
	t *txn.Turn, request *droverv1.RestoreBackupRequest, saved *droverv1.VirtualMachine, taken Taken,
) (*droverv1.RestoreBackupResponse, error) {
	name := cmp.Or(request.GetName(), saved.GetMetadata().GetName())
	spec, warnings := RestoredSpec(t.State(), request, saved)
	_, err := t.Serve(request, func(d *txn.Draft) error {
		s, backup := d.State(), d.State().Backup(request.GetBackup())
		if err := CheckRestorable(s, request.GetBackup()); err != nil {
			return err
		}
		if err := checkIdentity(s, request, saved); err != nil {
			return apierror.New(apierror.Reason(err), "cannot restore the backup %s: %s", request.GetBackup(), apierror.Message(err))
		}
		AvoidTaken(s, spec, taken, d.NewUID())
		vm := createStopped(d, name, spec, saved)
		if request.GetName() == "" {
			// A host never boots a generation twice, and may remember this UID.
			vm.Metadata.Uid, vm.Status.HostGeneration = saved.GetMetadata().GetUid(), s.Revision()
		}
		violations := slices.Concat(validate.Object(vm), s.UnknownCPUNames(spec.GetCpu()))
		if files := len(backup.GetStatus().GetFiles()); files < len(spec.GetDisks()) || files > len(object.Written(spec)) {
			violations = append(violations, validate.Violation{Field: "spec.disks", Message: "are not those that the backup has"})
		}
		if len(violations) > 0 {
			return txn.Invalid("the VM in the backup "+request.GetBackup(), "", violations)
		}
		for i, disk := range spec.GetDisks() {
			d.RememberSize(vm, object.VolumeName(disk), quantity.Bytes(backup.GetStatus().GetFiles()[i].GetSize()))
		}
		work, err := newWork(d, request.GetBandwidth(), request.GetHost())
		if err := cmp.Or(err, access.CheckMayApply(d, vm, nil)); err != nil {
			return err
		}
		work.Pool, work.PoolId = backup.GetSpec().GetPool(), backup.GetStatus().GetStorage().GetId()
		action := &droverv1.OperationAction{
			Kind: &droverv1.OperationAction_RestoreBackup{RestoreBackup: &droverv1.RestoreBackupAction{Backup: request.GetBackup()}},
		}
		if err := admitWork(d, vm, action, work); err != nil {
			return err
		}
		beginWork(d, vm, cmp.Or(request.GetRequestId(), d.NewUID()), action, work)
		return nil
	})
	return &droverv1.RestoreBackupResponse{Vm: t.State().VM(name), Warnings: warnings}, err
}

// CheckRestorable returns an error unless a backup has files. One that is marked as damaged is checked again by the restore.
func CheckRestorable(s *state.State, name string) error {
	switch backup := s.Backup(name); {
	case backup == nil:
		return s.NotFound(state.KindBackup, name)
	case backup.GetMetadata().GetDeletionTimestamp() != nil:
		return apierror.New(apierror.WrongPhase, "the backup %s is being deleted", name)
	case len(backup.GetStatus().GetFiles()) == 0:
		return apierror.New(apierror.WrongPhase, "the backup %s is %s, and has no files", name, spelling.Of(backup.GetStatus().GetPhase()))
	default:
		return nil
	}
}

// checkIdentity returns an error if a restored VM would have the name or the UUID of another.
func checkIdentity(s *state.State, request *droverv1.RestoreBackupRequest, saved *droverv1.VirtualMachine) error {
	if request.GetName() != "" {
		return checkNewName(s, request.GetName())
	}
	if _, err := uuid.Parse(saved.GetMetadata().GetUid()); err != nil {
		return apierror.New(apierror.Invalid, "its manifest has no UUID")
	}
	if original := cmp.Or(s.VMWithUID(saved.GetMetadata().GetUid()), s.VM(saved.GetMetadata().GetName())); original != nil {
		return apierror.New(apierror.InUse, "%s exists; restore beside it with --as NEW-VM, or delete it first", object.Describe(original))
	}
	if seen := s.Sightings(saved); len(seen) > 0 {
		return apierror.New(apierror.InUse, "%s has a domain with its UUID; restore beside that with --as NEW-VM", seen[0].Host.Name)
	}
	return nil
}

func checkRestore(*state.State, *droverv1.VirtualMachine, *droverv1.OperationAction) error {
	return nil
}

func orderRestore(s *state.State, vm *droverv1.VirtualMachine, order *nodev1.WorkOrder) {
	order.Backup = s.Backup(actionOf(vm).GetRestoreBackup().GetBackup())
	order.Results = object.Written(object.RunningSpec(vm))
}

// restoreEnded removes a VM whose volumes could not be filled.
func restoreEnded(d *txn.Draft, vm *droverv1.VirtualMachine, succeeded bool, found *nodev1.WorkResult) {
	if backup := d.State().Backup(actionOf(vm).GetRestoreBackup().GetBackup()); backup != nil && found.GetDamage() != "" {
		MarkDamaged(d, backup, found.GetDamaged(), found.GetDamage())
	}
	if status := vm.GetStatus(); !succeeded {
		d.ForgetVolumes(status.GetVolumes()...)
		vm.Metadata.DeletionTimestamp = d.Timestamp()
		status.Disposal, status.Volumes = 0, nil
	}
}
