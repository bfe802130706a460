package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// probeTimeout ends the programs that a probe has started, long after its callers have given up.
const probeTimeout = 30 * time.Second

// A pool becomes nearly full when less than the first fraction is free, and stays so until the second is free again.
const nearlyFull, roomAgain = 0.05, 0.07

// Health describes a pool that can be used.
type Health struct {
	*droverv1.Pool
	// FreeSpace and TotalSpace are 0 if the storage does not report them.
	FreeSpace, TotalSpace quantity.Bytes
}

// DescribePools probes every pool, given the host's previous status. It probes them in parallel, so that several
// hung pools take no longer than one.
func (s *Store) DescribePools(ctx context.Context, previous *droverv1.HostStatus) ([]*droverv1.Pool, []*droverv1.PoolProblem) {
	names := s.poolNames()
	results, failures := make([]Health, len(names)), make([]error, len(names))
	var probes sync.WaitGroup
	for i, name := range names {
		probes.Go(func() { results[i], failures[i] = s.Probe(ctx, name) })
	}
	probes.Wait()

	var pools []*droverv1.Pool
	var problems []*droverv1.PoolProblem
	for i, name := range names {
		if failures[i] != nil {
			problems = append(problems, s.describeFailure(name, failures[i]))
			continue
		}
		pools = append(pools, results[i].smoothed(previous))
		if results[i].nearlyFull(previous) {
			problems = append(problems, &droverv1.PoolProblem{
				Pool: name, Id: results[i].GetId(), Fault: droverv1.PoolFault_POOL_FAULT_NEARLY_FULL,
				Message: fmt.Sprintf("pool %s is nearly full, and a guest that finds no room is paused", name),
			})
		}
	}
	return pools, problems
}

func (s *Store) describeFailure(name string, failure error) *droverv1.PoolProblem {
	problem := &droverv1.PoolProblem{Pool: name, Id: s.knownID(name), Fault: droverv1.PoolFault_POOL_FAULT_GONE, Message: failure.Error()}
	if errors.Is(failure, ErrHung) {
		problem.Fault = droverv1.PoolFault_POOL_FAULT_HUNG
	}
	return problem
}

// knownID returns the ID that the host remembers for a pool, or "". If that cannot be read, Probe reports the error.
func (s *Store) knownID(name string) string {
	id, _ := s.config.Known.ID(name, s.config.Pools[name])
	return id
}

// smoothed repeats the figures that were last reported until a true one differs by a tenth. Every change in a host's status is a
// write to the cluster's log, and some file systems have a size that changes with each write.
func (h Health) smoothed(previous *droverv1.HostStatus) *droverv1.Pool {
	last, pool := PoolNamed(previous.GetPools(), h.GetName()), proto.CloneOf(h.Pool)
	steady := func(now, before string) string {
		is, _ := quantity.ParseBytes(now)
		if was, _ := quantity.ParseBytes(before); last.GetId() == h.GetId() && max(was-is, is-was) < was/10 {
			return before
		}
		return now
	}
	pool.Free, pool.Capacity = steady(h.GetFree(), last.GetFree()), steady(h.GetCapacity(), last.GetCapacity())
	return pool
}

func (h Health) nearlyFull(previous *droverv1.HostStatus) bool {
	limit := nearlyFull
	if slices.ContainsFunc(previous.GetPoolProblems(), func(last *droverv1.PoolProblem) bool { return last.GetPool() == h.GetName() }) {
		limit = roomAgain
	}
	return float64(h.FreeSpace) < limit*float64(h.TotalSpace)
}

// Probe checks that a pool is still the storage that the host knows, and measures it. It fails with ErrHung if the pool hangs.
func (s *Store) Probe(ctx context.Context, name string) (Health, error) {
	ctx = context.WithoutCancel(ctx) // other callers may share this probe, so it must outlive this one
	health, err := Ask(ctx, s, name, func() (Health, error) { return s.probe(ctx, name) })
	if errors.Is(err, ErrHung) {
		err = fmt.Errorf("pool %s: %w", name, err)
	}
	return health, err
}

func (s *Store) probe(ctx context.Context, name string) (Health, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	pool, err := s.Pool(name)
	if err != nil {
		return Health{}, err
	}
	id, err := s.config.Known.Check(ctx, name, pool)
	if err == nil && id == "" {
		id, err = s.config.Known.Accept(ctx, name, pool)
	}
	health := Health{Pool: &droverv1.Pool{Name: name, Id: id, Type: pool.Traits().Type}}
	if err == nil && health.GetType() == droverv1.PoolType_POOL_TYPE_LUNS {
		var listing Listing
		listing, err = pool.List(ctx)
		for _, lun := range listing.Volumes {
			health.Luns = append(health.Luns, lun.GetName())
		}
	}
	dir := pool.Traits().Directory
	if err != nil || dir == nil {
		return health, err
	}
	if err := dir.Sweep(); err != nil {
		s.config.Logger.Debug("cannot remove what a crash has left", "error", err)
	}
	health.FreeSpace, health.TotalSpace, err = dir.Space()
	health.Capacity = (health.TotalSpace / quantity.MiB * quantity.MiB).String()
	if dir.Local {
		health.Local = true
		// The leader has reserved the space of the copies that are arriving, and would otherwise count it twice.
		health.Free = ((health.FreeSpace + dir.incomingSpace()) / quantity.MiB * quantity.MiB).String()
	}
	return health, err
}

// CheckPools returns a temporary error unless the pool of every disk is, right now, the storage that the host knows.
func (s *Store) CheckPools(ctx context.Context, disks []*droverv1.Disk) error {
	checked := map[string]bool{}
	for _, disk := range disks {
		if checked[disk.GetPool()] {
			continue
		}
		checked[disk.GetPool()] = true
		if _, err := s.Probe(ctx, disk.GetPool()); err != nil {
			return temporaryError{err}
		}
	}
	return nil
}

// Accept makes the host trust whatever storage is now in a pool's place, and returns its ID.
func (s *Store) Accept(ctx context.Context, name string) (string, error) {
	pool, err := s.Pool(name)
	if err != nil {
		return "", err
	}
	defer s.config.FilesChanged()
	return WithTimeout(ctx, func(ctx context.Context) (string, error) { return s.config.Known.Accept(ctx, name, pool) })
}

// DiskSize returns the size of a disk as its guest would see it, or fails with fs.ErrNotExist.
// The caller must have probed the pool: in one that is not mounted, every volume seems to be missing.
func (s *Store) DiskSize(ctx context.Context, disk *droverv1.Disk) (uint64, error) {
	pool, err := s.Pool(disk.GetPool())
	if err != nil {
		return 0, err
	}
	return pool.Size(ctx, disk.GetVolume(), disk.GetFormat())
}
