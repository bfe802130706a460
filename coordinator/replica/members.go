package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	pollInterval = 50 * time.Millisecond
	// maxLag is how many entries a healthy member may be behind.
	maxLag = 250
	// catchUpTime is how long a new member may go without progress.
	catchUpTime = 30 * time.Second
	// discoveryInterval is how often a member probes the members that it knows nothing about yet.
	discoveryInterval = 2 * time.Second
)

// Members returns the cluster's members, by name.
func (r *Replica) Members() []*droverv1.Member {
	var members []*droverv1.Member
	_, leader := r.raft.LeaderWithID()
	for _, server := range r.raft.GetConfiguration().Configuration().Servers {
		members = append(members, &droverv1.Member{
			Name: string(server.ID), RaftAddress: string(server.Address), Voter: server.Suffrage == raft.Voter, Leader: server.ID == leader,
			ApiAddress: r.apiAddress(string(server.ID)),
		})
	}
	slices.SortFunc(members, func(a, b *droverv1.Member) int { return strings.Compare(a.GetName(), b.GetName()) })
	return members
}

func (r *Replica) apiAddress(member string) string {
	known, _ := r.apiAddresses.Load(member)
	address, _ := known.(string)
	return address
}

// APIAddresses returns those of the members that have answered since this one started.
func (r *Replica) APIAddresses() (addresses []string) {
	for _, m := range r.Members() {
		if m.GetApiAddress() != "" {
			addresses = append(addresses, m.GetApiAddress())
		}
	}
	return addresses
}

// Quorum returns how many members vote, and how many of them are a majority.
func Quorum(members []*droverv1.Member) (voters, majority int) {
	for _, m := range members {
		if m.GetVoter() {
			voters++
		}
	}
	return voters, voters/2 + 1
}

// Tolerance returns how many more of the healthy voters can be lost. It is negative without a quorum.
func Tolerance(members []*droverv1.Member) int {
	_, majority := Quorum(members)
	healthy, _ := Quorum(slices.DeleteFunc(slices.Clone(members), func(m *droverv1.Member) bool { return !m.GetHealth().GetHealthy() }))
	return healthy - majority
}

// Health returns the members, each with its health from a fresh probe. Only the leader may call it.
func (r *Replica) Health(ctx context.Context) []*droverv1.Member {
	members, applied := r.Members(), r.raft.AppliedIndex()
	for i, answer := range r.probeAll(ctx, members) {
		health, status := &droverv1.MemberHealth{Version: answer.status.GetVersion()}, answer.status
		members[i].Health = health
		if answer.err != nil {
			health.Message = answer.err.Error()
			continue
		}
		health.Level = new(status.GetLevel())
		health.Lag = new(applied - min(applied, status.GetAppliedIndex()))
		switch {
		case status.GetBlank():
			health.Message = "it has no log; " + rejoinAdvice(members[i].GetName())
		case status.GetLeader() != r.name:
			health.Message = "it does not follow the leader"
		case health.GetLag() > maxLag:
			health.Message = "it is catching up"
		default:
			health.Healthy = true
		}
	}
	return members
}

// discoverMembers keeps probing each other member until it knows that the member has a log, and where its API is.
func (r *Replica) discoverMembers(ctx context.Context) {
	for {
		r.probeAll(ctx, slices.DeleteFunc(r.Members(), func(m *droverv1.Member) bool {
			return m.GetName() == r.name || r.store.has(hadLog, m.GetName()) && m.GetApiAddress() != ""
		}))
		select {
		case <-time.After(discoveryInterval):
		case <-ctx.Done():
			return
		}
	}
}

func find(members []*droverv1.Member, name string) (*droverv1.Member, error) {
	var names []string
	for _, m := range members {
		names = append(names, m.GetName())
		if m.GetName() == name {
			return m, nil
		}
	}
	return nil, apierror.New(apierror.NotFound, "there is no coordinator %.100q; the members are %s", name, spelling.List(names, "and"))
}

