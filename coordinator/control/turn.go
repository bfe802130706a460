// Package control holds the decisions of a cluster: what follows from a call, from an agent's
// report, and from the passing of time.
//
// It does no I/O. The leader hands a Turn the state, the time and a seed, feeds it whatever has
// happened, and gets back one log entry. Each decision is applied at once to the Turn's own copy of
// the state, so the next one sees it: many share an entry, and none can overbook another's room.
package control

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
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
	// rehearsing is set in a dry run, whose decisions the fleet must not learn of.
	rehearsing bool
	now        time.Time
	random     *rand.ChaCha8
	// user is who has made the call that is being served, if any is.
	user pki.Identity

	entry   *storev1.Entry
	size    quantity.Bytes
	changes []state.Change
	// considered counts the changes that Settle has looked at.
	considered int
	// replanned has the hosts whose drains have been planned again.
	replanned map[string]bool
}

// NewTurn begins a turn on a state, which it leaves as it is. UIDs and addresses come from the seed.
// The fleet follows the turn. Given to the next one, after this one is committed, it saves that
// indexing the state again.
func NewTurn(s *state.State, fleet *scheduler.Fleet, now time.Time, seed [32]byte) *Turn {
	t := newTurn(s, fleet, now, seed)
	fleet.Follow(t.state)
	return t
}

func newTurn(s *state.State, fleet *scheduler.Fleet, now time.Time, seed [32]byte) *Turn {
	now = now.UTC().Truncate(time.Millisecond)
	return &Turn{
		base:      s,
		state:     s.Clone(),
		fleet:     fleet,
		now:       now,
		replanned: map[string]bool{},
		random:    rand.NewChaCha8(seed),
		entry:     &storev1.Entry{FormatVersion: s.Format(), Time: timestamppb.New(now)},
	}
}

// Base returns the state that the turn began with.
func (t *Turn) Base() *state.State { return t.base }

// State returns the state as it will be once the entry is committed.
func (t *Turn) State() *state.State { return t.state }

// Entry returns the decisions so far.
func (t *Turn) Entry() *storev1.Entry { return t.entry }

// Changes returns what those decisions do to objects.
func (t *Turn) Changes() []state.Change { return t.changes }

// Full reports whether further work should wait for the next turn.
func (t *Turn) Full() bool { return t.size >= fullEntry }

// As has what follows put down to a user, or to the cluster itself if that is empty.
func (t *Turn) As(user pki.Identity) { t.user = user }

// OpenTerm announces a new leader. The first one also fixes the cluster's epoch.
func (t *Turn) OpenTerm(leader, apiAddress string) error {
	return t.decide(func(d *draft) error {
		term := d.openTerm()
		if term.Leader, term.ApiAddress, term.StartTime = leader, apiAddress, d.timestamp(); term.GetEpoch() == 0 {
			term.Epoch = d.epochAbove(0)
		}
		return nil
	})
}

// epochAbove goes by the time, so that a cluster that is made again outranks the one that its agents
// knew. The low bits are random, so that two with the same idea of the time still differ.
func (t *Turn) epochAbove(known uint64) uint64 {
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
	if t.changes = append(t.changes, changes...); !t.rehearsing {
		t.fleet.Follow(t.state, changes...)
	}
	return nil
}

// decide commits what plan drafts, unless it fails.
func (t *Turn) decide(plan func(*draft) error) error {
	d := &draft{Turn: t}
	if err := plan(d); err != nil {
		return err
	}
	return t.commit(d.command())
}

// each makes a command of every step, until the turn is full.
func (t *Turn) each(steps []func(*draft)) (unfinished bool, err error) {
	for _, step := range steps {
		if t.Full() {
			return true, nil
		}
		if err := t.decide(func(d *draft) error { step(d); return nil }); err != nil {
			return false, err
		}
	}
	return false, nil
}

// untilFull is each for work whose rest is found again at the next tick.
func (t *Turn) untilFull(steps []func(*draft)) error {
	_, err := t.each(steps)
	return err
}

// call is a request that changes something.
type call interface {
	proto.Message
	GetRequestId() string
}

// serve is decide for a call, which takes effect once however often it is sent. It returns the
// names of the objects that the call created, now or the first time.
func (t *Turn) serve(request call, plan func(*draft) error) (created []string, err error) {
	digest, err := digestOf(request)
	if err != nil {
		return nil, err
	}
	if earlier := t.state.Request(request.GetRequestId()); earlier != nil {
		if !bytes.Equal(earlier.GetDigest(), digest) {
			return nil, apierror.New(apierror.RequestIDReused, "the request ID %q was used for a different request; give each its own", request.GetRequestId())
		}
		return earlier.GetCreated(), nil
	}
	d := &draft{Turn: t}
	if err := plan(d); err != nil {
		return nil, err
	}
	d.auditCall(request)
	command := d.command()
	if err := t.checkAtWork(command); err != nil {
		return nil, err
	}
	if size := quantity.Bytes(proto.Size(command)); size > maxCall {
		return nil, apierror.New(apierror.Invalid, "this call would store %d KiB at once, and the limit is %s; split it", size/quantity.KiB, maxCall)
	}
	for _, w := range command.GetWrites() {
		if w.GetVersion() == 0 && t.state.Get(w.GetKind(), w.GetName()) == nil {
			created = append(created, qualifiedName(w.GetKind(), w.GetName()))
		}
	}
	if request.GetRequestId() != "" && (len(command.GetWrites())+len(command.GetPrincipals()) > 0 || command.GetTerm() != nil) {
		command.Request = &storev1.Request{Id: request.GetRequestId(), Digest: digest, Created: created}
	}
	return created, t.commit(command)
}

func digestOf(request call) ([]byte, error) {
	if request.GetRequestId() == "" {
		return nil, nil
	}
	data, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte(proto.MessageName(request)), request)
	if err != nil {
		return nil, fmt.Errorf("encode the request: %w", err)
	}
	sum := sha256.Sum256(data)
	return sum[:16], nil
}

// rehearsal returns a turn whose decisions go nowhere if dryRun is set, and otherwise t.
func (t *Turn) rehearsal(dryRun bool) *Turn {
	if !dryRun {
		return t
	}
	var seed [32]byte
	_, _ = t.random.Read(seed[:]) // it never fails
	base := t.state
	t.state = base.Clone() // base is shared now, so it may not be changed again
	t.fleet.Follow(t.state)
	dry := newTurn(base, t.fleet, t.now, seed)
	dry.rehearsing, dry.user = true, t.user
	return dry
}

func (t *Turn) newUID() string { return uuid.Must(uuid.NewRandomFromReader(t.random)).String() }

func (t *Turn) timestamp() *timestamppb.Timestamp { return t.entry.GetTime() }
