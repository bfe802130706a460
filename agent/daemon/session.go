package daemon

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	heartbeatInterval = 4 * time.Second
	// Heartbeats go out when the clock shows a multiple of this. A fleet's then reach the leader in
	// batches, and most of what they cost it is being woken.
	heartbeatGrid = 100 * time.Millisecond
	// hush is the longest that a report waits for a switch-over.
	hush = 200 * time.Millisecond
)

// holdSession calls answered at the leader's first message. It always returns an error: why the stream ended.
func (a *agent) holdSession(ctx context.Context, conn *grpc.ClientConn, answered func()) error {
	session, hangUp := context.WithCancel(ctx)
	defer hangUp()
	stream, err := nodev1.NewSessionServiceClient(conn).Connect(session)
	if err != nil {
		return err
	}
	a.update(func() { a.rollCall, a.answered = 0, 0 })
	a.tasks.Go(func() { a.sendReports(session, stream) })
	for first := true; ; first = false {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		if first {
			answered()
		}
		if roster := message.GetRoster(); roster != nil {
			a.update(func() {
				if !object.Same(&nodev1.Roster{Files: a.roster.GetFiles()}, &nodev1.Roster{Files: roster.GetFiles()}) {
					a.stale.raise()
				}
				a.roster = roster
			})
			if err := a.journal.SetCoordinators(roster.GetCoordinators()); err != nil {
				return err
			}
		}
		if id := message.GetWantedCatalog(); id != "" {
			a.update(func() { a.wantedCatalog = id })
		}
		if number := message.GetRollCall(); number != 0 {
			a.update(func() { a.rollCall = number })
			a.relist.raise()
		}
		if message.GetAssignments() != nil {
			if err := a.accept(ctx, message.GetAssignments()); err != nil {
				return err
			}
		}
	}
}

// sendReports makes no call to libvirt, so a hung libvirtd does not make the agent silent.
func (a *agent) sendReports(ctx context.Context, stream nodev1.SessionService_ConnectClient) {
	heartbeat := time.NewTimer(untilHeartbeat())
	defer heartbeat.Stop()
	// An error in sending ends this, and Recv says what it was.
	for last := new(nodev1.ConnectRequest); ; {
		a.awaitSwitchOvers(ctx)
		changed, now := a.changed.next(), a.snapshot()
		message := &nodev1.ConnectRequest{Progress: now.GetProgress(), RollCall: now.GetRollCall()}
		if now.GetCpuCatalog() != nil || !object.Same(now.GetReport(), last.GetReport()) {
			message = now
		}
		news := message == now || now.GetRollCall() != last.GetRollCall() || !maps.Equal(now.GetProgress(), last.GetProgress())
		if news && stream.Send(message) != nil {
			return
		}
		last = &nodev1.ConnectRequest{Report: now.GetReport(), Progress: now.GetProgress(), RollCall: now.GetRollCall()}
		for quiet := true; quiet; {
			select {
			case <-changed:
				quiet = false
			case <-heartbeat.C:
				heartbeat.Reset(untilHeartbeat())
				// It takes the lock, so an agent that is stuck does fall silent.
				if stream.Send(&nodev1.ConnectRequest{Progress: a.progress()}) != nil {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}

func untilHeartbeat() time.Duration {
	return heartbeatInterval - time.Duration(time.Now().UnixNano())%heartbeatGrid
}

// awaitSwitchOvers keeps reports out of a guest's pause. The assignments that answer one are journalled
// at both ends, and the hand-over's own records would have to wait for that.
func (a *agent) awaitSwitchOvers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, hush)
	defer cancel()
	_ = a.await(ctx, func() bool {
		for _, e := range a.ends {
			if stage := e.status.GetStage(); stage == handover.FinishAsked && e.status.GetDowntime() == nil || stage == handover.MayHaveRun {
				return false
			}
		}
		return true
	}) // one that takes long is news in itself
}

func (a *agent) progress() map[string]*droverv1.MigrationProgress {
	a.mu.Lock()
	defer a.mu.Unlock()
	samples := map[string]*droverv1.MigrationProgress{}
	for id, e := range a.ends {
		if e.sample != nil {
			samples[id] = e.sample
		}
	}
	return samples
}

// snapshot returns all that the agent knows, with the CPU catalog if the leader wants it.
func (a *agent) snapshot() *nodev1.ConnectRequest {
	progress := a.progress()
	a.mu.Lock()
	defer a.mu.Unlock()
	report := &nodev1.Report{Host: a.host, Epoch: a.epoch, Inventory: a.inventory, Strays: a.strays}
	if a.stopping {
		report.Host = proto.CloneOf(a.host)
		report.Host.AgentStopped = true
	}
	message := &nodev1.ConnectRequest{Report: report, Progress: progress, RollCall: a.answered}
	if id := a.host.GetCpuCatalog(); id != "" && id == a.wantedCatalog {
		message.CpuCatalog, a.wantedCatalog = a.facts.CPU.Catalog.Proto(), ""
	}
	for _, w := range a.workers {
		if w.seen != nil {
			report.Vms = append(report.Vms, w.seen)
		}
	}
	for _, e := range a.ends {
		report.Handovers = append(report.Handovers, e.status)
	}
	slices.SortFunc(report.GetVms(), func(x, y *nodev1.Observation) int { return cmp.Compare(x.GetUid(), y.GetUid()) })
	slices.SortFunc(report.GetHandovers(), func(x, y *nodev1.HandoverStatus) int { return cmp.Compare(x.GetId(), y.GetId()) })
	return message
}

// accept takes on new assignments. What they leave out is let go of, and not touched.
func (a *agent) accept(ctx context.Context, assignments *nodev1.Assignments) error {
	if err := a.journal.Advance(assignments.GetPosition()); err != nil {
		return err
	}
	var forgotten []string
	a.update(func() {
		if epoch := assignments.GetPosition().GetEpoch(); epoch != a.epoch || assignments.GetSurvey() == nil {
			a.epoch, a.inventory = epoch, nil
		}
		a.instructed, a.survey, a.mayStop = true, assignments.GetSurvey(), assignments.GetMayStop()
		if forgotten = a.assignEnds(ctx, assignments.GetHandovers()); a.survey == nil {
			a.assignWorkers(ctx, assignments.GetVms())
		} else {
			a.stale.raise()
		}
	})
	return errors.Join(a.journal.ForgetHandovers(forgotten...), a.forgetBoots())
}

// forgetBoots keeps those of the VMs that have workers.
func (a *agent) forgetBoots() error {
	return a.journal.KeepBoots(func(uid string) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.workers[uid] != nil
	})
}
