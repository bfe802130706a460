package daemon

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
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// volumes returns the VM's volumes that are copied, or else those that are shared.
func (e *end) volumes(copied bool) []*droverv1.Disk {
	return slices.DeleteFunc(slices.Clone(object.Written(e.given.GetVm().GetSpec())), func(disk *droverv1.Disk) bool {
		return slices.Contains(e.given.GetCopiedPools(), disk.GetPool()) != copied
	})
}

// targetOf returns "" for the UEFI variables, which travel with the guest's memory.
func (e *end) targetOf(disk *droverv1.Disk) string {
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
	return e.eachPool(e.volumes(false), func(pool storage.Pool, _ *droverv1.Disk) error { return use(pool, ctx, proof) })
}

// measure describes the volumes that are to be copied.
func (s *source) measure(ctx context.Context) (volumes []*nodev1.CopiedVolume, err error) {
	for _, disk := range s.volumes(true) {
		path, err := s.file(disk)
		if err != nil {
			return nil, err
		}
		volume := &nodev1.CopiedVolume{Pool: disk.GetPool(), Volume: disk.GetVolume()}
		if volume.Size, volume.Space, err = storage.Measure(path); err != nil {
			return nil, err
		}
		var chained error
		if disk.GetFormat() == diskimage.QCOW2 {
			dir, _ := s.directory(disk.GetPool()) // file has found it
			chained = dir.CheckAlone(path)
		}
		if target := s.targetOf(disk); s.given.GetCold() && chained != nil {
			return nil, fmt.Errorf("volume %s can move only while the VM runs: %w", disk.GetVolume(), chained)
		} else if !s.given.GetCold() && target != "" {
			if volume.Size, err = s.hypervisor.DiskSize(ctx, s.uid, target); err != nil {
				return nil, err
			}
		}
		if chained != nil {
			volume.Space = volume.GetSize() // the copy takes in what its backing files have
		}
		volumes = append(volumes, volume)
	}
	return volumes, nil
}

func (e *end) eachIncoming(visit func(int, *droverv1.Disk, storage.Incoming) error) error {
	id, err := e.id()
	if err != nil {
		return err
	}
	for i, disk := range e.volumes(true) {
		dir, err := e.directory(disk.GetPool())
		if err != nil {
			return err
		}
		incoming, err := dir.Incoming(id, disk.GetVolume())
		if err == nil {
			err = visit(i, disk, incoming)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkRoom makes sure that the copies can be made.
func (t *target) checkRoom() error {
	if !slices.EqualFunc(t.copies, t.volumes(true), func(c *nodev1.CopiedVolume, disk *droverv1.Disk) bool {
		return c.GetPool() == disk.GetPool() && c.GetVolume() == disk.GetVolume()
	}) {
		return errors.New("the source offers other volumes than the VM has")
	}
	needed := map[string]quantity.Bytes{}
	return t.eachIncoming(func(i int, disk *droverv1.Disk, incoming storage.Incoming) error {
		if _, err := os.Lstat(incoming.Path()); err == nil {
			return fmt.Errorf("its pool %s already has a volume %s, which Drover will not overwrite; remove it if it is stale", disk.GetPool(), disk.GetVolume())
		}
		dir, _ := t.directory(disk.GetPool()) // eachIncoming has found it
		free, err := dir.Free()
		if needed[dir.Name] += quantity.Bytes(t.copies[i].GetSpace()); err == nil && needed[dir.Name] > free {
			err = fmt.Errorf("its pool %s has %d MiB free, and the VM's disks take %d MiB", dir.Name, free/quantity.MiB, needed[dir.Name].WholeMiB())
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

func (t *target) keepCopies() {
	if err := t.eachIncoming(func(_ int, _ *droverv1.Disk, incoming storage.Incoming) error { return incoming.Keep() }); err != nil {
		t.logger.Warn("cannot remove the second name of a copied volume", "error", err)
	}
}

func (t *target) discardCopies() error {
	return t.eachIncoming(func(_ int, _ *droverv1.Disk, incoming storage.Incoming) error { return incoming.Discard() })
}

// removeOriginals deletes the volumes that were copied, once the guest is known to run on the copies.
func (s *source) removeOriginals(ctx context.Context) handover.Event {
	originals := s.volumes(true)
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
	// What is left is only a warning.
	kept, err := s.removeVolumes(ctx, originals)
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
			progress.Disk.Remaining, progress.Disk.Sent = progress.Disk.Remaining-uint64(size), progress.Disk.Sent+uint64(sent)
			if limit > 0 {
				pause(ctx, time.Duration(float64(progress.Disk.Sent)/limit*float64(time.Second))-time.Since(s.began))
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
	dir, err := s.directory(s.copies[i].GetPool())
	if err != nil {
		return err
	}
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
	if err = out.Send(&nodev1.WriteVolumeRequest{Id: s.given.GetId(), Volume: uint32(i)}); err == nil {
		open := func() (*os.File, error) { return dir.Open(s.copies[i].GetVolume()) }
		err = storage.ReadParts(open, func(offset uint64, size int, data []byte) error {
			if advanced(size, len(data)); data == nil {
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

func (p *peerServer) WriteVolume(in nodev1.PeerService_WriteVolumeServer) error {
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
		return refusal(errors.Join(errors.New("it does not expect that volume"), err))
	}
	for err == nil {
		var part *nodev1.WriteVolumeRequest
		if part, err = in.Recv(); err == nil {
			_, err = file.WriteAt(part.GetData(), int64(part.GetOffset()))
		}
	}
	if errors.Is(err, io.EOF) {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return refusal(fmt.Errorf("the target cannot store the copy: %w", err))
	}
	return in.SendAndClose(new(nodev1.WriteVolumeResponse))
}
