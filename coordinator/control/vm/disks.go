package vm

import (
	"cmp"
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
	"github.com/drover-kvm/drover/pkg/validate"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// askedHosts bounds the hosts that are asked for one volume.
const askedHosts = 8

// DiskEdit is a new size or pool for a volume that a VM has, or a volume that it is given and that has to exist already.
type DiskEdit struct {
	VM   string
	Disk *droverv1.Disk
	// From is the pool that the volume was in, or "" if it is the size that is new.
	From string
	// Given is set for a raw disk that is new to the VM, and has neither a size nor an image.
	Given bool
}

// Volume is what hosts have said of the volume of a DiskEdit.
type Volume struct {
	// Pool is nil if it was not found.
	Pool *droverv1.Pool
	Size quantity.Bytes
	// LooksQCOW2 is set if it has the header of such a file.
	LooksQCOW2 bool
}

// Volumes maps the Key of each DiskEdit to what was found.
type Volumes map[[2]string]Volume

// Key returns the names of the VM and of the volume.
func (e DiskEdit) Key() [2]string { return [2]string{e.VM, object.VolumeName(e.Disk)} }

// DiskEdits returns the volumes of a manifest that hosts have to be asked about.
func DiskEdits(s *state.State, given *droverv1.VirtualMachine) (edits []DiskEdit) {
	stored := s.VM(given.GetMetadata().GetName())
	made, wanted := stored.GetStatus().GetVolumes(), VolumesOf(given.GetSpec())
	if KnownPhase(stored) == Starting {
		made = slices.Concat(made, VolumesOf(object.RunningSpec(stored)))
	}
	for _, disk := range object.Written(given.GetSpec()) {
		edit, old := DiskEdit{VM: given.GetMetadata().GetName(), Disk: disk}, sameVolume(stored.GetSpec(), disk)
		if slices.Contains(made, object.VolumeName(disk)) {
			if sizeOf(disk) != 0 && sizeOf(disk) != sizeOf(old) {
				edits = append(edits, edit)
			}
			continue
		}
		for _, name := range made {
			if pool, volume, _ := strings.Cut(name, "/"); old == nil && volume == disk.GetVolume() && !slices.Contains(wanted, name) {
				edit.From = pool
				break
			}
		}
		edit.Given = edit.From == "" && old == nil && disk.GetSize()+disk.GetImage() == "" && !isQCOW2(disk.GetFormat()) &&
			object.StateFileIn(given.GetSpec(), disk) == ""
		if edit.From != "" || edit.Given {
			edits = append(edits, edit)
		}
	}
	return edits
}

func sameVolume(spec *droverv1.VirtualMachineSpec, disk *droverv1.Disk) *droverv1.Disk {
	return diskNamed(spec, object.VolumeName(disk))
}

func sizeOf(disk *droverv1.Disk) quantity.Bytes { return object.BytesOf(disk.GetSize()) }

// Hosts returns the hosts to ask about the volume: one for each storage in which the VM could use it.
func (e DiskEdit) Hosts(s *state.State) (hosts []*state.Host) {
	status := s.VM(e.VM).GetStatus()
	all := slices.Collect(s.Hosts())
	if home := s.Host(cmp.Or(status.GetHost(), status.GetLastHost())); home != nil {
		all = append([]*state.Host{home}, all...)
	}
	for _, h := range all {
		id := h.Pool(e.Disk.GetPool()).GetId()
		elsewhere := slices.ContainsFunc(status.GetPools(), func(pool *droverv1.Pool) bool {
			return pool.GetName() != e.From && h.Pool(pool.GetName()).GetId() != pool.GetId()
		})
		asked := slices.ContainsFunc(hosts, func(other *state.Host) bool { return other.Pool(e.Disk.GetPool()).GetId() == id })
		if h.Ready() && id != "" && !elsewhere && !asked && len(hosts) < askedHosts {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// diskPlan is how a manifest's disks are taken in.
type diskPlan struct {
	// spec is the manifest's, with the sizes and the pools that the volumes really have. So the VM can boot, move or be deleted by its
	// stored spec at any time, whatever becomes of the changes.
	spec     *droverv1.VirtualMachineSpec
	changes  []*droverv1.OperationAction
	warnings []string
}

// planDisks turns each new size and pool in a manifest into a pending change, or refuses the manifest.
func planDisks(d *txn.Draft, given *droverv1.VirtualMachine, found Volumes) (*diskPlan, error) {
	plan, stored := &diskPlan{spec: proto.CloneOf(given.GetSpec())}, d.State().VM(given.GetMetadata().GetName())
	refuse := func(why string) error {
		return txn.Invalid(object.Describe(given), "", validate.Violations{{Field: "spec.disks", Message: why}})
	}
	if stored.GetStatus().GetStorage().GetCloningFrom() != "" || workOf(stored) != nil && actionOf(stored).GetRestoreBackup() != nil {
		return nil, apierror.New(apierror.WrongPhase, "cannot change %s: %s", object.Describe(given), Busy(stored).GetMessage())
	}
	files := stateFilesOf(given.GetSpec())
	files.keepTPM(stored, given.GetSpec())
	for _, edit := range DiskEdits(d.State(), given) {
		volume := found[edit.Key()]
		var err error
		switch file := object.StateFileIn(given.GetSpec(), edit.Disk); {
		case edit.Given && volume.LooksQCOW2:
			plan.warnings = append(plan.warnings, object.MisreadWarning(object.VolumeName(edit.Disk)))
		case edit.Given:
		case edit.From == "":
			err = plan.resize(d, stored, edit.Disk, diskNamed(plan.spec, object.VolumeName(edit.Disk)), volume)
		case volume.Pool != nil && !plan.isMoving(stored, edit):
			err = plan.acceptMoved(d, stored, edit, volume)
		case file != "":
			files[file] = &droverv1.Volume{Pool: edit.From, Volume: edit.Disk.GetVolume()}
			plan.moveStateFile(stored, edit, file)
		default:
			err = plan.move(d, stored, edit)
		}
		if err != nil {
			return nil, refuse(apierror.Message(err))
		}
	}
	files.keepIn(plan.spec)
	if why := checkSnapshotsKept(stored, plan.spec); why != "" {
		return nil, refuse(why)
	}
	return plan, checkLUNs(d, given.GetMetadata().GetName(), plan.spec.GetDisks()...)
}

// add checks a change as far as that can be done before its turn comes.
func (p *diskPlan) add(d *txn.Draft, stored *droverv1.VirtualMachine, action *droverv1.OperationAction) error {
	what := DescribeAction(action, "it")
	if err := txn.CheckLevel(d.State(), version.Operations, what, stored.GetStatus().GetHost()); err != nil {
		return err
	}
	if err := checkWork(d, stored, action, new(droverv1.DiskWork)); err != nil {
		return fmt.Errorf("cannot %s: %s", what, apierror.Message(err))
	}
	p.changes = append(p.changes, action)
	return nil
}

// resize plans to give a disk of the stored VM the size that the manifest wants. planned is its entry in the plan's spec.
func (p *diskPlan) resize(d *txn.Draft, stored *droverv1.VirtualMachine, wanted, planned *droverv1.Disk, volume Volume) error {
	name := object.VolumeName(planned)
	old := cmp.Or(diskNamed(stored.GetSpec(), name), diskNamed(object.RunningSpec(stored), name))
	has := cmp.Or(volume.Size, sizeOf(old))
	switch {
	case volume.Pool != nil && sizeOf(wanted).WholeMiB() == volume.Size.WholeMiB(): // someone has resized it
		return nil
	case sizeOf(wanted) < has:
		return fmt.Errorf("the volume %s has %s, and a disk cannot shrink to %s", name, has, wanted.GetSize())
	case old == nil:
		return fmt.Errorf("the volume %s has been made; give it back to the VM first, and then grow it", name)
	}
	planned.Size = old.GetSize()
	grow := &droverv1.GrowDiskAction{Disk: name, Size: wanted.GetSize()}
	return p.add(d, stored, &droverv1.OperationAction{Kind: &droverv1.OperationAction_GrowDisk{GrowDisk: grow}})
}

func (e DiskEdit) former() string { return e.From + "/" + e.Disk.GetVolume() }

func (e DiskEdit) moveAction() *droverv1.OperationAction {
	move := &droverv1.MoveDiskAction{Disk: e.former(), Pool: e.Disk.GetPool(), Format: cmp.Or(e.Disk.GetFormat(), diskimage.Raw)}
	return &droverv1.OperationAction{Kind: &droverv1.OperationAction_MoveDisk{MoveDisk: move}}
}

// isMoving reports whether the volume that hosts have found is the unfinished copy of this very move.
func (*diskPlan) isMoving(stored *droverv1.VirtualMachine, edit DiskEdit) bool {
	move := actionOf(stored).GetMoveDisk()
	return workOf(stored) != nil && move.GetDisk() == edit.former() && move.GetPool() == edit.Disk.GetPool()
}

func (p *diskPlan) move(d *txn.Draft, stored *droverv1.VirtualMachine, edit DiskEdit) error {
	if err := checkUnchanged(stored, edit); err != nil {
		return err
	}
	old, planned := diskNamed(object.RunningSpec(stored), edit.former()), diskNamed(p.spec, object.VolumeName(edit.Disk))
	if old == nil {
		return fmt.Errorf("the volume %s is in the pool %s, and would be blank in %s; give it back to the VM first, and then move it",
			edit.Disk.GetVolume(), edit.From, edit.Disk.GetPool())
	}
	planned.Pool, planned.Format = old.GetPool(), old.GetFormat()
	if sizeOf(edit.Disk) != 0 && sizeOf(edit.Disk) != sizeOf(old) {
		if err := p.resize(d, stored, edit.Disk, planned, Volume{}); err != nil {
			return err
		}
	}
	if p.isMoving(stored, edit) {
		return nil
	}
	return p.add(d, stored, edit.moveAction())
}

// moveStateFile plans to move a state file, which follows the first disk unless the spec names it.
func (p *diskPlan) moveStateFile(stored *droverv1.VirtualMachine, edit DiskEdit, file object.StateFile) {
	p.changes = append(p.changes, edit.moveAction())
	if stored.GetStatus().GetHost() != "" {
		p.warnings = append(p.warnings, fmt.Sprintf("its %s will stay in the pool %s until it is next stopped", file.Noun(), edit.From))
	}
}

func checkUnchanged(stored *droverv1.VirtualMachine, edit DiskEdit) error {
	changed := func(c *droverv1.DriveChange) bool { return c.GetVolume() == edit.former() }
	if slices.ContainsFunc(stored.GetStatus().GetDriveChanges(), changed) {
		return fmt.Errorf("not all of the data of %s is in that volume, as its drive has been changed; merge that back first", edit.former())
	}
	return nil
}

// acceptMoved records that someone has copied a stopped VM's volume to another pool. A copy of a running guest's would be stale.
func (p *diskPlan) acceptMoved(d *txn.Draft, stored *droverv1.VirtualMachine, edit DiskEdit, volume Volume) error {
	disk, name := edit.Disk, object.VolumeName(edit.Disk)
	resized := sizeOf(disk) != 0 && sizeOf(disk) != sizeOf(diskNamed(stored.GetSpec(), edit.former()))
	switch err := checkUnchanged(stored, edit); {
	case err != nil:
		return err
	case stored.GetStatus().GetHost() != "" || workOf(stored) != nil || resized && volume.Size != sizeOf(disk):
		return fmt.Errorf("the pool %s has a volume %s already, which Drover will not overwrite; delete it if it is stale",
			disk.GetPool(), disk.GetVolume())
	}
	status := txn.Edit(d, stored).GetStatus()
	if poolNamed(status.GetPools(), disk.GetPool()) == nil {
		status.Pools = append(status.Pools, &droverv1.Pool{Name: disk.GetPool(), Id: volume.Pool.GetId(), Local: volume.Pool.GetLocal()})
	}
	status.Volumes = append(status.Volumes, name)
	p.warnings = append(p.warnings, fmt.Sprintf("the volume %s exists, so it is used as it is and %s is not moved", name, edit.former()))
	return nil
}

// imageWarnings names the disks whose new image will not be used.
func imageWarnings(vm *droverv1.VirtualMachine, before *droverv1.VirtualMachineSpec) (warnings []string) {
	for _, disk := range vm.GetSpec().GetDisks() {
		name := object.VolumeName(disk)
		if disk.GetImage() != "" && disk.GetImage() != sameVolume(before, disk).GetImage() && slices.Contains(vm.GetStatus().GetVolumes(), name) {
			warnings = append(warnings,
				fmt.Sprintf("the volume %s has been made, so it keeps its data and is not made again from the image %s", name, disk.GetImage()))
		}
	}
	return warnings
}