// Add makes a coordinator with no log a member. It gets its vote once it has caught up.
func (r *Replica) Add(ctx context.Context, name, address string) error {
	r.reconfiguring.Lock()
	defer r.reconfiguring.Unlock()
	newcomer := &droverv1.Member{Name: name, RaftAddress: address}
	refuse := func(format string, args ...any) error {
		return apierror.New(apierror.WrongPhase, "cannot add %s: %s", name, fmt.Sprintf(format, args...))
	}
	known, _ := find(r.Members(), name)
	switch found := r.probe(ctx, newcomer, forProbe); {
	case known != nil && known.GetRaftAddress() != address:
		return refuse("it is a member at %s; remove it first", known.GetRaftAddress())
	case found.err != nil:
		return refuse("%v", found.err)
	case version.Level(found.status.GetLevel()) < r.State().Level():
		return refuse("it has feature level %d, and the cluster has %d; upgrade it", found.status.GetLevel(), r.State().Level())
	case known.GetVoter() && found.status.GetBlank():
		return refuse("it is a member that has lost its log; run drover member remove %s first", name)
	case known.GetVoter():
		return nil
	case known == nil && !found.status.GetBlank():
		return refuse("it has a log already; start it with an empty data directory and join: true")
	}
	id := raft.ServerID(name)
	r.probe(ctx, newcomer, forInvite) // catchUp asks again
	if err := r.awaitChange(r.raft.AddNonvoter(id, raft.ServerAddress(address), 0, ioTimeout)); err != nil {
		return err
	}
	if err := r.catchUp(ctx, newcomer); errors.Is(err, errStalled) {
		if err := r.awaitChange(r.raft.RemoveServer(id, 0, ioTimeout)); err != nil {
			return err
		}
		return refuse("%v for %s, and has been removed again; look at its log", err, catchUpTime)
	} else if err != nil {
		return err
	}
	return r.awaitChange(r.raft.AddVoter(id, raft.ServerAddress(address), 0, ioTimeout))
}

var errStalled = errors.New("it has not caught up")

func (r *Replica) catchUp(ctx context.Context, m *droverv1.Member) error {
	goal, reached, progressed := r.raft.AppliedIndex(), uint64(0), time.Now()
	for time.Since(progressed) < catchUpTime {
		if applied := r.probe(ctx, m, forInvite).status.GetAppliedIndex(); applied >= goal {
			return nil
		} else if applied > reached {
			reached, progressed = applied, time.Now()
		}
		if r.raft.State() != raft.Leader {
			return r.noLeader(raft.ErrNotLeader)
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errStalled
}

// Remove takes a member out. If that is the leader itself, it hands the leadership over, and the next leader removes it.
func (r *Replica) Remove(ctx context.Context, name string) error {
	r.reconfiguring.Lock()
	defer r.reconfiguring.Unlock()
	members := r.Health(ctx)
	leaving, err := find(members, name)
	if err != nil {
		return err
	}
	rest := slices.DeleteFunc(members, func(m *droverv1.Member) bool { return m == leaving })
	if voters, majority := Quorum(rest); voters == 0 {
		return apierror.New(apierror.WrongPhase, "cannot remove %s: it is the only coordinator with a vote", name)
	} else if leaving.GetVoter() && Tolerance(rest) < 0 {
		return apierror.New(apierror.WrongPhase,
			"cannot remove %s: %d of the other %d would have to be healthy, and they are not; mend or remove those first", name, majority, voters)
	}
	if name == r.name {
		if _, err := r.passLeadership(rest, ""); err != nil {
			return err
		}
		return r.noLeader(errors.New("it is to be removed"))
	}
	return r.awaitChange(r.raft.RemoveServer(raft.ServerID(name), 0, ioTimeout))
}

// Transfer hands the leadership to a member or, with no name, to the healthy one that lags least.
func (r *Replica) Transfer(ctx context.Context, name string) (leader string, err error) {
	if name == r.name {
		return name, r.VerifyLeader()
	}
	r.reconfiguring.Lock()
	defer r.reconfiguring.Unlock()
	return r.passLeadership(r.Health(ctx), name)
}

func (r *Replica) passLeadership(members []*droverv1.Member, name string) (string, error) {
	fit := slices.DeleteFunc(slices.Clone(members), func(m *droverv1.Member) bool {
		return m.GetName() == r.name || !m.GetVoter() || !m.GetHealth().GetHealthy() || name != "" && m.GetName() != name
	})
	if len(fit) == 0 && name == "" {
		return "", apierror.New(apierror.WrongPhase,
			"the leadership cannot be passed on: no other coordinator is healthy and has a vote; see drover member list")
	} else if len(fit) == 0 {
		m, err := find(members, name)
		if err == nil {
			err = apierror.New(apierror.WrongPhase, "%s cannot lead: %s", name, cmp.Or(m.GetHealth().GetMessage(), "it has no vote"))
		}
		return "", err
	}
	next := slices.MinFunc(fit, func(a, b *droverv1.Member) int { return cmp.Compare(a.GetHealth().GetLag(), b.GetHealth().GetLag()) })
	return next.GetName(), r.awaitChange(r.raft.LeadershipTransferToServer(raft.ServerID(next.GetName()),
		raft.ServerAddress(next.GetRaftAddress())))
}

func (r *Replica) awaitChange(future raft.Future) error {
	switch err := future.Error(); {
	case err == nil:
		return nil
	case errors.Is(err, raft.ErrNotLeader):
		return r.noLeader(err)
	default:
		return apierror.New(apierror.OutcomeUnknown, "the change of coordinators may or may not have been made: %v", err)
	}
}
