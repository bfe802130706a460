package bench

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/integration/fleet"
	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	churners = 4
	// samples is how many readings are taken in a soak of any length.
	samples       = 60
	drainInterval = 5 * time.Second
	// A short soak has a few changes of leader too.
	electionInterval, leastElections = 30 * time.Second, 2
)

// soak is a cluster under steady load.
type soak struct {
	*rig
	replaced, drained, elected, slowest atomic.Int64
	samples                             []reading
}

// reading has the highest usage of any coordinator.
type reading struct{ heapMiB, residentMiB, goroutines, storeMiB float64 }

// measureSoak hands leadership over, and kills nobody, as a restart would hide a leak.
func measureSoak(ctx context.Context, r *run) error {
	if r.Hosts < 2 || r.VMs < churners || r.Shape.check(r.Hosts/2, r.VMs) != nil {
		return lab.UsageError("a soak needs at least 2 hosts and 4 VMs, and half of the hosts' room free")
	}
	return r.withFleet(ctx, 3, func(g *rig) error {
		s := &soak{rig: g}
		group, ctx := errgroup.WithContext(ctx)
		end := time.Now().Add(r.Duration)
		repeat := func(interval time.Duration, step func(context.Context, int) error) {
			group.Go(func() (err error) {
				for i, tick := 0, time.Tick(interval); err == nil && time.Now().Before(end); i++ {
					<-tick
					err = errors.Join(ctx.Err(), step(ctx, i))
				}
				return err
			})
		}
		for worker := range churners {
			repeat(20*time.Millisecond, func(ctx context.Context, i int) error { return s.replace(ctx, worker, i) })
		}
		stalled := &stalledReaders{rig: g}
		defer stalled.close()
		repeat(min(drainInterval, r.Duration/2), s.drain)
		repeat(min(electionInterval, r.Duration/leastElections), func(ctx context.Context, i int) error {
			return errors.Join(s.elect(ctx), stalled.renew(ctx, i))
		})
		repeat(r.Duration/samples, func(ctx context.Context, _ int) error { return s.sample(ctx) })
		if err := group.Wait(); err != nil {
			return err
		}
		return s.summarize()
	})
}

// replace deletes the oldest of a worker's VMs, creates another, and waits for that to run. Without the
// wait, the workers would leave the simulated hosts no CPU time for boots and migrations.
func (s *soak) replace(ctx context.Context, worker, round int) error {
	oldest := worker + churners*round
	if _, err := s.client.Objects.Delete(ctx, &droverv1.DeleteRequest{
		Kind: droverv1.Kind_KIND_VIRTUAL_MACHINE, Name: vmName(oldest),
	}); err != nil {
		if apierror.Reason(err) != apierror.WrongPhase && apierror.Reason(err) != apierror.InUse {
			return err
		}
		return errors.Join(sleep(ctx, pollInterval), s.replace(ctx, worker, round)) // it is migrating
	}
	each := (s.VMs - worker + churners - 1) / churners
	vm := Plain.vm(oldest + churners*each)
	took, err := timed(func() error { return s.apply(ctx, vm) })
	if err != nil {
		return err
	}
	s.replaced.Add(1)
	for was := s.slowest.Load(); int64(took) > was && !s.slowest.CompareAndSwap(was, int64(took)); {
		was = s.slowest.Load()
	}
	name := vm.GetMetadata().GetName()
	return until(ctx, name+" runs", pollInterval, func(ctx context.Context) (bool, error) {
		vm, err := client.Get[*droverv1.VirtualMachine](ctx, s.client, name)
		return vm.GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING, err
	})
}

func (s *soak) drain(ctx context.Context, round int) error {
	host := fleet.Name(round % s.Hosts)
	s.drained.Add(1)
	return errors.Join(s.drover(ctx, "drain", host, "--yes"), s.drover(ctx, "uncordon", host))
}

func (s *soak) elect(ctx context.Context) error {
	s.elected.Add(1)
	_, err := s.client.Members.TransferLeadership(ctx, new(droverv1.TransferLeadershipRequest))
	return err
}

func (s *soak) sample(ctx context.Context) error {
	var most reading
	for _, name := range s.lab.Coordinators() {
		heap, errHeap := s.read(ctx, name, "/debug/pprof/heap?gc=1&debug=1", "# HeapAlloc =")
		goroutines, errGoroutines := s.read(ctx, name, "/debug/pprof/goroutine?debug=1", "goroutine profile: total")
		used, errUsage := s.usage(ctx, lab.Coordinator(name))
		if err := errors.Join(errHeap, errGoroutines, errUsage); err != nil {
			return err
		}
		most = reading{
			max(most.heapMiB, heap/(1<<20)), max(most.residentMiB, used.residentMiB), max(most.goroutines, goroutines),
			max(most.storeMiB, sizeMiB(s.lab.StoreDir(name))),
		}
	}
	s.samples = append(s.samples, most)
	s.Log.Info("soaking", "heapMiB", int(most.heapMiB), "residentMiB", int(most.residentMiB), "goroutines", most.goroutines,
		"storeMiB", int(most.storeMiB))
	return nil
}

// sizeMiB passes over what it cannot read, as snapshots come and go meanwhile.
func sizeMiB(dir string) (size float64) {
	_ = filepath.Walk(dir, func(_ string, file fs.FileInfo, err error) error {
		if err == nil {
			size += float64(file.Size()) / (1 << 20)
		}
		return nil
	})
	return size
}

// summarize compares the last third with the middle one. The first is left for logs and caches to fill.
// It goes by medians, as a reading during a change of leader may be half as much again, or far less.
func (s *soak) summarize() error {
	third := len(s.samples) / 3
	if third == 0 {
		return errors.New("the soak was too short for three readings")
	}
	s.add("created", "VMs booted, and as many deleted", float64(s.replaced.Load()), number)
	s.add("drains", "drains", float64(s.drained.Load()), number)
	s.add("leaderChanges", "changes of leader", float64(s.elected.Load()), number)
	s.add("slowestCreateMilliseconds", "the slowest create", inMilliseconds(time.Duration(s.slowest.Load())), milliseconds)
	for _, measure := range []struct {
		key, label string
		unit       Unit
		of         func(reading) float64
	}{
		{"heap", "live heap", mebibytes, func(r reading) float64 { return r.heapMiB }},
		{"resident", "resident memory", mebibytes, func(r reading) float64 { return r.residentMiB }},
		{"goroutines", "goroutines", number, func(r reading) float64 { return r.goroutines }},
		{"store", "the store", mebibytes, func(r reading) float64 { return r.storeMiB }},
	} {
		var values []float64
		for _, sample := range s.samples {
			values = append(values, measure.of(sample))
		}
		middle, last := median(values[third:2*third]), median(values[2*third:])
		s.add(measure.key+string(measure.unit), measure.label+", median of the last third", last, measure.unit)
		s.add(measure.key+"Growth", "to that of the middle third", last/middle, times).atMost(1.1)
		s.add(measure.key+"Peak"+string(measure.unit), "its peak in the whole soak", slices.Max(values), measure.unit)
	}
	return nil
}
