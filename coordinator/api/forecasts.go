package api

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// measuredFor is how long what a dry run has measured also serves the migration that follows it.
	measuredFor = 10 * time.Second
	// hostsAtOnce is how many hosts are asked for readings at the same time. A plan with more sources goes without readings.
	hostsAtOnce = 32
)

// forecaster brings measurements to forecasts. It takes them outside the leader's turn, and no migration waits for one.
type forecaster struct {
	router *router

	mu sync.Mutex
	// dryRuns has the latest dry runs, by the UID of the VM.
	dryRuns map[string]dryRun
}

type dryRun struct {
	at        time.Time
	migration *droverv1.Migration
}

// estimate forecasts a migration with what has been measured for it. It returns nil if its VM or a host is gone.
func estimate(s *state.State, m *droverv1.Migration, reading *droverv1.Reading, probed uint64) *droverv1.Estimate {
	move, ok := migration.MoveOf(s, s.VMWithUID(m.GetStatus().GetVmUid()), m)
	if !ok {
		return nil
	}
	move.Reading, move.Probed = reading, probed
	return forecast.Learn(s).Estimate(move)
}

// completeDryRun tests the link of a dry run, and replaces its forecast.
func (f *forecaster) completeDryRun(ctx context.Context, m *droverv1.Migration, reading *droverv1.Reading) {
	s, status := f.router.replica.State(), m.GetStatus()
	status.Estimate = estimate(s, m, reading, f.router.probeLink(ctx, s, status.GetSource(), status.GetTarget()))
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.dryRuns, func(_ string, earlier dryRun) bool { return time.Since(earlier.at) > measuredFor })
	f.dryRuns[status.GetVmUid()] = dryRun{time.Now(), m}
}

// takeDryRun returns what a dry run has just measured for a migration, if one has.
func (f *forecaster) takeDryRun(m *droverv1.Migration) (reading *droverv1.Reading, probed uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	latest, status := f.dryRuns[m.GetStatus().GetVmUid()], m.GetStatus()
	delete(f.dryRuns, status.GetVmUid())
	tried := latest.migration.GetStatus()
	if tried.GetHostGeneration() != status.GetHostGeneration() || time.Since(latest.at) > measuredFor {
		return nil, 0
	}
	if tried.GetTarget() == status.GetTarget() {
		probed = tried.GetEstimate().GetProbedBytesPerSecond()
	}
	return tried.GetEstimate().GetReading(), probed
}

// refine gives a migration that has just begun a forecast with a reading of its guest. The source has little to do meanwhile, as the
// target is getting ready. If this fails, the migration keeps the forecast that it began with.
func (f *forecaster) refine(ctx context.Context, term *leader.Term, m *droverv1.Migration) {
	s := f.router.replica.State()
	vm := s.VMWithUID(m.GetStatus().GetVmUid())
	if vm == nil || s.Level() < version.Operations {
		return
	}
	reading, probed := f.takeDryRun(m)
	if reading == nil {
		reading = f.router.readGuests(ctx, s, m.GetStatus().GetSource(), glance, vm)[m.GetStatus().GetVmUid()]
	}
	if reading == nil {
		return
	}
	if refined := estimate(s, m, reading, probed); refined != nil {
		f.store(ctx, term, func(turn *txn.Turn) error { return migration.StoreEstimate(turn, m, refined) })
	}
}

func (f *forecaster) store(ctx context.Context, term *leader.Term, decide func(*txn.Turn) error) {
	_, err := leader.Do(ctx, term, func(turn *txn.Turn) (*struct{}, error) { return nil, decide(turn) })
	if err != nil {
		f.router.logger.Debug("cannot store a measurement", "error", err)
	}
}

// readPlans has a short look at the guests that some plans would migrate.
func (f *forecaster) readPlans(ctx context.Context, s *state.State, plans ...*droverv1.Plan) forecast.Readings {
	byHost := map[string][]*droverv1.VirtualMachine{}
	for _, plan := range plans {
		for _, step := range plan.GetSteps() {
			if vm := s.VM(step.GetVm()); vm != nil && step.GetAction() == droverv1.Action_ACTION_MIGRATE {
				byHost[step.GetSource()] = append(byHost[step.GetSource()], vm)
			}
		}
	}
	if len(byHost) > hostsAtOnce {
		return nil
	}
	return f.readHosts(ctx, s, byHost, shortWatch)
}

func (f *forecaster) readHosts(
	ctx context.Context, s *state.State, byHost map[string][]*droverv1.VirtualMachine, patience time.Duration,
) forecast.Readings {
	all := forecast.Readings{}
	var mu sync.Mutex
	var readers errgroup.Group
	readers.SetLimit(hostsAtOnce)
	for host, vms := range byHost {
		readers.Go(func() error {
			readings := f.router.readGuests(ctx, s, host, patience, vms...)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(all, readings)
			return nil
		})
	}
	_ = readers.Wait() // none fails
	return all
}

// timePlan sets a plan's total time. With measure, it first has its guests read.
func (f *forecaster) timePlan(ctx context.Context, plan *droverv1.Plan, job forecast.Job, measure bool) {
	s := f.router.replica.State()
	var readings forecast.Readings
	if measure {
		readings = f.readPlans(ctx, s, plan)
	}
	forecast.Learn(s).TimePlan(s, plan, job, readings)
}

// run refines forecasts and keeps readings current whenever this coordinator leads, until ctx ends.
func (f *forecaster) run(ctx context.Context) {
	ticker := time.NewTicker(copyInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if term := f.router.office.Current(); term != nil {
			f.lead(ctx, term)
		}
	}
}

func (f *forecaster) lead(ctx context.Context, term *leader.Term) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	unread := make(chan struct{}, 1)
	tasks.Go(func() { f.keepReadings(ctx, term, unread) })
	for revision := f.router.replica.State().Revision(); ; {
		changes, more, err := f.router.replica.ChangesAfter(revision)
		if err != nil { // it has fallen behind, and run starts it again
			return
		}
		for _, change := range changes {
			revision = change.Revision
			if m, ok := change.After.(*droverv1.Migration); ok && change.Before == nil {
				tasks.Go(func() { f.refine(ctx, term, m) })
			} else if vm, ok := change.After.(*droverv1.VirtualMachine); ok && wantsReading(vm) && vm.GetStatus().GetReading() == nil {
				select {
				case unread <- struct{}{}:
				default:
				}
			}
		}
		select {
		case <-more:
		case <-term.Over():
			return
		case <-ctx.Done():
			return
		}
	}
}
