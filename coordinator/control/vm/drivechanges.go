package vm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxDisks is the limit on VirtualMachineSpec.disks.
const maxDisks = 26

// findDisk returns the volume of a VM that a user means by a drive, a volume or POOL/VOLUME.
func findDisk(vm *droverv1.VirtualMachine, name string) (*droverv1.Disk, error) {
	spec, status := object.RunningSpec(vm), vm.GetStatus()
	drives := object.DriveNames(spec, status.GetAdoption(), status.GetDriveNames())
	var found []*droverv1.Disk
	var known []string
	for i, disk := range object.Written(spec) {
		names := []string{object.VolumeName(disk), disk.GetVolume()}
		if i < len(spec.GetDisks()) {
			names = append(names, drives[i].GetTarget())
			known = append(known, fmt.Sprintf("%s (%s)", names[2], names[0]))
		}
		if slices.Contains(names, name) {
			found = append(found, disk)
		}
	}
	switch len(found) {
	case 0:
		return nil, apierror.New(apierror.NotFound, "it has no disk %.130q; it has %s", name, cmp.Or(spelling.Some(known, 6), "none"))
	case 1:
		return found[0], nil
	default:
		return nil, apierror.New(apierror.Invalid, "it has two disks called %s; give POOL/VOLUME", name)
	}
}

func diskNamed(spec *droverv1.VirtualMachineSpec, volume string) *droverv1.Disk {
	for _, disk := range object.Written(spec) {
		if object.VolumeName(disk) == volume {
			return disk
		}
	}
	return nil
}

// changedName returns POOL/VOLUME for the disk that a checked action grows, moves or detaches, or "".
func changedName(action *droverv1.OperationAction) string {
	return cmp.Or(action.GetGrowDisk().GetDisk(), action.GetMoveDisk().GetDisk(), action.GetDetachDisk().GetDisk())
}

func changedDisk(spec *droverv1.VirtualMachineSpec, action *droverv1.OperationAction) *droverv1.Disk {
	return diskNamed(spec, changedName(action))
}

func attached(a *droverv1.AttachDiskAction) *droverv1.Disk {
	return &droverv1.Disk{
		Pool: a.GetPool(), Volume: a.GetVolume(), Size: a.GetSize(), Image: a.GetImage(), Format: a.GetFormat(),
		Bus: a.GetBus(), Limits: proto.CloneOf(a.GetLimits()),
	}
}

func discOf(a *droverv1.ChangeDiscAction) *droverv1.CDROM {
	return &droverv1.CDROM{Image: a.GetImage(), Pool: a.GetPool(), Volume: a.GetVolume(), Empty: a.GetImage()+a.GetPool()+a.GetVolume() == ""}
}

func isQCOW2(format droverv1.DiskFormat) bool { return format == diskimage.QCOW2 }

// withDrives returns a spec as a checked action leaves it. Applying an action twice changes nothing more.
func withDrives(before *droverv1.VirtualMachineSpec, action *droverv1.OperationAction) *droverv1.VirtualMachineSpec {
	spec := proto.CloneOf(before)
	disk, files := changedDisk(spec, action), stateFilesOf(spec)
	switch a := action.GetKind().(type) {
	case *droverv1.OperationAction_GrowDisk:
		if disk != nil {
			disk.Size = a.GrowDisk.GetSize()
		}
	case *droverv1.OperationAction_MoveDisk:
		if file := object.StateFileIn(spec, disk); file != "" {
			files[file] = &droverv1.Volume{Pool: a.MoveDisk.GetPool(), Volume: disk.GetVolume()}
			file.Name(spec, nil)
		} else if disk != nil {
			disk.Pool = a.MoveDisk.GetPool()
			if isQCOW2(disk.GetFormat()) != isQCOW2(a.MoveDisk.GetFormat()) {
				disk.Format = a.MoveDisk.GetFormat()
			}
		}
	case *droverv1.OperationAction_AttachDisk:
		if added := attached(a.AttachDisk); diskNamed(spec, object.VolumeName(added)) == nil {
			spec.Disks = append(spec.Disks, added)
		}
	case *droverv1.OperationAction_DetachDisk:
		spec.Disks = slices.DeleteFunc(spec.Disks, func(other *droverv1.Disk) bool { return other == disk })
	case *droverv1.OperationAction_ChangeDisc:
		if i := int(a.ChangeDisc.GetDrive()); i < len(spec.GetCdroms()) {
			spec.Cdroms[i] = discOf(a.ChangeDisc)
		}
	}
	files.keepIn(spec)
	return spec
}

