package migration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/converge"
	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// copiedVolumes returns the VM's volumes that this migration copies.
func (e *end) copiedVolumes() []*droverv1.Disk {
	return slices.DeleteFunc(e.writtenVolumes(), func(disk *droverv1.Disk) bool { return !e.isCopied(disk) })
}

// sharedVolumes returns the VM's volumes that both hosts are expected to see.
func (e *end) sharedVolumes() []*droverv1.Disk {
	return slices.DeleteFunc(e.writtenVolumes(), e.isCopied)
}

func (e *end) writtenVolumes() []*droverv1.Disk {
	return slices.Clone(object.Written(e.given.GetVm().GetSpec()))
}

func (e *end) isCopied(disk *droverv1.Disk) bool {
	return slices.Contains(e.given.GetCopiedPools(), disk.GetPool())
}

// driveOf returns the target name of a disk, such as vda. It returns "" for the UEFI variables, which travel with the guest's memory.
func (e *end) driveOf(disk *droverv1.Disk) string {
	for _, drive := range domain.Drives(e.given.GetVm()) {
		if drive.Disk == disk {
			return drive.Target
		}
	}
	return ""
}

func (e *end) id() (uuid.UUID, error) { return uuid.Parse(e.given.GetId()) }

// withProof calls use for each shared pool. The proof is named after the migration, so an agent that
// has restarted can still remove it.
func (e *end) withProof(ctx context.Context, use func(storage.Pool, context.Context, uuid.UUID) error) error {
	proof, err := e.id()
	if err != nil {
		return err
	}
	return e.store.EachPool(e.sharedVolumes(), func(pool storage.Pool, _ *droverv1.Disk) error { return use(pool, ctx, proof) })
}

// measure describes the volumes that are to be copied.
func (s *source) measure(ctx context.Context) (volumes []*nodev1.CopiedVolume, err error) {
	for _, disk := range s.copiedVolumes() {
		path, err := s.store.Path(disk)
		if err != nil {
			return nil, err
		}
		volume := &nodev1.CopiedVolume{Pool: disk.GetPool(), Volume: disk.GetVolume()}
		volume.Size, volume.Space, err = storage.Measure(path)
		if err != nil {
			return nil, err
		}
		var chained error
		if disk.GetFormat() == diskimage.QCOW2 {
			chained = s.store.CheckSelfContained(disk)
		}
		if target := s.driveOf(disk); s.given.GetCold() && chained != nil {
			return nil, fmt.Errorf("volume %s can move only while the VM runs: %w", disk.GetVolume(), chained)
		} else if !s.given.GetCold() && target != "" {
			volume.Size, err = s.hypervisor.DiskSize(ctx, s.uid, target)
			if err != nil {
				return nil, err
			}
		}
		if chained != nil {
			volume.Space = volume.GetSize() // the copy will also hold the data of the backing files
		}
		volumes = append(volumes, volume)
	}
	return volumes, nil
}

