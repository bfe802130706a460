package web

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// rest is how many times as long as the last copy took the mirror waits before the next, so that it cannot keep a large
	// cluster busy.
	rest          = 5
	minCopyPause  = 100 * time.Millisecond
	checkInterval = 2 * time.Second
	callTimeout   = 30 * time.Second
)

// view is the cluster at one revision. It does not change.
type view struct {
	*state.State
	// past has the migrations that have ended, which an export lacks. drains has every drain. Both are newest first.
	past   []*droverv1.Migration
	drains []*droverv1.Drain
	// kinds are those that the cluster can store, and so those to watch.
	kinds []droverv1.Kind

	generations func() *generations
	// fleetMu guards fleet, which is not safe for concurrent use.
	fleetMu sync.Mutex
	fleet   *scheduler.Fleet
}

// leaderReport is the health of the cluster and of its coordinators, as the leader last gave it.
type leaderReport struct {
	health  *droverv1.GetHealthResponse
	members []*droverv1.Member
}

// mirror keeps a copy of the cluster. When a watch reports a change it copies everything again, so every view is consistent.
type mirror struct {
	client *client.Client
	plots  plots

	mu           sync.Mutex
	view         *view
	leaderReport leaderReport
	// heard is when the leader last answered. outage is the error of the last call, or nil.
	heard   time.Time
	outage  error
	changed chan struct{}
}

func newMirror(c *client.Client) *mirror { return &mirror{client: c, changed: make(chan struct{})} }

func (m *mirror) run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { repeat(ctx, m.copyAndWatch) })
	loops.Go(func() { repeat(ctx, m.check) })
	loops.Go(func() { repeat(ctx, m.sample) })
	loops.Wait()
}

// repeat runs a step until ctx ends. The step returns how long to wait before the next.
func repeat(ctx context.Context, step func(context.Context) time.Duration) {
	for {
		select {
		case <-time.After(step(ctx)):
		case <-ctx.Done():
			return
		}
	}
}

// update records the outcome of a call to the leader, runs change if it succeeded, and wakes the pages.
func (m *mirror) update(err error, change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outage = err
	if err == nil {
		m.heard = time.Now()
		change()
	}
	close(m.changed)
	m.changed = make(chan struct{})
}

// next returns a channel that is closed at the next change.
func (m *mirror) next() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.changed
}

func (m *mirror) contact() (heard time.Time, outage error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.heard, m.outage
}

func (m *mirror) latest() (*view, leaderReport) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.view, m.leaderReport
}

// await returns the latest view, however old. If there has never been one, it waits for the first or returns the outage.
func (m *mirror) await(ctx context.Context) (*view, error) {
	for {
		changed := m.next()
		if p, _ := m.latest(); p != nil {
			return p, nil
		} else if _, outage := m.contact(); outage != nil {
			return nil, outage
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (m *mirror) copyAndWatch(ctx context.Context) time.Duration {
	began := time.Now()
	p, revision, err := m.copy(ctx)
	m.update(err, func() { m.view = p })
	if err != nil {
		return time.Second
	}
	due := time.Now().Add(max(rest*time.Since(began), minCopyPause))
	ctx, changed := context.WithCancel(ctx)
	var watches sync.WaitGroup
	for _, kind := range p.kinds {
		watches.Go(func() {
			defer changed()
			for change, err := range m.client.Watch(ctx, &droverv1.WatchRequest{Kind: kind, AfterRevision: revision}) {
				if err != nil || change.GetType() != droverv1.ChangeType_CHANGE_TYPE_BOOKMARK {
					return
				}
			}
		})
	}
	watches.Wait()
	changed()
	return time.Until(due)
}

func (m *mirror) copy(ctx context.Context) (_ *view, revision uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	export, err := m.client.Export(ctx)
	if err != nil {
		return nil, 0, err
	}
	status, err := m.client.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
	if err != nil {
		return nil, 0, err
	}
	p := &view{kinds: query.KindsAt(version.Level(status.GetLevel()))}
	p.State, err = state.Exported(export.Objects, export.Catalogs).Consume()
	if err != nil {
		return nil, 0, err
	}
	p.past, err = client.All[*droverv1.Migration](ctx, m.client)
	if err != nil {
		return nil, 0, err
	}
	p.drains, err = client.All[*droverv1.Drain](ctx, m.client)
	if err != nil {
		return nil, 0, err
	}
	p.past = slices.DeleteFunc(p.past, func(m *droverv1.Migration) bool { return m.GetStatus().GetEndTime() == nil })
	slices.SortStableFunc(p.past, latestFirst)
	slices.SortStableFunc(p.drains, latestFirst)
	p.fleet = scheduler.Of(p.State)
	p.generations = sync.OnceValue(func() *generations { return generationsOf(p.State) })
	return p, export.Revision, nil
}

func latestFirst[T interface{ GetMetadata() *droverv1.ObjectMeta }](a, b T) int {
	return b.GetMetadata().GetCreationTimestamp().AsTime().Compare(a.GetMetadata().GetCreationTimestamp().AsTime())
}

// check reads the cluster's health. It also detects an outage, which a watch hides while it retries.
func (m *mirror) check(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	members, err := m.client.Members.ListMembers(ctx, new(droverv1.ListMembersRequest))
	var health *droverv1.GetHealthResponse
	if err == nil {
		health, err = m.client.Cluster.GetHealth(ctx, new(droverv1.GetHealthRequest))
	}
	m.update(err, func() { m.leaderReport = leaderReport{health, members.GetMembers()} })
	return checkInterval
}