// stateFiles says where each of a VM's state files is.
type stateFiles map[object.StateFile]*droverv1.Volume

func stateFilesOf(spec *droverv1.VirtualMachineSpec) stateFiles {
	files := stateFiles{}
	for _, file := range object.StateFiles() {
		files[file] = file.Of(spec)
	}
	return files
}

// HasMade reports whether one of a VM's state files may exist. A VM that has a host may be making it.
func HasMade(vm *droverv1.VirtualMachine, file *droverv1.Volume) bool {
	status := vm.GetStatus()
	return file != nil && (status.GetHost() != "" || slices.Contains(status.GetVolumes(), file.GetPool()+"/"+file.GetVolume()))
}

// keepTPM leaves a TPM's state in its volume when a manifest that names none has another first disk. The volume beside that disk
// would be a new TPM, which can unseal nothing.
func (files stateFiles) keepTPM(stored *droverv1.VirtualMachine, given *droverv1.VirtualMachineSpec) {
	old := object.TPMState.Of(stored.GetSpec())
	if HasMade(stored, old) && given.GetTpmState() == nil && files[object.TPMState].GetVolume() != old.GetVolume() {
		files[object.TPMState] = old
	}
}

// keepIn names in a spec each file that is not where the spec would otherwise have it.
func (files stateFiles) keepIn(spec *droverv1.VirtualMachineSpec) {
	for file, volume := range files {
		if volume != nil && !proto.Equal(file.Of(spec), volume) {
			file.Name(spec, proto.CloneOf(volume))
		}
	}
}

// newDrives returns a VM's hardware and the names of its drives, as an action leaves them. Each drive keeps its name.
func newDrives(vm *droverv1.VirtualMachine, action *droverv1.OperationAction) (*droverv1.VirtualMachineSpec, []*droverv1.DriveName) {
	before, adoption := object.RunningSpec(vm), vm.GetStatus().GetAdoption()
	after, kept := withDrives(before, action), object.DriveNames(before, adoption, vm.GetStatus().GetDriveNames())
	if len(after.GetDisks()) != len(before.GetDisks()) {
		return after, object.DriveNames(after, adoption, kept)
	}
	names := object.DriveNames(after, adoption, nil)
	for i, name := range names {
		name.Target = kept[i].GetTarget()
	}
	return after, names
}

// takeNewDrives puts the effect of an action that has succeeded into both the VM's spec and its running one.
func takeNewDrives(d *txn.Draft, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) {
	status := vm.GetStatus()
	running, names := newDrives(vm, action)
	if proto.Equal(running, object.RunningSpec(vm)) {
		return
	}
	if a := action.GetAttachDisk(); a != nil {
		limitAttached(d.State(), vm, action, diskNamed(running, object.VolumeName(attached(a))))
	}
	// What apply has asked for is in the spec already, unless a later apply has changed it again.
	byApply := status.GetOperation().GetWork().GetPending() && isHot(action)
	if !byApply {
		vm.Spec = withDrives(vm.GetSpec(), action)
	}
	if len(status.GetDriveNames()) > 0 || status.GetHost() != "" {
		status.DriveNames = names
	}
	setRunningSpec(d, vm, running)
}

func orderChange(_ *state.State, vm *droverv1.VirtualMachine, order *nodev1.WorkOrder) {
	disk := changedDisk(object.RunningSpec(vm), actionOf(vm))
	order.Disks = []*droverv1.Disk{disk}
	pool := cmp.Or(actionOf(vm).GetMoveDisk().GetPool(), disk.GetPool())
	if result := diskNamed(order.GetSpec(), pool+"/"+disk.GetVolume()); result != nil {
		order.Results = []*droverv1.Disk{result}
	}
}

func orderAttachment(s *state.State, vm *droverv1.VirtualMachine, order *nodev1.WorkOrder) {
	order.Results = []*droverv1.Disk{attached(actionOf(vm).GetAttachDisk())}
	limitAttached(s, vm, actionOf(vm), order.GetResults()[0], diskNamed(order.GetSpec(), object.VolumeName(order.GetResults()[0])))
}

