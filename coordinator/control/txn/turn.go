package txn

import (
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/quantity"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
)

// An entry stays under 512 KiB: a Turn is full at fullEntry, and no call adds more than maxCall.
const (
	fullEntry = 128 * quantity.KiB
	maxCall   = 320 * quantity.KiB
)

// Turn gathers the decisions of one log entry.
type Turn struct {
	base, state *state.State
	fleet       *scheduler.Fleet
	// detached is set if the decisions will not be committed to the fleet's history, so the fleet must not follow them.
	detached bool
	now      time.Time
	random   *rand.ChaCha8
	user     pki.Identity

	entry   *storev1.Entry
	size    quantity.Bytes
	changes []state.Change
	// taken counts the changes that TakeChanges has returned.
	taken int

	backlog *Backlog
	// workBefore is the fleet's count of work when the turn began, and spent is the work that Spend has counted since.
	workBefore, spent int
}

// NewTurn begins a turn on a state, which it leaves unchanged. UIDs and addresses come from the seed. The fleet follows
// the turn's decisions. Passing the same fleet to the next turn saves indexing the state again.
func NewTurn(s *state.State, fleet *scheduler.Fleet, now time.Time, seed [32]byte) *Turn {
	t := newTurn(s, fleet, now, seed)
	t.workBefore = fleet.Work()
	fleet.Follow(t.state)
	return t
}

// NewDetached begins a turn on a state that is not the cluster's, as a restore does. It has no fleet, and so cannot place VMs.
func NewDetached(s *state.State, now time.Time, seed [32]byte) *Turn {
	t := newTurn(s, nil, now, seed)
	t.detached = true
	return t
}

func newTurn(s *state.State, fleet *scheduler.Fleet, now time.Time, seed [32]byte) *Turn {
	now = now.UTC().Truncate(time.Millisecond)
	return &Turn{
		base:    s,
		state:   s.Clone(),
		fleet:   fleet,
		now:     now,
		backlog: new(Backlog),
		random:  rand.NewChaCha8(seed),
		entry:   &storev1.Entry{FormatVersion: s.Format(), Time: timestamppb.New(now)},
	}
}

// Base returns the state that the turn began with.
func (t *Turn) Base() *state.State { return t.base }

// State returns the state as it will be once the entry is committed.
func (t *Turn) State() *state.State { return t.state }

// Fleet returns the scheduler's index of the state.
func (t *Turn) Fleet() *scheduler.Fleet { return t.fleet }

// Now returns the time of the turn. It does not advance.
func (t *Turn) Now() time.Time { return t.now }

// Random returns the turn's seeded source of random bytes.
func (t *Turn) Random() *rand.ChaCha8 { return t.random }

// User returns who made the call that is being served. It is empty for the cluster's own decisions.
func (t *Turn) User() pki.Identity { return t.user }

// Scope returns what that user has to do with.
func (t *Turn) Scope() tenancy.Scope { return tenancy.ScopeOf(t.state, t.user) }

// Entry returns the decisions so far.
func (t *Turn) Entry() *storev1.Entry { return t.entry }

// Changes returns what those decisions do to objects.
func (t *Turn) Changes() []state.Change { return t.changes }

// TakeChanges returns the changes that it has not returned before.
func (t *Turn) TakeChanges() []state.Change {
	changes := t.changes[t.taken:]
	t.taken = len(t.changes)
	return changes
}

// Full reports whether the entry is so large that further work should wait for the next turn.
func (t *Turn) Full() bool { return t.size >= fullEntry }

// As attributes the decisions that follow to a user, or to the cluster itself if the identity is empty.
func (t *Turn) As(user pki.Identity) { t.user = user }

// OpenTerm announces a new leader. The first one also fixes the cluster's epoch.
func (t *Turn) OpenTerm(leader, apiAddress string) error {
	return t.Decide(func(d *Draft) error {
		term := d.EditTerm()
		term.Leader = leader
		term.ApiAddress = apiAddress
		term.StartTime = d.Timestamp()
		if term.GetEpoch() == 0 {
			term.Epoch = d.EpochAbove(0)
		}
		return nil
	})
}

// EpochAbove returns a new epoch that is greater than a known one. It is based on the time, so a cluster that is formed
// again outranks the one that its agents knew. Its low bits are random, so two clusters with the same clock still
// differ.
func (t *Turn) EpochAbove(known uint64) uint64 {
	const randomBits = 16
	return max(uint64(t.now.UnixMilli()), known>>randomBits+1)<<randomBits | t.random.Uint64()%(1<<randomBits)
}

func (t *Turn) commit(command *storev1.Command) error {
	size := quantity.Bytes(proto.Size(command))
	if size == 0 {
		return nil
	}
	if err := t.checkKinds(command); err != nil {
		return err
	}
	changes, err := t.state.Apply(command, t.entry.GetTime())
	if err != nil {
		return err
	}
	t.entry.FormatVersion, t.entry.Commands = t.state.Format(), append(t.entry.Commands, command)
	t.size += size
	t.changes = append(t.changes, changes...)
	if !t.detached {
		t.fleet.Follow(t.state, changes...)
	}
	return nil
}

// Decide adds one command to the entry, with the changes that plan makes to a draft. If plan fails, nothing is added.
func (t *Turn) Decide(plan func(*Draft) error) error {
	d := &Draft{Turn: t}
	if err := plan(d); err != nil {
		return err
	}
	return t.commit(d.command())
}

// EachStep makes a command of every step. It reports unfinished if the turn became Full first.
func (t *Turn) EachStep(steps []func(*Draft)) (unfinished bool, err error) {
	for _, step := range steps {
		if t.Full() {
			return true, nil
		}
		if err := t.Decide(func(d *Draft) error { step(d); return nil }); err != nil {
			return false, err
		}
	}
	return false, nil
}

// UntilFull is EachStep for work that the next tick will find again if it is left undone.
func (t *Turn) UntilFull(steps []func(*Draft)) error {
	_, err := t.EachStep(steps)
	return err
}

// NewUID returns a random UUID from the turn's seed.
func (t *Turn) NewUID() string { return uuid.Must(uuid.NewRandomFromReader(t.random)).String() }

// Timestamp returns Now as a message.
func (t *Turn) Timestamp() *timestamppb.Timestamp { return t.entry.GetTime() }

// HostReady reports whether a host exists and can be given work.
func (t *Turn) HostReady(host string) bool { return t.state.Host(host).Ready() }
