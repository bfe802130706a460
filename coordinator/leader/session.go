package leader

import (
	"context"
	"sync"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// session is one agent's stream. Only the latest message is kept in each direction, so a slow agent holds nothing up.
type session struct {
	host string
	// issued is when the agent's certificate was issued.
	issued time.Time
	end    context.CancelCauseFunc
	offers chan *state.State
	// wants has the ID of a CPU catalog to ask the agent for.
	wants     chan string
	rollCalls chan uint64
	leases    chan *nodev1.Lease
	// greeted is set once a report has been accepted, and instructed once that is committed. asked is
	// the last roll call that was put to it. They are guarded by agents.mu.
	greeted, instructed bool
	asked               uint64

	mu     sync.Mutex
	heard  time.Time
	report *nodev1.Report
	// catalog is the one that the report refers to, until the state has it.
	catalog  *droverv1.CPUCatalog
	progress map[string]*droverv1.MigrationProgress
	work     map[string]*droverv1.OperationProgress
	// withheld is set while a newer report waits for its catalog.
	withheld bool
	// read is the last report that control has taken in whole.
	read *nodev1.Report
	// rollCall is the last that the agent has answered, and answered the last whose report has been read.
	rollCall, answered uint64
}

// Serve runs the stream of a host's agent until it or the term ends.
func (t *Term) Serve(host string, issued time.Time, stream nodev1.SessionService_ConnectServer) error {
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	s := &session{
		host: host, issued: issued, end: end, offers: make(chan *state.State, 1), wants: make(chan string, 1), rollCalls: make(chan uint64, 1),
		leases: make(chan *nodev1.Lease, 1), heard: time.Now(),
	}
	if err := t.agents.join(s); err != nil {
		return err
	}
	defer func() {
		t.agents.leave(s, absence{time.Now(), time.Now().Add(reconnectLimit), "its agent has disconnected", false})
	}()
	go func() { end(t.receive(s, stream)) }()

	var sent *nodev1.Assignments
	var told *nodev1.Roster
	for {
		select {
		case <-ctx.Done():
			t.logger.Debug("an agent's stream has ended", "host", host, "reason", context.Cause(ctx))
			return context.Cause(ctx)
		case <-t.over:
			return ErrOver
		case id := <-s.wants:
			if err := stream.Send(&nodev1.ConnectResponse{WantedCatalog: id}); err != nil {
				return err
			}
		case number := <-s.rollCalls:
			if err := stream.Send(&nodev1.ConnectResponse{RollCall: number}); err != nil {
				return err
			}
		case lease := <-s.leases:
			if err := stream.Send(&nodev1.ConnectResponse{Lease: lease}); err != nil {
				return err
			}
		case committed := <-s.offers:
			news := new(nodev1.ConnectResponse)
			if next := control.Assignments(committed, host); sent == nil || !sameOrders(sent, next) {
				news.Assignments, sent = next, next
			}
			if roster := t.roster.Load(); roster != told {
				news.Roster, told = roster, roster
			}
			if news.GetAssignments() == nil && news.GetRoster() == nil {
				continue
			}
			if err := stream.Send(news); err != nil {
				return err
			}
		}
	}
}

// sameOrders ignores the revision, which moves with every change to the cluster. No one else may be reading next.
func sameOrders(sent, next *nodev1.Assignments) bool {
	revision := next.GetPosition().GetRevision()
	defer func() { next.Position.Revision = revision }()
	next.Position.Revision = sent.GetPosition().GetRevision()
	return object.Same(sent, next)
}

func (t *Term) receive(s *session, stream nodev1.SessionService_ConnectServer) error {
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		state.ShareLists(message.GetReport().GetHost())
		if s.take(message, t.replica.State()) {
			t.agents.markUnread(s)
		}
		if s.takeAnswer(message) {
			t.agents.wake()
		}
		if sample := message.GetLoad(); sample != nil {
			t.load.add(t.replica.State(), s.host, sample)
		}
		if request := message.GetLease(); request != 0 {
			t.agents.askLease(s, request)
		}
	}
}

// take stores a message, and reports whether it has a report to apply. If the report refers to a CPU catalog that the
// cluster lacks, take asks for that first. Agents do not send catalogs unasked, as they would be most of a new leader's
// work.
func (s *session) take(message *nodev1.ConnectRequest, committed *state.State) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard, s.progress, s.work = time.Now(), message.GetProgress(), message.GetWork()
	report := message.GetReport()
	id := report.GetHost().GetCpuCatalog()
	switch {
	case report == nil:
		if s.catalog != nil && !committed.LacksCatalog(s.report.GetHost().GetCpuCatalog()) {
			s.catalog = nil
		}
		return false
	case !committed.LacksCatalog(id):
		s.catalog = nil
	case message.GetCpuCatalog() != nil:
		s.catalog = message.GetCpuCatalog()
	case s.catalog == nil || id != s.report.GetHost().GetCpuCatalog():
		s.withheld = true
		replace(s.wants, id)
		return false
	}
	s.report, s.withheld = report, false
	return true
}

func (s *session) latest() (_ *nodev1.Report, _ *droverv1.CPUCatalog, rollCall uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.report, s.catalog, s.rollCall
}

func (s *session) lastHeard() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heard
}

// offer is called by the turns' goroutine alone.
func (s *session) offer(committed *state.State) { replace(s.offers, committed) }

// replace puts a value into a channel of capacity one, discarding any that waits there. The channel must have no other
// sender.
func replace[T any](slot chan T, value T) {
	select {
	case <-slot:
	default:
	}
	slot <- value
}

// Progress returns the latest sample of a migration, or nil.
func (t *Term) Progress(m *droverv1.Migration) (progress *droverv1.MigrationProgress) {
	t.inSession(m.GetStatus().GetSource(), func(s *session) { progress = s.progress[m.GetMetadata().GetUid()] })
	return progress
}

// WorkProgress returns how far the work on a VM's disks has come, or nil.
func (t *Term) WorkProgress(vm *droverv1.VirtualMachine) (progress *droverv1.OperationProgress) {
	t.inSession(state.WorkOf(vm).GetHost(), func(s *session) { progress = s.work[vm.GetMetadata().GetUid()] })
	return progress
}

// inSession calls read with the session of a host locked, if it has one.
func (t *Term) inSession(host string, read func(*session)) {
	t.agents.mu.Lock()
	s := t.agents.sessions[host]
	t.agents.mu.Unlock()
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		read(s)
	}
}
