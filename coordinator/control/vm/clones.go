package vm

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Taken has the volumes that hosts have found, or may have, as POOL/VOLUME. A new VM's volumes avoid those names.
type Taken map[string]bool

// NameVolumes gives a spec's disks, in some pool or else their own, the names that follow from a VM's. State files go beside the
// first disk, unless only a directory could hold them there.
func NameVolumes(s *state.State, spec *droverv1.VirtualMachineSpec, vm, pool string) {
	files, inFiles := stateFilesOf(spec), pool == "" || typeOfPool(s, pool) != cephPool
	for i, disk := range spec.GetDisks() {
		disk.Pool, disk.Image = cmp.Or(pool, disk.GetPool()), ""
		if !inFiles {
			disk.Format = 0
		}
		disk.Volume = state.VolumeNameFor(vm, i, disk.GetFormat())
	}
	for file, volume := range files {
		file.Name(spec, nil)
		if disks := spec.GetDisks(); volume != nil && (len(disks) == 0 || typeOfPool(s, disks[0].GetPool()) == cephPool) {
			file.Name(spec, &droverv1.Volume{Pool: volume.GetPool(), Volume: vm + string(file)})
		}
	}
}

// AvoidTaken renames the volumes of a new VM's spec whose names are in use.
func AvoidTaken(s *state.State, spec *droverv1.VirtualMachineSpec, taken Taken, suffix string) {
	inUse := func(pool, volume string) bool { return taken[pool+"/"+volume] || s.OwnerOf(pool+"/"+volume) != "" }
	rename := func(volume string) string {
		extension := path.Ext(volume)
		return fmt.Sprintf("%.100s-%.6s%s", strings.TrimSuffix(volume, extension), suffix, extension)
	}
	besideFirst := false
	for _, file := range object.StateFiles() {
		switch volume := file.Of(spec); {
		case volume == nil || !inUse(volume.GetPool(), volume.GetVolume()):
		case file.Named(spec) != nil:
			volume.Volume = rename(volume.GetVolume())
		default:
			besideFirst = true
		}
	}
	for i, disk := range spec.GetDisks() {
		if inUse(disk.GetPool(), disk.GetVolume()) || i == 0 && besideFirst {
			disk.Volume = rename(disk.GetVolume())
		}
	}
}

// CloneSpec returns the spec that a clone would have, if the names of its volumes are free. It has no MAC addresses yet.
func CloneSpec(s *state.State, vm *droverv1.VirtualMachine, action *droverv1.CloneAction) *droverv1.VirtualMachineSpec {
	spec, running := proto.CloneOf(vm.GetSpec()), proto.CloneOf(object.RunningSpec(vm))
	snapshot := snapshotNamed(vm, action.GetSnapshot())
	spec.Boot, spec.Disks, spec.Tpm, spec.TpmState = running.GetBoot(), nil, running.GetTpm(), nil
	for _, disk := range volumesIn(vm, snapshot) {
		if file := object.StateFileIn(running, disk); file != "" {
			file.Name(spec, &droverv1.Volume{Pool: disk.GetPool(), Volume: disk.GetVolume()})
			continue
		}
		spec.Disks = append(spec.Disks, proto.CloneOf(disk))
		if snapshot != nil {
			spec.Disks[len(spec.Disks)-1].Size = "" // it may have grown since
		}
	}
	forgetIdentity(spec)
	NameVolumes(s, spec, action.GetName(), action.GetPool())
	return spec
}

// forgetIdentity takes from a spec what no second VM can have, and the PCI devices, which only an admin may assign.
func forgetIdentity(spec *droverv1.VirtualMachineSpec) {
	spec.PciDevices = nil
	for _, nic := range spec.GetInterfaces() {
		nic.Mac = ""
	}
}

// checkNewName returns an error unless a VM could be created with a name.
func checkNewName(s *state.State, name string) error {
	if violations := validate.Name("the new VM's name", name); len(violations) > 0 {
		return apierror.New(apierror.Invalid, "%s %s", violations[0].Field, violations[0].Message)
	} else if s.VM(name) != nil {
		return apierror.New(apierror.InUse, "there is a VM %s already", name)
	}
	return nil
}

