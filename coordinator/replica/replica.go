// Package replica keeps a coordinator's copy of the state in step with the others', through Raft.
// It is the only importer of the Raft library.
package replica

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// DefaultPort is the port at which members reach each other.
const DefaultPort = "7421"

const (
	cachedEntries = 64
	ioTimeout     = 10 * time.Second
	// A leader's death is noticed within three times electionTimeout.
	electionTimeout = 500 * time.Millisecond
	// partSize keeps the entries of a restore under 512 KiB.
	partSize = 256 << 10
)

// Config describes one member.
type Config struct {
	Dir string
	// Credentials also give the member its name.
	Credentials *pki.Credentials
	// Listener accepts the other members' connections. They dial Address.
	Listener net.Listener
	Address  string
	// Dialer connects to the other members.
	Dialer client.Dialer
	// APIAddress is told to the other members.
	APIAddress string
	// InitialMembers form a new cluster if Dir holds nothing. With none, the member waits to be added to one.
	InitialMembers    []*droverv1.Member
	SnapshotThreshold uint64
	Logger            hclog.Logger
}

func (c Config) options() *raft.Config {
	options := raft.DefaultConfig()
	options.LocalID, options.Logger = raft.ServerID(c.Credentials.Identity.Name), c.Logger
	options.HeartbeatTimeout = electionTimeout
	options.ElectionTimeout = electionTimeout
	options.LeaderLeaseTimeout = electionTimeout
	options.SnapshotThreshold, options.TrailingLogs = c.SnapshotThreshold, c.SnapshotThreshold
	options.SnapshotInterval = 5 * time.Second // how often the threshold is looked at
	options.ShutdownOnRemove = false
	return options
}

// Replica is a running member.
type Replica struct {
	name      string
	raft      *raft.Raft
	fsm       *fsm
	store     *store
	stream    *stream
	transport *raft.NetworkTransport
	// apiAddresses has, by member name, the API address that each last announced.
	apiAddresses sync.Map
	// started is set once the field raft may be used.
	started atomic.Bool
	// reconfiguring is held for a change of members, or of their level.
	reconfiguring sync.Mutex
	// behind has the members that kept the feature level from rising at the last check.
	behind atomic.Pointer[[]string]
}

// Open starts a member from its directory. It takes over the listener.
func Open(ctx context.Context, config Config) (_ *Replica, err error) {
	r := &Replica{name: config.Credentials.Identity.Name, fsm: newFSM(config.Logger)}
	r.apiAddresses.Store(r.name, config.APIAddress)
	r.store, err = openStore(config.Dir, config.Logger, r.fsm.fail)
	if err != nil {
		return nil, errors.Join(err, config.Listener.Close())
	}
	r.stream = newStream(config, r)
	r.transport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: r.stream, MaxPool: 3, Timeout: ioTimeout, Logger: config.Logger,
		// Pipelining is off. In Raft 1.7.3 a pipeline can deadlock when a follower rejects a request while more are
		// queued, and Shutdown then never returns. The leader commits one entry at a time, so it has little to overlap.
		MaxRPCsInFlight: 1,
	})
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	logs, err := raft.NewLogCache(cachedEntries, r.store)
	if err != nil {
		return nil, err
	}
	switch {
	case !r.store.blank():
	case len(config.InitialMembers) == 0:
		config.Logger.Info("waiting to be added", "command", "drover member add "+r.name+" "+config.Address)
	default:
		if err := r.bootstrap(ctx, config, logs); err != nil {
			return nil, err
		}
	}
	if err := catchPanic(func() (err error) {
		r.raft, err = raft.NewRaft(config.options(), r.fsm, logs, r.store, r.store.snapshots, r.transport)
		return err
	}); err != nil {
		return nil, cmp.Or(r.fsm.failure(), r.store.damaged(err))
	}
	r.started.Store(true)
	return r, nil
}

// bootstrap begins a new cluster, unless another member remembers this one. A member that has lost its log must not
// start afresh: its vote could elect a member that lacks acknowledged entries.
func (r *Replica) bootstrap(ctx context.Context, config Config, logs raft.LogStore) error {
	var members raft.Configuration
	for _, m := range config.InitialMembers {
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(m.GetName()), Address: raft.ServerAddress(m.GetRaftAddress())})
	}
	for i, answer := range r.probeAll(ctx, config.InitialMembers) {
		if answer.status.GetMet() {
			return fmt.Errorf("%s is empty, and %s says that this member has had a log; %s",
				config.Dir, config.InitialMembers[i].GetName(), rejoinAdvice(r.name))
		}
	}
	if err := raft.BootstrapCluster(config.options(), logs, r.store, r.store.snapshots, r.transport, members); err != nil {
		return fmt.Errorf("form a new cluster: %w", err)
	}
	return nil
}

