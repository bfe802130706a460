package daemon

import (
	"context"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/agent/gauge"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// readsAtOnce bounds how many guests one call watches at the same time.
const readsAtOnce = 32

// ReadGuests leaves out of a reading what it cannot measure, as a forecast can do without it.
func (s *agentServer) ReadGuests(ctx context.Context, request *nodev1.ReadGuestsRequest) (*nodev1.ReadGuestsResponse, error) {
	response := &nodev1.ReadGuestsResponse{Readings: map[string]*droverv1.Reading{}}
	var mu sync.Mutex
	var readers errgroup.Group
	readers.SetLimit(readsAtOnce)
	for _, guest := range request.GetGuests() {
		if !guest.GetStopped() && !s.workers.Has(guest.GetUid()) {
			continue
		}
		readers.Go(func() error {
			reading := s.readGuest(ctx, guest, request.GetPatience().AsDuration())
			mu.Lock()
			defer mu.Unlock()
			response.Readings[guest.GetUid()] = reading
			return nil
		})
	}
	return response, readers.Wait()
}

func (s *agentServer) readGuest(ctx context.Context, guest *nodev1.GuestToRead, patience time.Duration) *droverv1.Reading {
	reading, allocated := new(droverv1.Reading), s.allocated(ctx, guest.GetDisks())
	if !guest.GetStopped() {
		if memory, err := s.hypervisor.MemoryUse(ctx, guest.GetUid(), patience); err == nil {
			reading = memory
		}
	}
	reading.DiskBytes = allocated
	return reading
}

// allocated returns the space that some volumes take in each pool, or nil if any cannot be measured.
func (s *agentServer) allocated(ctx context.Context, disks []*droverv1.Disk) map[string]uint64 {
	if len(disks) == 0 || s.store.CheckPools(ctx, disks) != nil { // a pool that hangs would hold this call for good
		return nil
	}
	byPool := map[string]uint64{}
	for _, disk := range disks {
		space, err := s.store.Space(disk)
		if err != nil {
			return nil
		}
		if disk.GetFormat() == droverv1.DiskFormat_DISK_FORMAT_QCOW2 && s.store.CheckSelfContained(disk) != nil {
			return nil // the copy will also hold the data of its backing files
		}
		byPool[disk.GetPool()] += space
	}
	return byPool
}

func (s *agentServer) ProbeLink(ctx context.Context, request *nodev1.ProbeLinkRequest) (*nodev1.ProbeLinkResponse, error) {
	conn, err := s.config.Dialer.Connect(request.GetAddress(), s.config.Credentials.ToHost(request.GetHost()))
	if err != nil {
		return nil, refusal(err)
	}
	defer func() { _ = conn.Close() }() // it fails only if it is closed already
	rate, err := gauge.Link(ctx, nodev1.NewLinkServiceClient(conn))
	return &nodev1.ProbeLinkResponse{BytesPerSecond: rate}, refusal(err)
}

func newAbsorber(config *Config) gauge.Absorber {
	agentAddress, _, _ := net.SplitHostPort(config.Peer.Advertise)
	return gauge.Absorber{OtherLink: config.MigrationAddress != agentAddress}
}