func checkClone(s *state.State, vm *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	a := action.GetClone()
	if a.GetSnapshot() != "" {
		if _, err := findSnapshot(vm, a.GetSnapshot(), false); err != nil {
			return err
		}
	}
	if len(object.RunningSpec(vm).GetDisks()) == 0 {
		return errNoDisks
	} else if obstacles := vm.GetStatus().GetAdoption().GetObstacles(); len(obstacles) > 0 {
		return errors.New(obstacles[0])
	}
	return checkNewName(s, a.GetName())
}

// createStopped creates a VM whose volumes have yet to be filled. It counts as having run with them, so that it can never boot with
// blank ones. like is the VM whose hardware it has.
func createStopped(d *txn.Draft, name string, spec *droverv1.VirtualMachineSpec, like *droverv1.VirtualMachine) *droverv1.VirtualMachine {
	spec.PowerState = PowerOff
	assignMACs(d, spec.GetInterfaces(), nil)
	vm := &droverv1.VirtualMachine{Metadata: d.NewMeta(name), Spec: spec, Status: &droverv1.VirtualMachineStatus{
		Phase: Stopped, Volumes: VolumesOf(spec), HardwareLevel: like.GetStatus().GetHardwareLevel(),
		Platform: proto.CloneOf(state.WithoutHost(like.GetStatus()).GetPlatform()),
	}}
	txn.CopyMeta(vm, like)
	d.Create(vm)
	if like.GetStatus().GetAdoption() != nil {
		d.Warn(vm, "Created", "%s", AdoptedCopyWarning)
	}
	return vm
}

// AdoptedCopyWarning is for a clone or a restore of an adopted VM.
const AdoptedCopyWarning = "the original was adopted, and this VM has Drover's own devices in place of that domain's; its disks are virtio"

func createClone(d *txn.Draft, vm *droverv1.VirtualMachine, action *droverv1.CloneAction, taken Taken) {
	spec, source := CloneSpec(d.State(), vm, action), vm.GetMetadata().GetName()
	AvoidTaken(d.State(), spec, taken, d.NewUID())
	clone := createStopped(d, action.GetName(), spec, vm)
	sizes, originals := tenancy.SizesOf(d.State(), vm), volumesIn(vm, snapshotNamed(vm, action.GetSnapshot()))
	for i, disk := range spec.GetDisks() {
		d.RememberSize(clone, object.VolumeName(disk), sizes[object.VolumeName(originals[i])])
	}
	recordOf(clone).CloningFrom = source
	SetCondition(d, clone, Operating, fmt.Sprintf("it is being cloned from %s; drover cancel vm/%[1]s calls that off", source))
}

func orderClone(s *state.State, vm *droverv1.VirtualMachine, order *nodev1.WorkOrder) {
	snapshot := snapshotNamed(vm, actionOf(vm).GetClone().GetSnapshot())
	order.Results, order.Snapshot = object.Written(s.VM(actionOf(vm).GetClone().GetName()).GetSpec()), snapshot.GetId()
	order.Disks = volumesIn(vm, snapshot)
}

func cloneEnded(d *txn.Draft, vm *droverv1.VirtualMachine, succeeded bool, found *nodev1.WorkResult) {
	clone, err := txn.EditNamed[*droverv1.VirtualMachine](d, actionOf(vm).GetClone().GetName())
	if err != nil {
		return // a restore of the cluster has removed it
	}
	if !succeeded {
		d.Warn(clone, "Deleted", "removed again, as it could not be cloned: %s", vm.GetStatus().GetOperation().GetResult().GetMessage())
		d.ForgetVolumes(VolumesOf(clone.GetSpec())...)
		d.Remove(clone)
		return
	}
	clone.Status.Pools, clone.Status.Storage = found.GetClonePools(), nil
	SetCondition(d, clone, Operating, "")
	d.Note(clone, "Cloned", "cloned from %s", vm.GetMetadata().GetName())
	Reconcile(d, clone)
}

// checkCloning frees a clone whose source has lost the operation, as in a restore of the cluster. It boots only if its volumes exist.
func checkCloning(d *txn.Draft, vm *droverv1.VirtualMachine) {
	from := vm.GetStatus().GetStorage().GetCloningFrom()
	source, _ := d.Find(state.KindVM, from).(*droverv1.VirtualMachine)
	if from != "" && (workOf(source) == nil || actionOf(source).GetClone().GetName() != vm.GetMetadata().GetName()) {
		vm.Status.Storage = nil
		SetCondition(d, vm, Operating, "")
		d.Warn(vm, "OperationUnknown", "it is unknown whether its volumes were filled; see drover get volumes")
	}
}
