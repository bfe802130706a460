package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const poolTimeout = 5 * time.Second

// A pool is nearly full below the first of these parts free, and until it is above the second again.
const nearlyFull, roomAgain = 0.05, 0.07

var errPoolHangs = errors.New("its storage does not answer")

func (c *Config) knownPools() storage.Known { return storage.Known(filepath.Join(c.DataDir, "pools")) }

// probed is a pool that can be used.
type probed struct {
	*droverv1.Pool
	// free and whole are 0 for storage that does not say.
	free, whole quantity.Bytes
}

// describePools asks all at once, so that several that hang take no longer than one.
func (a *agent) describePools(ctx context.Context) (pools []*droverv1.Pool, problems []*droverv1.PoolProblem) {
	names := slices.Sorted(maps.Keys(a.config.Pools))
	results, failures := make([]probed, len(names)), make([]error, len(names))
	var probes sync.WaitGroup
	for i, name := range names {
		probes.Go(func() { results[i], failures[i] = a.describePool(ctx, name) })
	}
	probes.Wait()

	a.mu.Lock()
	before := a.host
	a.mu.Unlock()
	for i, name := range names {
		if failures[i] != nil {
			problems = append(problems, a.unusable(name, failures[i]))
			continue
		}
		pools = append(pools, results[i].steadied(before))
		if results[i].nearlyFull(before) {
			message := fmt.Sprintf("pool %s is nearly full, and a guest that finds no room is paused", name)
			problems = append(problems, &droverv1.PoolProblem{Pool: name, Fault: droverv1.PoolFault_POOL_FAULT_NEARLY_FULL, Message: message, Id: results[i].GetId()})
		}
	}
	return pools, problems
}

func (a *agent) unusable(name string, failure error) *droverv1.PoolProblem {
	problem := &droverv1.PoolProblem{Pool: name, Fault: droverv1.PoolFault_POOL_FAULT_GONE, Message: failure.Error()}
	if errors.Is(failure, errPoolHangs) {
		problem.Fault = droverv1.PoolFault_POOL_FAULT_HUNG
	}
	problem.Id, _ = a.config.knownPools().ID(name, a.config.Pools[name]) // the failure says if that cannot be read
	return problem
}

// steadied keeps the free space that was last reported until it is a tenth off, as every change of a host is a write to the cluster's log.
func (p probed) steadied(before *droverv1.HostStatus) *droverv1.Pool {
	for _, last := range before.GetPools() {
		was, _ := quantity.ParseBytes(last.GetFree())
		if last.GetName() == p.GetName() && last.GetId() == p.GetId() && max(was-p.free, p.free-was) < was/10 {
			return last
		}
	}
	return p.Pool
}

func (p probed) nearlyFull(before *droverv1.HostStatus) bool {
	limit := nearlyFull
	if slices.ContainsFunc(before.GetPoolProblems(), func(last *droverv1.PoolProblem) bool { return last.GetPool() == p.GetName() }) {
		limit = roomAgain
	}
	return float64(p.free) < limit*float64(p.whole)
}

// describePool gives up on storage that hangs.
func (a *agent) describePool(ctx context.Context, name string) (probed, error) {
	ctx = context.WithoutCancel(ctx) // others may join the probe, so it does not end with this caller
	pool, err := once(ctx, a, name, func() (probed, error) { return a.probe(ctx, name) })
	if errors.Is(err, errPoolHangs) {
		err = fmt.Errorf("pool %s: %w", name, err)
	}
	return pool, err
}

// once is within for a question that is asked again and again. Whoever asks it while it is under way
// shares the answer, so storage that hangs holds one thread for it.
func once[T any](ctx context.Context, a *agent, question string, ask func() (T, error)) (answer T, _ error) {
	select {
	case result := <-a.probes.DoChan(question, func() (any, error) { return ask() }):
		answer, _ = result.Val.(T)
		return answer, result.Err
	case <-time.After(poolTimeout):
	case <-ctx.Done():
	}
	return answer, errPoolHangs
}

func (a *agent) probe(ctx context.Context, name string) (probed, error) {
	ctx, cancel := context.WithTimeout(ctx, factsTimeout)
	defer cancel()
	pool, err := a.pool(name)
	if err != nil {
		return probed{}, err
	}
	id, err := a.config.knownPools().Check(ctx, name, pool)
	if err == nil && id == "" {
		id, err = a.config.knownPools().Accept(ctx, name, pool)
	}
	result := probed{Pool: &droverv1.Pool{Name: name, Id: id}}
	dir, isDir := pool.(storage.Directory)
	if err != nil || !isDir {
		return result, err
	}
	if err := dir.Sweep(); err != nil {
		a.logger.Debug("cannot remove what a crash has left", "error", err)
	}
	result.free, result.whole, err = dir.Space()
	if dir.Local {
		result.Local, result.Free = true, (result.free / quantity.MiB * quantity.MiB).String()
	}
	return result, err
}

// checkPools refuses disks whose pools are not, at this moment, the storage that the host knows.
func (a *agent) checkPools(ctx context.Context, disks []*droverv1.Disk) error {
	checked := map[string]bool{}
	for _, disk := range disks {
		if checked[disk.GetPool()] {
			continue
		}
		checked[disk.GetPool()] = true
		if _, err := a.describePool(ctx, disk.GetPool()); err != nil {
			return err
		}
	}
	return nil
}

func (s *agentServer) RememberPool(ctx context.Context, request *nodev1.RememberPoolRequest) (*nodev1.RememberPoolResponse, error) {
	pool, err := s.pool(request.GetPool())
	if err != nil {
		return nil, apierror.New(apierror.NotFound, "%v", err)
	}
	defer s.stale.raise()
	id, err := within(ctx, func(ctx context.Context) (string, error) {
		return s.config.knownPools().Accept(ctx, request.GetPool(), pool)
	})
	return &nodev1.RememberPoolResponse{Id: id}, refusal(err)
}

func (s *agentServer) FindVolume(ctx context.Context, request *nodev1.FindVolumeRequest) (*nodev1.FindVolumeResponse, error) {
	disk := request.GetDisk()
	if _, err := s.describePool(ctx, disk.GetPool()); err != nil {
		return nil, refusal(err)
	}
	size, err := s.config.Pools[disk.GetPool()].Size(ctx, disk.GetVolume(), disk.GetFormat())
	if errors.Is(err, fs.ErrNotExist) {
		return new(nodev1.FindVolumeResponse), nil
	}
	return &nodev1.FindVolumeResponse{Found: true, Size: size}, refusal(err)
}

// within gives up on storage that hangs, after poolTimeout or when ctx ends.
func within[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, poolTimeout)
	defer cancel()
	type answer struct {
		value T
		err   error
	}
	answered := make(chan answer, 1)
	go func() { value, err := ask(ctx); answered <- answer{value, err} }()
	select {
	case a := <-answered:
		return a.value, a.err
	case <-ctx.Done():
		var none T
		return none, errPoolHangs
	}
}
