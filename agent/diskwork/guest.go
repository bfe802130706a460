package diskwork

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// A job is first asked about after firstPoll, and then ever less often.
const firstPoll, lastPoll = 5 * time.Millisecond, 50 * time.Millisecond

// liveDomain is a guest as libvirt had it at one moment.
type liveDomain struct {
	xml string
	domain.Devices
}

// look reads the guest's domain again.
func (w *Work) look() error {
	xml, err := w.config.Hypervisor.XML(w.alive, w.uid)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		w.live = nil
		return nil
	} else if err != nil {
		return err
	}
	devices, err := domain.ReadDevices(xml)
	w.live = &liveDomain{xml, devices}
	return err
}

// driveOf returns the target name of the drive that has a volume, before the work or after it. A state file has none.
func (w *Work) driveOf(disk *droverv1.Disk) string {
	after := &nodev1.Assignment{Spec: w.order.GetSpec(), Adoption: w.vm.GetAdoption(), DriveNames: w.order.GetDriveNames()}
	for _, drive := range slices.Concat(domain.Drives(w.vm), domain.Drives(after)) {
		if drive.Disk != nil && storage.Name(drive.Disk) == storage.Name(disk) {
			return drive.Target
		}
	}
	return ""
}

func (w *Work) isStateFile(disk *droverv1.Disk) bool { return w.driveOf(disk) == "" }

// written returns the source that the guest writes a disk to, and reports false if there is no such guest or drive.
func (w *Work) written(disk *droverv1.Disk) (domain.Source, bool) {
	if w.live == nil || len(w.live.LayersAt(w.driveOf(disk))) == 0 {
		return domain.Source{}, false
	}
	return w.live.LayersAt(w.driveOf(disk))[0].Source, true
}

// writesTo reports whether the guest's drive for one disk is the volume of another, or of the same.
func (w *Work) writesTo(disk, volume *droverv1.Disk) bool {
	source, ok := w.written(disk)
	return ok && w.store.IsVolume(source, volume)
}

// traits returns the zero value for a pool that the host does not have.
func (w *Work) traits(pool string) storage.Traits {
	if found, err := w.store.Pool(pool); err == nil {
		return found.Traits()
	}
	return storage.Traits{}
}

// reaches reports whether this host can use the very storage that the work copies into. A host that has taken the work over may not.
func (w *Work) reaches(pool string) bool {
	health, err := w.store.Probe(w.alive, pool)
	return err == nil && (pool != w.plan.GetPool() || health.GetId() == w.plan.GetPoolId())
}

// checkDisks returns an error unless the work has its disks to itself and its guest. It makes those that a stopped VM has yet to
// boot with, as a boot would.
func (w *Work) checkDisks(ctx context.Context) error {
	disks := w.order.GetDisks()
	if err := w.store.CheckPools(ctx, slices.Concat(disks, w.order.GetResults())); err != nil {
		return err
	}
	for _, disk := range disks {
		if layers, _ := w.store.Layers(disk); layers != nil { // the task reports an index that cannot be read
			if _, err := layers.Follow(""); err != nil {
				return err
			}
		}
	}
	if w.live == nil {
		return w.checkStopped(ctx)
	} else if w.drives == nil {
		return errors.New("this hypervisor cannot work on the drives of a running guest")
	}
	for _, disk := range disks {
		switch target := w.driveOf(disk); {
		case target == "":
		case !w.writesTo(disk, disk):
			return fmt.Errorf("its drive %s does not write to the volume %s; undo what was done through libvirt", target, storage.Name(disk))
		case w.live.DriveAt(target).Job:
			return fmt.Errorf("libvirt is copying or committing its drive %s; see virsh blockjob", target)
		}
	}
	return nil
}

func (w *Work) checkStopped(ctx context.Context) error {
	own := proto.CloneOf(w.vm)
	own.Spec.Disks = slices.DeleteFunc(slices.Clone(w.order.GetDisks()), w.isStateFile)
	if err := w.store.ProvideDisks(ctx, own, func(string) {}); err != nil {
		return err
	}
	for _, disk := range own.GetSpec().GetDisks() {
		if _, err := w.store.Locate(ctx, disk); err != nil {
			return err
		}
		if err := w.store.CheckClosed(ctx, disk); err != nil {
			return err
		}
	}
	return w.store.RefuseBackingFiles(own)
}

// pause stops the guest's CPUs until resume. A guest that is paused already stays so afterwards.
func (w *Work) pause() error {
	state, err := w.config.Hypervisor.State(w.alive, w.uid)
	if err != nil || state.Paused {
		return err
	}
	w.meter.notePause(true)
	if err := w.remember(func(r *storev1.WorkRecord) { r.Paused = true }); err != nil {
		return err
	}
	return w.config.Hypervisor.Pause(w.alive, w.uid)
}