func rejoinAdvice(name string) string {
	return fmt.Sprintf("run drover member remove %s, start it with an empty data directory and join: true, and run drover member add", name)
}

// Close stops the member.
func (r *Replica) Close() error {
	var errs []error
	if r.raft != nil {
		errs = append(errs, r.raft.Shutdown().Error())
	}
	return errors.Join(append(errs, r.transport.Close(), r.store.Close())...)
}

// Run calls lead for each term in which this member leads, once its state holds everything that
// was ever committed. The context that lead gets ends with the term. Run returns when ctx ends, or
// with an error when the store fails or holds something that this release must not apply.
func (r *Replica) Run(ctx context.Context, lead func(context.Context)) error {
	ctx, cancel := context.WithCancel(ctx)
	var chores sync.WaitGroup
	chores.Go(func() { r.discoverMembers(ctx) })
	chores.Go(func() { r.compact(ctx) })
	endTerm := func() {}
	defer func() { cancel(); endTerm(); chores.Wait() }()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-r.fsm.failed:
			return r.fsm.failure()
		case leading := <-r.raft.LeaderCh():
			// Two wins in a row mean that a loss between them was missed, so a term ends either way.
			endTerm()
			if leading {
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
		for ctx.Err() == nil && r.raft.State() == raft.Leader && r.fsm.failure() == nil {
			if r.raft.Barrier(0).Error() == nil {
				lead(ctx)
			} else {
				time.Sleep(pollInterval) // a transfer of leadership may yet fail
			}
		}
	}()
	return func() { cancel(); <-done }
}

// Commit replicates a decision's entry. The decision's state becomes this member's, so the caller must not change it afterwards.
func (r *Replica) Commit(d Decision) error { return r.commit(d.Entry(), d) }

func (r *Replica) commit(entry *storev1.Entry, d Decision) error {
	data, err := proto.Marshal(entry)
	if err != nil {
		return fmt.Errorf("encode a log entry: %w", err)
	}
	if d != nil {
		r.fsm.proposed.Store(&proposal{d, data})
	}
	future := r.raft.Apply(data, ioTimeout)
	if err := future.Error(); errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrEnqueueTimeout) ||
		errors.Is(err, raft.ErrLeadershipTransferInProgress) {
		return r.noLeader(err)
	} else if err != nil {
		return apierror.New(apierror.OutcomeUnknown, "the change may or may not have been made: %v", err)
	}
	if err, ok := future.Response().(error); ok {
		return apierror.New(apierror.OutcomeUnknown, "the change may or may not have been made: %v", err)
	}
	return nil
}

// Replace commits a state in place of the present one. It goes through the log like any change, so
// either every member takes it or none does. Nothing else may be committed meanwhile.
func (r *Replica) Replace(s *state.State, now time.Time) error {
	var file bytes.Buffer
	if err := backup.Write(&file, backup.File{State: s, Time: now}); err != nil {
		return err
	}
	for offset := 0; file.Len() > 0; offset += partSize {
		part := &storev1.Replacement{Offset: uint64(offset), Data: file.Next(partSize)}
		part.Last = file.Len() == 0
		if err := r.commit(&storev1.Entry{FormatVersion: s.Format(), Replacement: part}, nil); err != nil {
			return err
		}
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

// VerifyVoters is VerifyLeader for a caller that cannot do with less than a majority of the voters. Raft's own check also counts
// a member that is being added, so while there is one this commits an empty entry.
func (r *Replica) VerifyVoters() error {
	servers := r.raft.GetConfiguration().Configuration().Servers
	if !slices.ContainsFunc(servers, func(s raft.Server) bool { return s.Suffrage != raft.Voter }) {
		return r.VerifyLeader()
	}
	if err := r.raft.Barrier(ioTimeout).Error(); err != nil {
		return r.noLeader(err)
	}
	return nil
}

func (r *Replica) noLeader(err error) error {
	return apierror.New(apierror.NoLeader, "coordinator %s no longer leads: %v", r.name, err)
}

// Position returns Raft's term, and the last entry that has been applied.
func (r *Replica) Position() (term, applied uint64) {
	return r.raft.CurrentTerm(), r.raft.AppliedIndex()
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

// State returns the latest state that this member has applied.
func (r *Replica) State() *state.State { return r.fsm.feed.latest() }

// ChangesAfter returns the changes after a revision, and a channel that is closed when there are more.
func (r *Replica) ChangesAfter(revision uint64) ([]state.Change, <-chan struct{}, error) {
	return r.fsm.feed.after(revision)
}
