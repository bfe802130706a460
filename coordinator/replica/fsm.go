package replica

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/state"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
)

// fsm applies the log. After an entry or a snapshot that it cannot read it applies nothing more,
// because skipping one would make this member's state differ from the others'.
type fsm struct {
	feed   *feed
	logger hclog.Logger
	// staged collects the parts of a snapshot file that is being restored through the log.
	staged []byte
	// proposed is the entry that this member is committing as leader.
	proposed atomic.Pointer[proposal]
	// The backlog is what has been applied since the last snapshot.
	backlogBytes, backlogEntries atomic.Int64

	failOnce sync.Once
	failed   chan struct{}
	err      error
}

// Decision is a log entry, with the state that the leader applied it to, and the resulting state and changes.
type Decision interface {
	Entry() *storev1.Entry
	Base() *state.State
	State() *state.State
	Changes() []state.Change
}

type proposal struct {
	Decision
	data []byte
}

func newFSM(logger hclog.Logger) *fsm {
	return &fsm{feed: newFeed(state.New()), logger: logger, failed: make(chan struct{})}
}

func (f *fsm) fail(err error) error {
	f.failOnce.Do(func() { f.err = err; close(f.failed) })
	return f.err
}

func (f *fsm) failure() error {
	select {
	case <-f.failed:
		return f.err
	default:
		return nil
	}
}

// Apply returns nil or an error.
func (f *fsm) Apply(log *raft.Log) any {
	if err := f.failure(); err != nil {
		return err
	}
	f.backlogBytes.Add(int64(len(log.Data)))
	f.backlogEntries.Add(1)
	// state.Apply gives the same for the same state and entry, so the leader need not do it twice.
	if p := f.proposed.Swap(nil); p != nil && p.Base() == f.feed.latest() && bytes.Equal(p.data, log.Data) {
		f.staged = nil
		f.feed.publish(p.State(), p.Changes())
		return nil
	}
	entry := new(storev1.Entry)
	if err := proto.Unmarshal(log.Data, entry); err != nil {
		return f.fail(fmt.Errorf("log entry %d is damaged: %w", log.Index, err))
	}
	if err := state.CheckFormat(fmt.Sprintf("log entry %d", log.Index), entry.GetFormatVersion()); err != nil {
		return f.fail(err)
	}
	if part := entry.GetReplacement(); part != nil {
		return f.stage(log.Index, part)
	}
	f.staged = nil
	next := f.feed.latest().Clone()
	var all []state.Change
	var refused error
	for _, command := range entry.GetCommands() {
		changes, err := next.Apply(command, entry.GetTime())
		if errors.Is(err, state.ErrNewerFormat) {
			return f.fail(fmt.Errorf("log entry %d: %w", log.Index, err))
		} else if err != nil {
			// Every member refuses it alike. The leader planned on a state that had moved on.
			f.logger.Warn("a command was refused", "index", log.Index, "error", err)
			refused = err
		}
		all = append(all, changes...)
	}
	f.feed.publish(next, all)
	return refused
}

func (f *fsm) stage(index uint64, part *storev1.Replacement) error {
	if part.GetOffset() == 0 {
		f.staged = nil
	}
	if part.GetOffset() != uint64(len(f.staged)) {
		f.staged = nil
		return errors.New("the restore was interrupted")
	}
	f.staged = append(f.staged, part.GetData()...)
	if !part.GetLast() {
		return nil
	}
	file, err := backup.Read(bytes.NewReader(f.staged))
	f.staged = nil
	if err != nil {
		return f.fail(fmt.Errorf("the restore that ends in log entry %d: %w", index, err))
	}
	f.feed.reset(file.State)
	return nil
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	if f.staged != nil {
		return nil, errors.New("a restore is under way") // a member that began from this snapshot would lack its first parts
	}
	f.backlogBytes.Store(0)
	f.backlogEntries.Store(0)
	return snapshot{f.feed.latest()}, f.failure()
}

func (f *fsm) Restore(from io.ReadCloser) error {
	restored, err := state.ReadSnapshot(from)
	if errors.Is(err, state.ErrNewerFormat) {
		return f.fail(err)
	} else if err != nil {
		return err // Raft tries an older snapshot, or the leader sends another
	}
	f.staged = nil
	f.feed.reset(restored)
	return nil
}

// snapshot is written while later entries are applied, which a State's immutability makes safe.
type snapshot struct{ state *state.State }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := s.state.WriteSnapshot(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}
