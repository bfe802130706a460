package replica

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/drover-kvm/drover/coordinator/state"
)

// Recover turns a stopped member into a cluster of one, with its state passed through restore. That
// state has all of the member's log, committed or not, and may lack what the others acknowledged without it.
// It returns the members that are left behind. Listener is not used.
func Recover(config Config, restore func(*state.State) (*state.State, error)) (others []string, err error) {
	f := newFSM(config.Logger)
	s, err := openStore(config.Dir, config.Logger, f.fail)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if s.blank() {
		return nil, fmt.Errorf("%s holds no log; recover a coordinator that has one, or restore a snapshot into a new cluster", config.Dir)
	}
	_, transport := raft.NewInmemTransport(raft.ServerAddress(config.Address))
	var before raft.Configuration
	if err := catchPanic(func() (err error) {
		before, err = raft.GetConfiguration(config.options(), newFSM(config.Logger), s, s, s.snapshots, transport)
		return err
	}); err != nil {
		return nil, s.damaged(err)
	}
	self := raft.Server{ID: config.options().LocalID, Address: raft.ServerAddress(config.Address)}
	for _, server := range before.Servers {
		if server.ID != self.ID {
			others = append(others, string(server.ID))
			if s.remember(leftBehind, string(server.ID)) != nil {
				return nil, f.failure()
			}
		}
	}
	err = raft.RecoverCluster(config.options(), recovering{f, restore}, s, s, s.snapshots, transport,
		raft.Configuration{Servers: []raft.Server{self}})
	return others, cmp.Or(f.failure(), err)
}

// recovering is asked for one snapshot, once it has applied the whole log.
type recovering struct {
	*fsm
	restore func(*state.State) (*state.State, error)
}

func (r recovering) Snapshot() (raft.FSMSnapshot, error) {
	if err := r.failure(); err != nil {
		return nil, err
	}
	restored, err := r.restore(r.feed.latest())
	return snapshot{restored}, err
}
