package migration

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"
	"os"
	"time"

	"github.com/drover-kvm/drover/agent/converge"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// sentFile names a file that the source's agent sends: by the index of its volume, and by its name if that has several.
type sentFile struct {
	volume uint32
	name   string
}

// sendFiles sends all the files of a VM that is stopped, or those of a running one that its guest does not write to.
func (s *source) sendFiles(ctx context.Context) error {
	var progress converge.Sample
	for _, volume := range s.copies {
		for _, file := range s.sentFiles(volume) {
			progress.Disk.Total += file.GetSize()
		}
	}
	progress.Disk.Remaining = progress.Disk.Total
	// The pilot of a live migration steers by QEMU's figures, so these go to one of their own.
	pilot, began := converge.NewPilot(s.given.GetSettings()), time.Now()
	limit, sampled := float64(s.sendOptions().BandwidthMiB<<20), began
	advanced := func(size, sent int) {
		progress.Disk.Remaining -= min(uint64(size), progress.Disk.Remaining)
		progress.Disk.Sent += uint64(sent)
		if limit > 0 {
			wait.Sleep(ctx, time.Duration(float64(progress.Disk.Sent)/limit*float64(time.Second))-time.Since(began))
		}
		if time.Since(sampled) >= sampleInterval || progress.Disk.Remaining == 0 {
			pilot.Observe(progress, time.Since(began))
			s.mu.Update(func() { s.sample = pilot.Progress(0) })
			sampled = time.Now()
		}
	}
	for i, volume := range s.copies {
		for _, file := range s.sentFiles(volume) {
			if err := s.sendFile(ctx, sentFile{uint32(i), file.GetName()}, advanced); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *source) sendFile(ctx context.Context, file sentFile, advanced func(size, sent int)) error {
	peer, err := s.peer()
	if err != nil {
		return err
	}
	volume := s.copies[file.volume]
	layers, err := s.store.Layers(volume)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out, err := peer.WriteVolume(ctx)
	if err != nil {
		return err
	}
	sum := sha256.New()
	err = out.Send(&nodev1.WriteVolumeRequest{Id: s.given.GetId(), Volume: file.volume, File: file.name})
	if err == nil {
		open := func() (*os.File, error) { return layers.Open(cmp.Or(file.name, volume.GetVolume())) }
		err = storage.ReadParts(open, func(offset uint64, size int, data []byte) error {
			advanced(size, len(data))
			if data == nil {
				return ctx.Err()
			}
			addPart(sum, offset, data)
			return out.Send(&nodev1.WriteVolumeRequest{Offset: offset, Data: data})
		})
	}
	if err == nil {
		err = out.Send(&nodev1.WriteVolumeRequest{Checksum: sum.Sum(nil)})
	}
	if err == nil || errors.Is(err, io.EOF) { // the answer says why the target stopped reading
		_, err = out.CloseAndRecv()
	}
	return err
}

// addPart adds a part of a file to its checksum, which leaves out the holes.
func addPart(sum hash.Hash, offset uint64, data []byte) {
	sum.Write(binary.BigEndian.AppendUint64(nil, offset))
	sum.Write(data)
}

// WriteVolume receives one file.
func (p *Peer) WriteVolume(in nodev1.PeerService_WriteVolumeServer) error {
	first, err := in.Recv()
	if err != nil {
		return err
	}
	e, err := p.find(in.Context(), first.GetId())
	if err != nil {
		return err
	}
	file, isExpected := sentFile{first.GetVolume(), first.GetFile()}, false
	if err := e.mu.Await(in.Context(), func() bool {
		isExpected = e.expected[file]
		return e.expected != nil || e.over()
	}); err != nil {
		return err
	}
	if !isExpected {
		return apierror.New(apierror.WrongPhase, "it does not expect that volume")
	}
	if err := e.eachIncoming(func(i int, disk *droverv1.Disk, incoming storage.Incoming) error {
		if i != int(file.volume) {
			return nil
		}
		copied, err := incoming.File(cmp.Or(file.name, disk.GetVolume()))
		if err != nil {
			return err
		}
		return receiveFile(in, copied)
	}); err != nil {
		return apierror.New(apierror.WrongPhase, "the target cannot store the copy: %v", err)
	}
	e.mu.Update(func() { delete(e.expected, file) })
	return in.SendAndClose(new(nodev1.WriteVolumeResponse))
}

// receiveFile fills a copy, and reads it back. A source of the first release sends no checksum to compare that with.
func receiveFile(in nodev1.PeerService_WriteVolumeServer, copied storage.Incoming) error {
	file, err := copied.Open()
	if err != nil {
		return err
	}
	var wanted []byte
	for err == nil {
		var part *nodev1.WriteVolumeRequest
		part, err = in.Recv()
		if err == nil {
			wanted = part.GetChecksum()
			_, err = file.WriteAt(part.GetData(), int64(part.GetOffset()))
		}
	}
	if errors.Is(err, io.EOF) {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil || wanted == nil {
		return err
	}
	sum := sha256.New()
	err = storage.ReadParts(copied.Open, func(offset uint64, _ int, data []byte) error {
		if data != nil {
			addPart(sum, offset, data)
		}
		return in.Context().Err()
	})
	if err == nil && !bytes.Equal(sum.Sum(nil), wanted) {
		err = errors.New("what it has written differs from the source's file")
	}
	return err
}
