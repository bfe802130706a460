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
	// rest is how many times as long as a copy took the next one waits, so that a large cluster is not kept busy.
	rest          = 5
	leastRest     = 100 * time.Millisecond
	checkInterval = 2 * time.Second
	callLimit     = 30 * time.Second
)

// picture is the cluster at one revision. It does not change.
type picture struct {
	*state.State
	// past has the migrations that are over, which the state lacks, and drains all of those. The latest come first.
	past   []*droverv1.Migration
	drains []*droverv1.Drain
	// kinds are those that the cluster can store, and so those to watch.
	kinds []droverv1.Kind

	generations func() *generations
	// judging is held by whoever asks the fleet.
	judging sync.Mutex
	fleet   *scheduler.Fleet
}

// vitals is what the leader says of the cluster beside its objects.
type vitals struct {
	health  *droverv1.GetHealthResponse
	members []*droverv1.Member
}

// mirror follows the cluster. A watch tells it when to copy the whole again, which keeps every picture consistent.
type mirror struct {
	client *client.Client
	plots  plots

	mu      sync.Mutex
	picture *picture
	vitals  vitals
	// heard is when the leader last answered, and outage why it has not since.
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

// repeat waits after each step for as long as that says.
func repeat(ctx context.Context, step func(context.Context) time.Duration) {
	for {
		select {
		case <-time.After(step(ctx)):
		case <-ctx.Done():
			return
		}
	}
}

// update takes in the outcome of a call to the leader.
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

func (m *mirror) latest() (*picture, vitals) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.picture, m.vitals
}

// await returns the latest picture, however old, or why there has never been one.
func (m *mirror) await(ctx context.Context) (*picture, error) {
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
	m.update(err, func() { m.picture = p })
	if err != nil {
		return time.Second
	}
	due := time.Now().Add(max(rest*time.Since(began), leastRest))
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

func (m *mirror) copy(ctx context.Context) (_ *picture, revision uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	export, err := m.client.Export(ctx)
	if err != nil {
		return nil, 0, err
	}
	status, err := m.client.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
	if err != nil {
		return nil, 0, err
	}
	p := &picture{kinds: query.KindsAt(version.Level(status.GetLevel()))}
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

// check also notices an outage, of which a watch says nothing while it retries.
func (m *mirror) check(ctx context.Context) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	members, err := m.client.Members.ListMembers(ctx, new(droverv1.ListMembersRequest))
	var health *droverv1.GetHealthResponse
	if err == nil {
		health, err = m.client.Cluster.GetHealth(ctx, new(droverv1.GetHealthRequest))
	}
	m.update(err, func() { m.vitals = vitals{health, members.GetMembers()} })
	return checkInterval
}