// limitAttached gives copies of the disk that an action attaches the limits of the VM's flavor, as a boot would.
func limitAttached(s *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction, copies ...*droverv1.Disk) {
	sized := s.NextHardware(&droverv1.VirtualMachine{Status: vm.GetStatus(), Spec: withDrives(vm.GetSpec(), action)})
	for _, disk := range copies {
		disk.Limits = cmp.Or(disk.GetLimits(), diskNamed(sized, object.VolumeName(disk)).GetLimits())
	}
}

// checkSpec returns an error unless the spec that an action leads to is one that could be applied.
func checkSpec(s *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	changed := &droverv1.VirtualMachine{Metadata: vm.GetMetadata(), Spec: withDrives(vm.GetSpec(), action)}
	violations := validate.Object(changed)
	for _, r := range state.References(changed) {
		isNew := !slices.ContainsFunc(state.References(vm), func(old state.Reference) bool { return old.Name == r.Name })
		if isNew && s.Get(r.Kind, r.Name) == nil {
			return s.NotFound(r.Kind, r.Name)
		}
	}
	violations = append(violations, checkMedia(changed.GetSpec(), s.Get)...)
	if len(violations) > 0 {
		return apierror.New(apierror.Invalid, "%s", violations[0])
	}
	return nil
}

// checkFree returns an error if a volume belongs to another VM, or is already one of this VM's.
func checkFree(s *state.State, vm *droverv1.VirtualMachine, volume string) error {
	if owner := s.OwnerOf(volume); owner != "" && s.VM(owner).GetSpec().GetGroup() != vm.GetSpec().GetGroup() {
		return apierror.New(apierror.InUse, "the volume %s belongs to a VM of another group", volume) // a tenant may read this
	} else if owner != "" && owner != vm.GetMetadata().GetName() {
		return apierror.New(apierror.InUse, "the volume %s belongs to VM %s", volume, owner)
	} else if diskNamed(object.RunningSpec(vm), volume) != nil {
		return apierror.New(apierror.InUse, "it has the volume %s already", volume)
	}
	return nil
}

func findDrive(vm *droverv1.VirtualMachine, name string) (*droverv1.Disk, error) {
	disk, err := findDisk(vm, name)
	if file := object.StateFileIn(object.RunningSpec(vm), disk); file != "" {
		err = apierror.New(apierror.Invalid, "%s holds its %s, and is not a disk", object.VolumeName(disk), file.Noun())
	}
	return disk, err
}

var errAdopted = errors.New("an adopted VM keeps its devices; to change them, release it, edit the domain, and adopt it again")

func checkGrowth(s *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	a := action.GetGrowDisk()
	disk, err := findDrive(vm, a.GetDisk())
	if err != nil {
		return err
	}
	a.Disk = object.VolumeName(disk)
	if size, err := quantity.ParseBytes(a.GetSize()); err != nil {
		return apierror.New(apierror.Invalid, "%v", err)
	} else if size < sizeOf(disk) {
		return apierror.New(apierror.Invalid, "it has %s, and a disk cannot shrink", disk.GetSize())
	}
	return checkSpec(s, vm, action)
}

func checkMove(s *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	a := action.GetMoveDisk()
	disk, err := findDisk(vm, a.GetDisk())
	if err != nil {
		return err
	}
	a.Disk = object.VolumeName(disk)
	file := object.StateFileIn(object.RunningSpec(vm), disk)
	if file != "" || a.GetFormat() == 0 && (!isQCOW2(disk.GetFormat()) || typeOfPool(s, a.GetPool()) == cephPool) {
		a.Format = diskimage.Raw
	}
	a.Format = cmp.Or(a.GetFormat(), disk.GetFormat())
	switch snapshot := snapshotWith(vm, a.GetDisk()); {
	case a.GetPool() == disk.GetPool():
		return errors.New("it is in that pool already")
	case file != "" && vm.GetStatus().GetHost() != "":
		return fmt.Errorf("its %s can move only while the VM is stopped", file.Noun())
	case isQCOW2(a.GetFormat()) == isQCOW2(disk.GetFormat()):
	case snapshot != nil:
		return fmt.Errorf("its format cannot change while it is in the snapshot %s", snapshot.GetName())
	case vm.GetStatus().GetAdoption() != nil:
		return errAdopted
	}
	return cmp.Or(checkFree(s, vm, a.GetPool()+"/"+disk.GetVolume()), checkSpec(s, vm, action))
}