// eachIncoming calls visit with the index, the disk and the copy of each copied volume.
func (e *end) eachIncoming(visit func(int, *droverv1.Disk, storage.Incoming) error) error {
	id, err := e.id()
	if err != nil {
		return err
	}
	for i, disk := range e.copiedVolumes() {
		incoming, err := e.store.Incoming(id, disk)
		if err == nil {
			err = visit(i, disk, incoming)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkRoom returns an error unless the copies can be created: their names must be free, and their pools must have room.
func (t *target) checkRoom() error {
	if !slices.EqualFunc(t.copies, t.copiedVolumes(), func(c *nodev1.CopiedVolume, disk *droverv1.Disk) bool {
		return c.GetPool() == disk.GetPool() && c.GetVolume() == disk.GetVolume()
	}) {
		return errors.New("the source offers other volumes than the VM has")
	}
	needed := map[string]quantity.Bytes{}
	return t.eachIncoming(func(i int, disk *droverv1.Disk, incoming storage.Incoming) error {
		if incoming.Exists() {
			return fmt.Errorf("its pool %s already has a volume %s, which Drover will not overwrite; remove it if it is stale",
				disk.GetPool(), disk.GetVolume())
		}
		pool := disk.GetPool()
		needed[pool] += quantity.Bytes(t.copies[i].GetSpace())
		free, err := incoming.FreeSpace()
		if err == nil && needed[pool] > free {
			err = fmt.Errorf("its pool %s has %d MiB free, and the VM's disks take %d MiB", pool, free/quantity.MiB, needed[pool].WholeMiB())
		}
		return err
	})
}

func (t *target) makeCopies(ctx context.Context) error {
	return t.eachIncoming(func(i int, disk *droverv1.Disk, incoming storage.Incoming) error {
		if t.given.GetCold() {
			return incoming.Make(ctx, diskimage.Raw, t.copies[i].GetSize())
		}
		return incoming.Make(ctx, disk.GetFormat(), t.copies[i].GetSize())
	})
}

// spaceTimeout is how long an arrival waits for the host's free space to be measured.
const spaceTimeout = 3 * time.Second

// keepCopies makes the copies ordinary volumes. The leader drops the migration's reservation when it hears of the arrival, so
// the host's free space has to account for them by then.
func (t *target) keepCopies(ctx context.Context) {
	if len(t.copiedVolumes()) == 0 {
		return
	}
	if err := t.eachIncoming(func(_ int, _ *droverv1.Disk, incoming storage.Incoming) error { return incoming.Keep() }); err != nil {
		t.logger.Warn("cannot remove the second name of a copied volume", "error", err)
	}
	ctx, cancel := context.WithTimeout(ctx, spaceTimeout)
	defer cancel()
	if err := t.host.AwaitExactSpace(ctx); err != nil {
		t.logger.Warn("cannot measure the pools in time, so the leader may briefly count on too much space", "error", err)
	}
}

func (t *target) discardCopies() error {
	return t.eachIncoming(func(_ int, _ *droverv1.Disk, incoming storage.Incoming) error { return incoming.Discard() })
}

// removeOriginals deletes the volumes that were copied, once the guest is known to run on the copies.
func (s *source) removeOriginals(ctx context.Context) handover.Event {
	originals := s.copiedVolumes()
	if len(originals) > 0 && !s.arrived() {
		kept := handover.Event{Outcome: handover.Done, Problem: "its disks are kept here, as the guest is not known to have run on their copies"}
		if s.peerAddress() == "" || s.writtenOff() {
			return kept
		}
		switch status, err := s.inquire(ctx, true); {
		case err != nil:
			return outcome(err)
		case !handover.Over(status.GetStage()):
			return handover.Event{Outcome: handover.Failed}
		case status.GetStage() != handover.Arrived || status.GetError() != "":
			return kept
		}
	}
	// The guest has moved, so a volume that cannot be removed is only a warning.
	kept, err := s.host.RemoveVolumes(ctx, originals)
	if err != nil {
		kept = append(kept, err.Error())
	}
	return handover.Event{Outcome: handover.Done, Problem: strings.Join(kept, "; ")}
}

// sendVolumes is Perform for a VM that is stopped.
func (s *source) sendVolumes(ctx context.Context) error {
	var progress converge.Sample
	for _, volume := range s.copies {
		progress.Disk.Total += volume.GetSize()
	}
	s.began, progress.Disk.Remaining = time.Now(), progress.Disk.Total
	limit, sampled := float64(s.sendOptions().BandwidthMiB<<20), s.began
	for i := range s.copies {
		if err := s.sendVolume(ctx, i, func(size, sent int) {
			progress.Disk.Remaining -= uint64(size)
			progress.Disk.Sent += uint64(sent)
			if limit > 0 {
				wait.Sleep(ctx, time.Duration(float64(progress.Disk.Sent)/limit*float64(time.Second))-time.Since(s.began))
			}
			if time.Since(sampled) >= sampleInterval || progress.Disk.Remaining == 0 {
				s.observe(progress, 0)
				sampled = time.Now()
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) sendVolume(ctx context.Context, i int, advanced func(size, sent int)) error {
	peer, err := s.peer()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out, err := peer.WriteVolume(ctx)
	if err != nil {
		return err
	}
	err = out.Send(&nodev1.WriteVolumeRequest{Id: s.given.GetId(), Volume: uint32(i)})
	if err == nil {
		open := func() (*os.File, error) { return s.store.OpenVolume(s.copies[i]) }
		err = storage.ReadParts(open, func(offset uint64, size int, data []byte) error {
			advanced(size, len(data))
			if data == nil {
				return ctx.Err()
			}
			return out.Send(&nodev1.WriteVolumeRequest{Offset: offset, Data: data})
		})
	}
	if err == nil || errors.Is(err, io.EOF) { // the answer says why the target stopped reading
		_, err = out.CloseAndRecv()
	}
	return err
}

// WriteVolume receives one volume of a VM that is stopped.
func (p *Peer) WriteVolume(in nodev1.PeerService_WriteVolumeServer) error {
	first, err := in.Recv()
	if err != nil {
		return err
	}
	e, err := p.find(in.Context(), first.GetId())
	if err != nil {
		return err
	}
	var file *os.File
	if err := e.eachIncoming(func(i int, _ *droverv1.Disk, incoming storage.Incoming) (err error) {
		if i == int(first.GetVolume()) && e.given.GetCold() {
			file, err = incoming.Open()
		}
		return err
	}); err != nil || file == nil {
		return apierror.New(apierror.WrongPhase, "%v", errors.Join(errors.New("it does not expect that volume"), err))
	}
	for err == nil {
		var part *nodev1.WriteVolumeRequest
		part, err = in.Recv()
		if err == nil {
			_, err = file.WriteAt(part.GetData(), int64(part.GetOffset()))
		}
	}
	if errors.Is(err, io.EOF) {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return apierror.New(apierror.WrongPhase, "the target cannot store the copy: %v", err)
	}
	return in.SendAndClose(new(nodev1.WriteVolumeResponse))
}
