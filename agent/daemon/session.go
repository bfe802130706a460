package daemon

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	heartbeatInterval = 4 * time.Second
	// The pause between attempts to reach the leader doubles between these, with jitter.
	leastRedial = 50 * time.Millisecond
	mostRedial  = time.Second
	// handshakeTime lets a new leader get through a whole fleet's. To give up sooner would only add another.
	handshakeTime = 20 * time.Second
)

// followLeader keeps a stream to whichever coordinator leads.
func (a *agent) followLeader(ctx context.Context) {
	// Connecting before libvirt has been asked would call the host not ready at every restart.
	if a.await(ctx, func() bool { return a.host != nil }) != nil {
		return
	}
	for lost := ""; ctx.Err() == nil; {
		var err error
		lost, err = a.seekLeader(ctx, lost)
		// If only the stream has broken, there is no crowd to wait for.
		for again := a.redialSpread() > 0; again && apierror.Reason(err) != apierror.NoLeader && pause(ctx, leastRedial); {
			again, err = a.follow(ctx, lost)
		}
		pause(ctx, leastRedial/2+rand.N(leastRedial/2+a.redialSpread()))
	}
}

// seekLeader tries the coordinators in turn, and returns the one that it has followed, and why no longer.
// The last leader may have vanished, so another is asked first.
func (a *agent) seekLeader(ctx context.Context, lost string) (string, error) {
	complaints, first := map[string]string{}, rand.N(1<<16)
	if known := a.coordinators(); known[first%len(known)] == lost {
		first++
	}
	for turn, redial := first, leastRedial; ; turn, redial = turn+1, min(2*redial, mostRedial) {
		known := a.coordinators()
		address := known[turn%len(known)]
		followed, err := a.follow(ctx, address)
		if redirect, _ := apierror.Detail[*nodev1.Redirect](err); redirect.GetAddress() != "" {
			address = redirect.GetAddress()
			followed, err = a.follow(ctx, address)
		}
		if complaint := apierror.Message(err); complaint != complaints[address] && ctx.Err() == nil {
			a.logger.Warn("no stream to the leader", "coordinator", address, "error", complaint)
			complaints[address] = complaint
		}
		if followed || !pause(ctx, redial/2+rand.N(redial/2)) {
			return address, err
		}
	}
}

// follow holds one stream, and returns whether it brought assignments, and why it ended.
func (a *agent) follow(ctx context.Context, address string) (followed bool, err error) {
	err = a.holdSession(ctx, address)
	a.update(func() { followed, a.instructed = a.instructed, false })
	return followed, err
}

func (a *agent) redialSpread() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return max(a.roster.GetRedialSpread().AsDuration(), 0)
}

// coordinators returns those of the configuration, and those that have joined since.
func (a *agent) coordinators() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.config.Coordinators, a.roster.GetCoordinators()))))
}

// holdSession always returns an error: why the stream ended.
func (a *agent) holdSession(ctx context.Context, address string) error {
	answered := func() {}
	if places := a.config.Handshakes; places != nil {
		places <- struct{}{}
		answered = sync.OnceFunc(func() { <-places })
	}
	defer answered()
	conn, err := client.Connect(address, a.config.Credentials.ToCoordinator(), client.WithHandshakeTime(handshakeTime))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	session, hangUp := context.WithCancel(ctx)
	defer hangUp()
	stream, err := nodev1.NewSessionServiceClient(conn).Connect(session)
	if err != nil {
		return err
	}
	a.tasks.Go(func() { a.sendReports(session, stream) })
	for first := true; ; first = false {
		message, err := stream.Recv()
		if answered(); err != nil {
			return err
		}
		if first {
			a.logger.Info("following the leader", "coordinator", address)
		}
		if roster := message.GetRoster(); roster != nil {
			a.update(func() { a.roster = roster })
			if err := a.journal.SetCoordinators(roster.GetCoordinators()); err != nil {
				return err
			}
		}
		if id := message.GetWantedCatalog(); id != "" {
			a.update(func() { a.wantedCatalog = id })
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
	heartbeat := time.NewTicker(heartbeatInterval)
	defer heartbeat.Stop()
	// An error in sending ends this, and Recv says what it was.
	for last := new(nodev1.ConnectRequest); ; {
		changed, now := a.changed.next(), a.snapshot()
		message := &nodev1.ConnectRequest{Progress: now.GetProgress()}
		if now.GetCpuCatalog() != nil || !object.Same(now.GetReport(), last.GetReport()) {
			message = now
		}
		if (message == now || !maps.Equal(now.GetProgress(), last.GetProgress())) && stream.Send(message) != nil {
			return
		}
		last = &nodev1.ConnectRequest{Report: now.GetReport(), Progress: now.GetProgress()}
		for quiet := true; quiet; {
			select {
			case <-changed:
				quiet = false
			case <-heartbeat.C:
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
	report := &nodev1.Report{Host: a.host, Epoch: a.epoch, Inventory: a.inventory}
	if a.stopping {
		report.Host = proto.CloneOf(a.host)
		report.Host.AgentStopped = true
	}
	message := &nodev1.ConnectRequest{Report: report, Progress: progress}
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
