// Package replica keeps a coordinator's copy of the state in step with the others', through Raft.
// It is the only importer of the Raft library.
package replica

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	keptSnapshots = 2
	cachedEntries = 512
	ioTimeout     = 10 * time.Second
)

// Config describes one member.
type Config struct {
	Dir string
	// Credentials also give the member its name.
	Credentials *pki.Credentials
	// Listener takes the other members' connections, which they make to Address.
	Listener net.Listener
	Address  string
	// InitialMembers form a new cluster if Dir holds nothing.
	InitialMembers    []*droverv1.Member
	SnapshotThreshold uint64
	Logger            hclog.Logger
}

// Replica is a running member.
type Replica struct {
	name      string
	raft      *raft.Raft
	fsm       *fsm
	store     *raftboltdb.BoltStore
	transport *raft.NetworkTransport
}

// Open starts a member from its directory. It takes over the listener.
func Open(config Config) (_ *Replica, err error) {
	r := &Replica{name: config.Credentials.Identity.Name, fsm: newFSM(config.Logger)}
	r.transport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: newStream(config), MaxPool: 3, Timeout: ioTimeout, Logger: config.Logger,
	})
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	if r.store, err = openStore(config.Dir); err != nil {
		return nil, err
	}
	logs, err := raft.NewLogCache(cachedEntries, r.store)
	if err != nil {
		return nil, err
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(config.Dir, keptSnapshots, config.Logger)
	if err != nil {
		return nil, err
	}

	options := raft.DefaultConfig()
	options.LocalID, options.Logger = raft.ServerID(r.name), config.Logger
	options.SnapshotThreshold, options.TrailingLogs = config.SnapshotThreshold, config.SnapshotThreshold
	options.SnapshotInterval = 5 * time.Second // how often the threshold is looked at

	if exists, err := raft.HasExistingState(logs, r.store, snapshots); err != nil {
		return nil, fmt.Errorf("read %s: %w", config.Dir, err)
	} else if !exists {
		var members raft.Configuration
		for _, m := range config.InitialMembers {
			members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(m.GetName()), Address: raft.ServerAddress(m.GetRaftAddress())})
		}
		if err := raft.BootstrapCluster(options, logs, r.store, snapshots, r.transport, members); err != nil {
			return nil, fmt.Errorf("form a new cluster: %w", err)
		}
	}
	if r.raft, err = raft.NewRaft(options, r.fsm, logs, r.store, snapshots, r.transport); err != nil {
		return nil, fmt.Errorf("open %s: %w", config.Dir, errors.Join(r.fsm.failure(), err))
	}
	return r, nil
}

func openStore(dir string) (*raftboltdb.BoltStore, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "raft.db")
	store, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{Timeout: time.Second}})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%s is in use by another drover-coordinator", path)
	} else if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return store, nil
}

// Close stops the member.
func (r *Replica) Close() error {
	var errs []error
	if r.raft != nil {
		errs = append(errs, r.raft.Shutdown().Error())
	}
	errs = append(errs, r.transport.Close())
	if r.store != nil {
		errs = append(errs, r.store.Close())
	}
	return errors.Join(errs...)
}

// Run calls lead for each term in which this member leads, once its state holds everything that
// was ever committed. The context that lead gets ends with the term. Run returns when ctx ends, or
// with an error when the log holds something that this release must not apply.
func (r *Replica) Run(ctx context.Context, lead func(context.Context)) error {
	endTerm := func() {}
	defer func() { endTerm() }()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-r.fsm.failed:
			return r.fsm.failure()
		case leading := <-r.raft.LeaderCh():
			// Two wins in a row mean that a loss between them was missed, so a term ends either way.
			if endTerm(); leading {
				endTerm = r.beginTerm(ctx, lead)
			}
		}
	}
}

func (r *Replica) beginTerm(ctx context.Context, lead func(context.Context)) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		// lead returns early after a failed commit. If this is still the leader, it starts afresh.
		for ctx.Err() == nil && r.raft.Barrier(0).Error() == nil && r.fsm.failure() == nil {
			lead(ctx)
		}
	}()
	return func() { cancel(); <-done }
}

// Commit replicates an entry and applies it.
func (r *Replica) Commit(entry *storev1.Entry) error {
	data, err := proto.Marshal(entry)
	if err != nil {
		return fmt.Errorf("encode a log entry: %w", err)
	}
	future := r.raft.Apply(data, ioTimeout)
	if err := future.Error(); errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrEnqueueTimeout) {
		return r.noLeader(err)
	} else if err != nil {
		return apierror.New(apierror.OutcomeUnknown, "the change may or may not have been made: %v", err)
	}
	if err, ok := future.Response().(error); ok {
		return apierror.New(apierror.OutcomeUnknown, "the change may or may not have been made: %v", err)
	}
	return nil
}

// VerifyLeader asks a quorum whether this member still leads.
func (r *Replica) VerifyLeader() error {
	if err := r.raft.VerifyLeader().Error(); err != nil {
		return r.noLeader(err)
	}
	return nil
}

func (r *Replica) noLeader(err error) error {
	return apierror.New(apierror.NoLeader, "coordinator %s no longer leads: %v", r.name, err)
}

// Name returns this member's name.
func (r *Replica) Name() string { return r.name }

// Leader returns the present leader's announcement, or nil while there is none.
func (r *Replica) Leader() *storev1.Term {
	_, leader := r.raft.LeaderWithID()
	if term := r.State().Term(); leader != "" && term.GetLeader() == string(leader) {
		return term
	}
	return nil
}

// Members returns the cluster's members, by name.
func (r *Replica) Members() []*droverv1.Member {
	var members []*droverv1.Member
	for _, server := range r.raft.GetConfiguration().Configuration().Servers {
		members = append(members, &droverv1.Member{Name: string(server.ID), RaftAddress: string(server.Address)})
	}
	slices.SortFunc(members, func(a, b *droverv1.Member) int { return strings.Compare(a.GetName(), b.GetName()) })
	return members
}

// State returns the latest state that this member has applied.
func (r *Replica) State() *state.State { return r.fsm.feed.latest() }

// ChangesAfter returns the changes after a revision, and a channel that is closed when there are more.
func (r *Replica) ChangesAfter(revision uint64) ([]state.Change, <-chan struct{}, error) {
	return r.fsm.feed.after(revision)
}
