package replica

import (
	"bufio"
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const probeTimeout = 2 * time.Second

// probeResult is the result of a probe.
type probeResult struct {
	status *nodev1.MemberStatus
	err    error
}

func (r *Replica) probe(ctx context.Context, m *droverv1.Member, wanted purpose) probeResult {
	if m.GetName() == r.name {
		return probeResult{status: r.describe("")}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := r.stream.dial(ctx, m.GetRaftAddress(), wanted)
	if err != nil {
		return probeResult{err: fmt.Errorf("it does not answer at %s: %w", m.GetRaftAddress(), err)}
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if nameOf(conn) != m.GetName() {
		return probeResult{err: fmt.Errorf("the coordinator at %s is %s", m.GetRaftAddress(), nameOf(conn))}
	}
	status := new(nodev1.MemberStatus)
	if err := protodelim.UnmarshalFrom(bufio.NewReader(conn), status); err != nil {
		return probeResult{err: fmt.Errorf("it does not answer at %s: %w", m.GetRaftAddress(), err)}
	}
	r.apiAddresses.Store(m.GetName(), status.GetApiAddress())
	if !status.GetBlank() {
		_ = r.store.remember(hadLog, m.GetName()) // a failure stops this member
	}
	return probeResult{status: status}
}

func (r *Replica) probeAll(ctx context.Context, members []*droverv1.Member) []probeResult {
	answers := make([]probeResult, len(members))
	var probes sync.WaitGroup
	for i, m := range members {
		probes.Go(func() { answers[i] = r.probe(ctx, m, forProbe) })
	}
	probes.Wait()
	return answers
}

func (r *Replica) describe(caller string) *nodev1.MemberStatus {
	status := &nodev1.MemberStatus{
		Version: version.String(), Level: uint32(version.CurrentLevel()), Blank: r.store.blank(), Met: r.store.has(hadLog, caller),
		ApiAddress: r.apiAddress(r.name),
	}
	if r.started.Load() {
		_, leader := r.raft.LeaderWithID()
		status.Leader, status.AppliedIndex = string(leader), r.raft.AppliedIndex()
	}
	return status
}