// resume ends a pause of the work's own, even one from before the agent restarted.
func (w *Work) resume() error {
	if !w.record.GetPaused() {
		return nil
	}
	if err := w.config.Hypervisor.Resume(w.alive, w.uid); err != nil && !errors.Is(err, hypervisor.ErrNoDomain) {
		return err
	}
	w.meter.notePause(false)
	return w.remember(func(r *storev1.WorkRecord) { r.Paused = false })
}

// pivot switches a drive over to what its job has written, and calls record before the guest can write to that. After an error the
// guest stays paused until settle has found out which of the two the drive has.
func (w *Work) pivot(target string, record func() error) error {
	if err := w.pause(); err != nil {
		return err
	}
	w.reach("pivot")
	if err := w.drives.Pivot(w.alive, w.uid, target); err != nil {
		return err
	}
	if err := w.look(); err != nil {
		return err
	}
	w.reach("pivoted")
	if err := record(); err != nil {
		return err
	}
	return w.resume()
}

// poll calls check until it reports true or fails, or ctx ends.
func poll(ctx context.Context, check func() (bool, error)) error {
	for pause := firstPoll; ; pause = min(2*pause, lastPoll) {
		if over, err := check(); over || err != nil {
			return err
		}
		if !wait.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// awaitJob waits until a drive's job has ended, or has caught up with the guest. It reports which.
func (w *Work) awaitJob(ctx context.Context, target, step string) (ready bool, err error) {
	count := w.meter.counter(step)
	err = poll(ctx, func() (bool, error) {
		job, err := w.drives.BlockJob(w.alive, w.uid, target)
		count(job.Done, job.Total)
		if err != nil || job.Running && job.Done < job.Total {
			return false, err
		}
		if err := w.look(); err != nil || w.live == nil {
			return false, cmp.Or(err, errGuestGone)
		}
		ready = w.live.DriveAt(target).Ready
		return ready || !job.Running, nil
	})
	return ready, err
}

// jobFailed explains a job that has ended before its time. libvirt does not pass on QEMU's reason.
func (w *Work) jobFailed(target, pool string) error {
	return cmp.Or(w.store.CheckRoom(pool, 0), fmt.Errorf("the job on its drive %s has failed, or was aborted through libvirt; "+
		"check that pool %s has room and can be written to", target, pool))
}

// abortJobs ends any copy or merge that an attempt of this host's has left on the work's drives. Then it looks at the domain
// again. libvirt answers only after any earlier call has ended, so nothing that a dead agent asked for can happen later.
func (w *Work) abortJobs() error {
	if w.live == nil || w.record.GetTries() == 0 || w.drives == nil {
		return nil
	}
	for _, disk := range w.order.GetDisks() {
		if _, has := w.written(disk); !has {
			continue
		}
		job, err := w.drives.BlockJob(w.alive, w.uid, w.driveOf(disk))
		if err == nil && job.Running && w.record.GetHasJob() {
			err = w.drives.AbortJob(w.alive, w.uid, w.driveOf(disk))
		}
		if err != nil {
			return err
		}
	}
	if w.record.GetHasJob() {
		if err := w.checkPivotRecorded(); err != nil {
			return err
		}
	}
	if err := w.remember(func(r *storev1.WorkRecord) { r.HasJob = false }); err != nil {
		return err
	}
	return w.look()
}

// expectJob records that the next job on the work's drives is its own, and not a backup tool's.
func (w *Work) expectJob() error { return w.remember(func(r *storev1.WorkRecord) { r.HasJob = true }) }

// remark puts the VM's new drives into its domain's mark, from which a restored cluster learns them.
func (w *Work) remark() error {
	if w.live == nil || proto.Equal(w.vm.GetSpec(), w.order.GetSpec()) {
		return nil
	}
	after := &nodev1.Assignment{Spec: w.order.GetSpec(), DriveNames: w.order.GetDriveNames(), Pinning: w.vm.GetPinning()}
	mark, err := domain.Remark(w.live.xml, after)
	if err != nil {
		w.note("its domain's mark is out of date: %v", err)
		return nil
	}
	return w.config.Hypervisor.Mark(w.alive, w.uid, mark)
}

// sizeOf returns the size of a disk as its guest sees it.
func (w *Work) sizeOf(ctx context.Context, disk *droverv1.Disk) (uint64, error) {
	if w.writesTo(disk, disk) {
		return w.config.Hypervisor.DiskSize(ctx, w.uid, w.driveOf(disk))
	}
	return w.store.DiskSize(ctx, disk)
}

// spaceOf returns the most that a full copy of a disk can take, or 0 if its pool cannot tell.
func (w *Work) spaceOf(ctx context.Context, disk *droverv1.Disk) quantity.Bytes {
	space, _ := w.store.Space(disk) // watchRoom makes up for a figure that is too low
	size, _ := w.sizeOf(ctx, disk)
	return quantity.Bytes(min(space, size))
}