func moveEnded(d *txn.Draft, vm *droverv1.VirtualMachine, succeeded bool, _ *nodev1.WorkResult) {
	if !succeeded {
		return
	}
	status, work, from := vm.GetStatus(), vm.GetStatus().GetOperation().GetWork(), changedName(actionOf(vm))
	_, volume, _ := strings.Cut(from, "/")
	to := work.GetPool() + "/" + volume
	d.RememberSize(vm, to, quantity.Bytes(d.State().FormerOwner(from).GetSize()))
	d.ForgetVolumes(from)
	rename := func(names []string) {
		if i := slices.Index(names, from); i >= 0 {
			names[i] = to
		}
	}
	rename(status.GetVolumes())
	for _, snapshot := range status.GetStorage().GetSnapshots() {
		rename(snapshot.GetVolumes())
	}
	for _, action := range status.GetStorage().GetPending() {
		if a := action.GetGrowDisk(); a.GetDisk() == from {
			a.Disk = to
		} else if a := action.GetMoveDisk(); a.GetDisk() == from {
			a.Disk = to
		}
	}
	// The host that reports the result may not be the one whose local pool has the volume.
	if poolNamed(status.GetPools(), work.GetPool()) == nil {
		status.Pools = append(status.Pools, &droverv1.Pool{Name: work.GetPool(), Id: work.GetPoolId(), Local: work.GetPoolLocal()})
	}
	forgetEmptyPools(status)
}

func checkAttachment(s *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	switch {
	case vm.GetStatus().GetAdoption() != nil:
		return errAdopted
	case len(object.RunningSpec(vm).GetDisks()) == maxDisks:
		return fmt.Errorf("it has %d disks, which is the limit", maxDisks)
	}
	a := action.GetAttachDisk()
	return cmp.Or(checkFree(s, vm, object.VolumeName(attached(a))), checkHotBus(vm, attached(a)), checkSpec(s, vm, action))
}

// checkHotBus returns an error if a VM runs, and has no bus on which it could take a disk.
func checkHotBus(vm *droverv1.VirtualMachine, disk *droverv1.Disk) error {
	isSCSI := func(disk *droverv1.Disk) bool { return disk.GetBus() == droverv1.DiskBus_DISK_BUS_SCSI }
	hasController := slices.ContainsFunc(object.RunningSpec(vm).GetDisks(), isSCSI)
	if vm.GetStatus().GetHost() == "" || object.IsVirtio(disk) || isSCSI(disk) && hasController {
		return nil
	}
	return errors.New("a running guest can take a virtio disk, or a SCSI disk if it has one already; stop the VM first")
}

func checkDetachment(_ *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	disk, err := findDrive(vm, action.GetDetachDisk().GetDisk())
	if err != nil {
		return err
	}
	action.GetDetachDisk().Disk = object.VolumeName(disk)
	if vm.GetStatus().GetAdoption() != nil {
		return errAdopted
	} else if snapshot := snapshotWith(vm, object.VolumeName(disk)); snapshot != nil {
		return fmt.Errorf("it is in the snapshot %s; delete that first", snapshot.GetName())
	}
	return nil
}

func detachmentEnded(_ *txn.Draft, vm *droverv1.VirtualMachine, succeeded bool, _ *nodev1.WorkResult) {
	if status := vm.GetStatus(); succeeded {
		status.Volumes = slices.DeleteFunc(status.Volumes, func(volume string) bool { return volume == changedName(actionOf(vm)) })
		forgetEmptyPools(status)
	}
}

func checkDisc(s *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	switch drives := len(object.RunningSpec(vm).GetCdroms()); {
	case drives == 0:
		return errors.New("it has no CD-ROM drive, and one cannot be plugged in; apply one under cdroms, and stop and start the VM")
	case int(action.GetChangeDisc().GetDrive()) >= drives:
		return fmt.Errorf("it has %s, counted from 0", spelling.Count(drives, "CD-ROM drive"))
	default:
		return checkSpec(s, vm, action)
	}
}
