package sim

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// controlPlane is the coordinators' end of a link.
const controlPlane = "coordinators"

// silenceLimit is shorter than the leader's own, so that more hosts are wrongly thought to be silent.
const silenceLimit = 4 * time.Second

// coordinators stand for Raft and package leader: a committed state, and a leader that comes and goes.
type coordinators struct {
	state   *state.State
	fleet   *scheduler.Fleet
	backlog txn.Backlog
	// plan is being made for a drain, outside the turns.
	plan *jobctl.Plan
	// leading is unset during an election, or the loss of the quorum.
	leading bool
	// diesInCommit has the leader die during its next commit.
	diesInCommit bool
	heard        map[string]time.Time
	tries        []*fenceTry
	// upgraded is set once every coordinator has this build's feature level.
	upgraded bool
	// clock is the present leader's.
	clock clock
}

// stream joins an agent to one leader. It keeps its order, and its messages may arrive long after that leader is gone.
type stream struct {
	up     []*nodev1.Report
	down   []*nodev1.Assignments
	leases []*nodev1.Lease
	// reported and sent are the latest that each end has written, and latest what the leader has read.
	reported, latest *nodev1.Report
	sent             *nodev1.Assignments
	greeted, ended   bool
}

// live reports whether there is a stream whose first report the leader has accepted.
func (s *stream) live() bool { return s != nil && s.greeted && !s.ended }

type fenceTry struct {
	host    *host
	attempt *droverv1.Fence
	// began is when this leader first saw the attempt, by its own clock.
	began time.Time
	// made is set once the fence agent has run. The host may boot again before the result is committed.
	made    bool
	failure error
}

func (w *world) seed() (seed [32]byte) {
	binary.BigEndian.PutUint64(seed[:], w.random.Uint64())
	return seed
}

func (w *world) elect() {
	w.leading, w.clock = true, w.newClock()
	w.fleet = scheduler.Of(w.state)
	w.heard = map[string]time.Time{}
	for _, h := range w.hosts {
		w.heard[h.name] = w.now
	}
	w.backlog, w.plan = txn.Backlog{}, nil
	w.tell("a leader is elected")
	w.upgraded = w.upgraded || w.calm || w.chance(80)
	w.must(w.turn(func(t *txn.Turn) error {
		err := t.OpenTerm("c1", "c1:7420")
		if err == nil && w.upgraded {
			err = t.RaiseLevel(version.CurrentLevel())
		}
		return err
	}))
}

func (w *world) loseLeader() {
	w.leading = false
	w.diesInCommit = false
	w.tries = nil
	for _, h := range w.hosts {
		h.hangUp()
	}
}

var errUnknown = errors.New("the outcome is unknown")

// must takes the error of a decision that should succeed in any state.
func (w *world) must(err error) {
	if err != nil && !errors.Is(err, errUnknown) {
		w.breaks("the leader cannot decide: %v", err)
	}
}

// turn commits a decision and its consequences, and only then instructs the agents.
func (w *world) turn(decide func(*txn.Turn) error) error {
	if !w.leading {
		return errUnknown
	}
	t := txn.NewTurn(w.state, w.fleet, w.now, w.seed())
	t.Resume(&w.backlog)
	refusal := decide(t)
	_, err := control.Settle(t, false)
	w.must(err)
	if len(t.Entry().GetCommands()) == 0 {
		return refusal
	}
	if w.diesInCommit && w.chance(50) {
		w.tell("the leader dies, and its entry is lost")
		w.loseLeader()
		return errUnknown
	}
	w.state = t.State()
	for _, command := range t.Entry().GetCommands() {
		for _, event := range command.GetEvents() {
			w.Seen[event.GetReason()]++
			w.tell("%s %s: %s", event.GetReason(), event.GetName(), event.GetMessage())
		}
	}
	if w.diesInCommit {
		w.Seen["ambiguous commit"]++
		w.tell("the leader dies, and its entry is committed")
		w.loseLeader()
		return errUnknown
	}
	w.instruct()
	return refusal
}

func (w *world) instruct() {
	for _, h := range w.hosts {
		stored := w.state.Host(h.name)
		w.tries = slices.DeleteFunc(w.tries, func(try *fenceTry) bool {
			return try.host == h && (stored == nil || !hostctl.SameAttempt(try.attempt, stored.Status().GetFence()))
		})
		if hostctl.Fencing(stored) && !slices.ContainsFunc(w.tries, func(try *fenceTry) bool { return try.host == h }) {
			w.tries = append(w.tries, &fenceTry{host: h, attempt: stored.Status().GetFence(), began: w.clock.now()})
		}
		if s := h.stream(); s.live() {
			next := control.Assignments(w.state, h.name)
			if s.sent != nil {
				s.sent.Position = next.GetPosition()
			}
			if !proto.Equal(s.sent, next) || w.state.Term().GetEpoch() != h.journal.position.GetEpoch() {
				s.sent, s.down = proto.CloneOf(next), append(s.down, next)
			}
		}
	}
}

