package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/storage"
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

// driveOf returns the target name of a disk, such as vda. It returns "" for a state file, which travels with the guest's memory.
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
		path, errPath := s.store.Path(disk)
		layers, err := s.store.Layers(disk)
		if err := cmp.Or(errPath, err); err != nil {
			return nil, err
		}
		volume := &nodev1.CopiedVolume{Pool: disk.GetPool(), Volume: disk.GetVolume()}
		volume.Size, _, err = storage.Measure(path)
		if err == nil {
			volume.Space, err = layers.Space()
		}
		if err == nil && layers.Layered() {
			err = s.describeLayers(layers, volume)
		}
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
		if len(t.copies[i].GetFiles()) > 0 {
			return t.makeLayers(ctx, disk, t.copies[i], incoming)
		} else if t.given.GetCold() {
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
