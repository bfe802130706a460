package diskwork

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// unplugTimeout is how long a guest has to let go of a disk. One that is still booting does not notice the request.
const unplugTimeout = 30 * time.Second

// wantedSize returns the size that a disk's entry gives it, or 0.
func wantedSize(disk *droverv1.Disk) uint64 {
	return uint64(object.BytesOf(disk.GetSize()).WholeMiB()) * uint64(quantity.MiB)
}

func (w *Work) grow(ctx context.Context) error {
	disk, wanted := w.order.GetDisks()[0], wantedSize(w.order.GetResults()[0])
	size, err := w.sizeOf(ctx, disk)
	switch {
	case err != nil || size == wanted:
		return err
	case size > wanted:
		return fmt.Errorf("the volume %s has %s already, and a disk cannot shrink", storage.Name(disk), quantity.Bytes(size))
	case w.live != nil:
		return w.drives.Resize(w.alive, w.uid, w.driveOf(disk), wanted)
	}
	pool, err := w.store.Pool(disk.GetPool())
	if err != nil {
		return err
	}
	return pool.Grow(w.alive, disk.GetVolume(), disk.GetFormat(), wanted)
}

func (w *Work) settleGrowth(ctx context.Context) (bool, error) {
	disk := w.order.GetDisks()[0]
	if err := w.store.CheckPools(ctx, w.order.GetDisks()); err != nil {
		return false, nil //nolint:nilerr // the attempt reports it, and a disk that has grown unrecorded does no harm
	}
	size, err := w.sizeOf(ctx, disk)
	if errors.Is(err, hypervisor.ErrUnavailable) || errors.Is(err, hypervisor.ErrNoDomain) {
		return false, err
	}
	return err == nil && size == wantedSize(w.order.GetResults()[0]), nil
}

func (w *Work) attach(ctx context.Context) error {
	disk, made := w.order.GetResults()[0], false
	alone := proto.CloneOf(w.vm)
	alone.Spec.Disks = []*droverv1.Disk{disk}
	w.meter.begin("making " + storage.Name(disk))
	if err := w.store.ProvideDisks(ctx, alone, func(string) { made = true }); err != nil {
		return err
	}
	err := w.plug(ctx, alone, made)
	if made && err != nil && !errors.Is(err, hypervisor.ErrUnavailable) { // no guest has had it
		_, errRemove := w.config.Host.RemoveVolumes(w.alive, alone.GetSpec().GetDisks())
		return errors.Join(err, errRemove)
	}
	return err
}

// plug gives the guest, if it runs, the only disk of an assignment.
func (w *Work) plug(ctx context.Context, alone *nodev1.Assignment, made bool) error {
	disk := alone.GetSpec().GetDisks()[0]
	drive := domain.Drive{Target: w.driveOf(disk), Disk: disk}
	source, err := w.store.DriveSource(ctx, alone, drive, w.store.Grant)
	if err := cmp.Or(err, w.store.RefuseBackingFiles(alone)); err != nil {
		return err
	}
	if !made {
		if err := w.store.CheckClosed(ctx, disk); err != nil {
			return err
		}
		if disk.GetImage() != "" {
			w.note("the volume %s was there already, and is not made from the image %s", storage.Name(disk), disk.GetImage())
		}
		if len(w.store.Misread(alone.GetSpec().GetDisks())) > 0 {
			w.note("%s", object.MisreadWarning(storage.Name(disk)))
		}
	}
	if w.live == nil {
		return w.commit()
	}
	device, err := domain.NewDisk(drive, source)
	if err == nil {
		err = w.drives.Plug(w.alive, w.uid, device)
	}
	return domain.ExplainPlugError(err)
}

func (w *Work) settleAttachment(context.Context) (bool, error) {
	if err := w.awaitLibvirt(); err != nil {
		return false, err
	}
	disk := w.order.GetResults()[0]
	return w.record.GetCommitted() || w.writesTo(disk, disk), nil
}

// awaitLibvirt looks at the domain once libvirt has ended any call that a dead agent has made.
func (w *Work) awaitLibvirt() error {
	if w.live == nil || w.record.GetTries() == 0 || len(w.live.Drives) == 0 || w.drives == nil {
		return nil
	}
	if _, err := w.drives.BlockJob(w.alive, w.uid, w.live.Drives[0].Target); errors.Is(err, hypervisor.ErrUnavailable) {
		return err
	}
	return w.look()
}

func (w *Work) detach(ctx context.Context) error {
	disk := w.order.GetDisks()[0]
	source, _ := w.written(disk)
	device, err := domain.DriveWith(w.live.xml, w.driveOf(disk), source)
	if err != nil {
		return err
	}
	w.meter.begin("waiting for the guest to let go of " + w.driveOf(disk))
	deadline := time.Now().Add(unplugTimeout)
	if err := w.drives.Unplug(w.alive, w.uid, device); err != nil {
		return err
	}
	return poll(ctx, func() (bool, error) {
		if time.Now().After(deadline) {
			return false, fmt.Errorf("the guest has not let go of %s in %s, and may still do so; detach it again, or stop the VM first",
				w.driveOf(disk), unplugTimeout)
		}
		return w.settleDetachment(ctx)
	})
}

func (w *Work) settleDetachment(context.Context) (bool, error) {
	err := w.awaitLibvirt()
	_, attached := w.written(w.order.GetDisks()[0])
	return !attached, err
}

func (w *Work) changeDisc(ctx context.Context) error {
	after := proto.CloneOf(w.vm)
	after.Spec, after.DriveNames = w.order.GetSpec(), w.order.GetDriveNames()
	drive := domain.Drives(after)[len(after.GetSpec().GetDisks())+int(w.vm.GetOperation().GetAction().GetChangeDisc().GetDrive())]
	w.meter.begin("finding the disc")
	source, err := w.store.DriveSource(ctx, after, drive, w.store.Grant)
	if err != nil {
		return err
	}
	device, err := domain.DriveWith(w.live.xml, drive.Target, source)
	if err == nil {
		err = w.drives.ChangeDisc(w.alive, w.uid, device)
	}
	if err != nil {
		return err
	}
	return w.commit()
}

// settleDisc has nothing to undo. Changing a disc again does no harm, and a VM without a guest needs only its spec changed.
func (w *Work) settleDisc(context.Context) (bool, error) {
	return w.record.GetCommitted() || w.live == nil, nil
}