// readReport gives control the latest report of a stream, which may be a repeat.
func (w *world) readReport(h *host, s *stream) {
	if err := hostctl.Admit(w.state, h.name, s.latest); err != nil {
		s.ended = true
		return
	}
	w.heard[h.name] = w.now
	for unfinished := true; unfinished && !s.ended && w.Broken == ""; {
		w.must(w.turn(func(t *txn.Turn) (err error) {
			unfinished, err = control.Report(t, h.name, s.latest, nil)
			return err
		}))
	}
	if !s.greeted && !s.ended {
		s.greeted = true
		w.instruct()
	}
	if w.leading {
		w.callRoll()
	}
}

func (w *world) tick(d time.Duration) {
	w.pass(d)
	if !w.leading {
		return
	}
	for _, h := range w.hosts {
		stored := w.state.Host(h.name)
		if s := h.stream(); s.live() && !w.cut[link(h.name, controlPlane)] && !h.agent.frozen {
			w.readReport(h, s)
			if s.live() {
				h.askLease(s)
			}
		} else if w.now.Sub(w.heard[h.name]) > silenceLimit && stored != nil && stored.Status().GetSilentSince() == nil {
			h.hangUp()
			w.must(w.turn(func(t *txn.Turn) error { _, err := hostctl.Silent(t, h.name, "silent", w.heard[h.name]); return err }))
		}
	}
	w.must(w.turn(func(t *txn.Turn) error {
		_, err := control.Settle(t, true)
		jobctl.Review(t)
		return errors.Join(err, control.Tick(t), w.takePlan(t))
	}))
	if w.leading {
		w.callRoll()
	}
}

// callRoll ends a roll call once every host that has to answer is connected. Without virsh, none has a guest to own up to.
func (w *world) callRoll() {
	absent := slices.ContainsFunc(vmctl.RollCallHosts(w.state), func(name string) bool { return !w.host(name).stream().live() })
	if vmctl.AwaitsRollCall(w.state, 0) && !absent {
		w.Seen["roll call"]++
		w.must(w.turn(func(t *txn.Turn) error { _, err := vmctl.EndRollCall(t, t.State().Revision()); return err }))
	}
}

func (w *world) advanceFences() {
	switch try := pick(w, w.tries); {
	case try == nil:
	case try.attempt.GetWatchdogWait() != nil: // such a host has no BMC
		w.awaitWatchdog(try)
	case try.made:
		w.must(w.turn(func(t *txn.Turn) error { return hostctl.FenceTried(t, try.host.name, try.attempt, try.failure) }))
	case w.sabotage == SilenceIsDeath:
		try.made = true
	default:
		try.made = true
		if !w.calm && w.chance(25) {
			try.failure = errors.New("the device does not answer")
		}
		if try.failure == nil || w.chance(50) {
			try.host.powerOff()
		}
	}
}

// restore replaces the state, in this cluster or in one that has been made again, whose clock may be far behind.
func (w *world) restore(file backup.File) {
	current, now := w.state, w.now
	if w.chance(50) {
		current = state.New()
		if w.chance(50) {
			now = file.Time
		}
	}
	restored, err := restore.Restore(file, current, "operator", now, w.seed())
	w.must(err)
	if err == nil {
		w.tell("the snapshot of %s is restored", file.Time.Format("04:05"))
		w.Seen["restore"]++
		w.loseLeader()
		w.state = restored
	}
}

// takePlan gives the turn the plan that was begun at an earlier tick, and begins the next.
func (w *world) takePlan(t *txn.Turn) (err error) {
	if w.plan != nil {
		err = jobctl.TakePlan(t, *w.plan)
		w.plan = nil
	}
	if request, wanted := w.backlog.NextPlan(); wanted {
		w.plan = new(jobctl.MakePlan(scheduler.Of(w.state), request))
	}
	return err
}

// drain plans on the committed state, as the leader does.
func (w *world) drain(t *txn.Turn, request *droverv1.DrainRequest) (*droverv1.DrainResponse, error) {
	plan, err := jobctl.PlanDrain(scheduler.Of(w.state), request)
	if err != nil {
		return nil, err
	}
	return jobctl.Drain(t, request, plan)
}
