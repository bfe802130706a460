// Package session keeps an agent's stream to the leader.
//
// Assignments come down whole and reports go up whole, so a lost message or a new stream needs no repair.
// Assignments that are older than any already seen are refused. Nothing here waits for libvirt or for storage,
// so a host whose libvirtd hangs still sends its heartbeats.
package session

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/journal"
	"github.com/drover-kvm/drover/agent/meter"
	"github.com/drover-kvm/drover/agent/migration"
	"github.com/drover-kvm/drover/agent/rehearsal"
	"github.com/drover-kvm/drover/agent/survival"
	"github.com/drover-kvm/drover/agent/vm"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/agent/watchdog"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// stopNoticeTimeout is how long a stopping agent waits for the leader to take note. It allows for an election.
const stopNoticeTimeout = 5 * time.Second

// Config is what a Session is made from.
type Config struct {
	// Coordinators has the addresses from the configuration file.
	Coordinators []string
	// Dial connects to a coordinator.
	Dial func(address string, options ...grpc.DialOption) (*grpc.ClientConn, error)
	// Handshakes, if it is set, limits how many TLS handshakes are under way at once. Simulated hosts share one.
	Handshakes chan struct{}

	Journal    *journal.Journal
	Host       *host.Host
	Workers    *vm.Workers
	Migrations *migration.Ends
	Watches    *survival.Watches
	Rehearsals *rehearsal.Rehearsals
	Meter      *meter.Meter
	// Watchdog is nil unless the host fences itself.
	Watchdog *watchdog.Keeper
	// Changed is raised by the parts above whenever the report may have changed.
	Changed *wait.Signal
	Logger  hclog.Logger
}

// Session is an agent's contact with the leader, across any number of streams. It is safe for concurrent use.
type Session struct {
	config Config
	tasks  sync.WaitGroup

	// mu is also held while assignments are handed on and while a report is put together, so that no report sees half of a change.
	mu wait.Monitor
	// connected is set while the latest assignments came from a stream that is still up.
	connected bool
	roster    *nodev1.Roster
	// epoch is the newest in the journal.
	epoch uint64
	// wantedCatalog is the ID of the CPU catalog that the leader has asked for, until that is sent.
	wantedCatalog string
	// stopping is set once the agent has been told to stop, and mayStop once the leader has recorded that.
	stopping, mayStop bool
}

// New returns a Session that has no stream yet.
func New(config Config) *Session {
	return &Session{
		config: config,
		mu:     wait.Monitor{OnUpdate: config.Changed.Raise},
		roster: &nodev1.Roster{Coordinators: config.Journal.Coordinators()},
		epoch:  config.Journal.Epoch(),
	}
}

// Connected reports whether the agent has assignments from a stream that is still up.
func (s *Session) Connected() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connected
}

// AwaitConnected waits until Connected would report true.
func (s *Session) AwaitConnected(ctx context.Context) error {
	return s.mu.Await(ctx, func() bool { return s.connected })
}

// Roster returns what a leader last said about the cluster.
func (s *Session) Roster() *nodev1.Roster {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.roster
}

// Coordinators returns the addresses from the configuration, and those of the coordinators that have joined since.
func (s *Session) Coordinators() []string {
	all := slices.Concat(s.config.Coordinators, s.Roster().GetCoordinators())
	slices.Sort(all)
	return slices.Compact(all)
}

// AnnounceStop tells the leader that the agent is stopping on purpose, so that the silence which follows does not get
// the host fenced. It waits a few seconds at most.
func (s *Session) AnnounceStop(ctx context.Context) {
	s.mu.Update(func() { s.stopping = true })
	hasVMs := s.config.Workers.Count() > 0
	waiting, cancel := context.WithTimeout(ctx, stopNoticeTimeout)
	defer cancel()
	if s.mu.Await(waiting, func() bool { return s.mayStop || !s.connected && !hasVMs }) != nil && ctx.Err() == nil {
		s.config.Logger.Warn("no leader has heard that the agent is stopping, so the host may be fenced if it stays away")
	}
}

// runStream runs one stream until it ends, and returns whether it brought assignments and why it ended.
// It calls answered at the leader's first message.
func (s *Session) runStream(ctx context.Context, conn *grpc.ClientConn, answered func()) (followed bool, err error) {
	streaming, hangUp := context.WithCancel(ctx)
	defer hangUp()
	stream, err := nodev1.NewSessionServiceClient(conn).Connect(streaming)
	if err != nil {
		return false, err
	}
	s.tasks.Go(func() { s.sendReports(streaming, stream) })
	err = s.receive(ctx, s.takeLeases(streaming, stream), answered)
	s.mu.Update(func() {
		followed, s.connected = s.connected, false
		s.config.Workers.LeaderLost()
	})
	return followed, err
}

// receive always returns an error. Workers and migrations that it starts run until ctx ends, and so outlive the stream.
func (s *Session) receive(ctx context.Context, next func() (*nodev1.ConnectResponse, error), answered func()) error {
	for first := true; ; first = false {
		message, err := next()
		if err != nil {
			return err
		}
		if first {
			answered()
		}
		if roster := message.GetRoster(); roster != nil {
			s.mu.Update(func() { s.roster = roster })
			s.config.Host.WantFiles(roster.GetFiles())
			if err := s.config.Journal.SetCoordinators(roster.GetCoordinators()); err != nil {
				return s.journalFailed(ctx, err)
			}
		}
		if id := message.GetWantedCatalog(); id != "" {
			s.mu.Update(func() { s.wantedCatalog = id })
		}
		if number := message.GetRollCall(); number != 0 {
			s.config.Workers.RollCall(number)
		}
		if message.GetAssignments() != nil {
			if err := s.accept(ctx, message.GetAssignments()); err != nil {
				return s.journalFailed(ctx, err)
			}
		}
	}
}

// accept journals the position of new assignments, and then hands them on.
func (s *Session) accept(ctx context.Context, assignments *nodev1.Assignments) error {
	if err := s.config.Journal.Advance(assignments.GetPosition()); err != nil {
		return err
	}
	var forgotten []string
	s.mu.Update(func() {
		s.connected = true
		s.epoch = assignments.GetPosition().GetEpoch()
		s.mayStop = assignments.GetMayStop()
		forgotten = s.config.Migrations.Assign(ctx, assignments)
		s.config.Watches.Assign(ctx, assignments)
		s.config.Rehearsals.Assign(ctx, assignments.GetRehearsals())
		s.config.Workers.Assign(ctx, assignments)
	})
	if assignments.GetSurvey() != nil {
		s.config.Host.Refresh()
	}
	return errors.Join(s.config.Journal.ForgetHandovers(forgotten...), s.config.Workers.PruneJournal())
}
