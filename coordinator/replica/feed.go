package replica

import (
	"slices"
	"sync"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
)

// A watch that is at most keptChanges behind can always resume.
const keptChanges = 4096

// feed holds the latest state and the changes that led to it. Every member has one, so a watch can
// resume on a new leader.
type feed struct {
	mu    sync.Mutex
	state *state.State
	// changes have consecutive revisions, and the last is the state's.
	changes []state.Change
	more    chan struct{}
}

func newFeed(s *state.State) *feed { return &feed{state: s, more: make(chan struct{})} }

func (f *feed) latest() *state.State {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state
}

func (f *feed) publish(s *state.State, changes []state.Change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.changes) > 2*keptChanges {
		f.changes = slices.Clone(f.changes[len(f.changes)-keptChanges:])
	}
	f.state, f.changes = s, append(f.changes, changes...)
	f.wake()
}

func (f *feed) reset(s *state.State) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state, f.changes = s, nil
	f.wake()
}

func (f *feed) wake() {
	close(f.more)
	f.more = make(chan struct{})
}

func (f *feed) after(revision uint64) ([]state.Change, <-chan struct{}, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	latest := f.state.Revision()
	oldest := latest - uint64(len(f.changes))
	if revision < oldest || revision > latest {
		return nil, nil, apierror.New(apierror.RevisionGone, "a watch can resume from revisions %d to %d, and not from %d; list again",
			oldest, latest, revision)
	}
	return slices.Clip(f.changes[revision-oldest:]), f.more, nil
}
