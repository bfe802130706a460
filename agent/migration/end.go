package migration

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/host"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The pause before an action is retried grows by retryStep each time, up to longestRetry.
const (
	retryStep    = 100 * time.Millisecond
	longestRetry = time.Second
)

var errCancelled = errors.New("the migration was called off")

// end is this host's end of one migration. It holds what a source and a target have in common.
type end struct {
	config     *Config
	hypervisor hypervisor.Hypervisor
	host       *host.Host
	store      *storage.Store
	logger     hclog.Logger
	// given is the assignment as it first arrived, and uid is that of its VM.
	given *nodev1.Handover
	uid   string
	// wanted ends when the migration is cancelled or runs out of time.
	wanted context.Context
	cancel context.CancelCauseFunc

	// mu is the lock of the set of ends. It guards the fields from here to exchange.
	mu *wait.Monitor
	// latest is the assignment as it is now.
	latest *nodev1.Handover
	status *nodev1.HandoverStatus
	sample *droverv1.MigrationProgress
	// stopOrder is the VM's own assignment while that says to stop it, and otherwise nil.
	stopOrder *nodev1.Assignment
	exchange

	// The remaining fields belong to the goroutine that drives the end. paused is journalled with every stage.
	downtime *durationpb.Duration
	paused   bool
	// copies describes the volumes that are copied, once the source has measured them.
	copies []*nodev1.CopiedVolume
	// withoutPostCopy is set if the settings permit post-copy but the target cannot take it. warning then says why.
	withoutPostCopy bool
	warning         string
	// qemuRefused is set on a target whose QEMU has logged why it did not take the guest.
	qemuRefused bool
}

// exchange is how a target's gRPC handlers and its driver talk. The handlers put the source's calls here, and wait for the results.
type exchange struct {
	prepareCall *nodev1.PrepareRequest
	// expected has the files that the source has yet to send. It is nil until the target has made room for them.
	expected map[sentFile]bool
	// destination is the result of prepareCall.
	destination *hypervisor.Destination
	finishCall  *nodev1.FinishRequest
	// finishCookie and resumeTried are the results of finishCall.
	finishCookie []byte
	resumeTried  bool
	// bindAsked is set once the source wants post-copy, and settleAsked once it has given up on the migration.
	bindAsked, settleAsked bool
	// sourceGone is set while the source says that its half of a post-copy no longer exists.
	sourceGone bool
	// reconnected is the connection of the latest attempt to resume a broken post-copy, until the driver takes it over.
	reconnected hypervisor.Incoming
}

// driver carries out the actions of one role.
type driver interface {
	do(context.Context, handover.Action) handover.Event
	close()
}

func (es *Ends) newEnd(h *nodev1.Handover, status *nodev1.HandoverStatus) *end {
	config := &es.config
	return &end{
		config: config, hypervisor: config.Hypervisor, host: config.Host, store: config.Store,
		logger: config.Logger.With("vm", h.GetVm().GetName(), "peer", h.GetPeer()),
		given:  h, uid: h.GetVm().GetUid(),
		mu: &es.mu, status: status, paused: status.GetPaused(),
	}
}

// start adds an end and runs it from the stage in status. The caller holds mu.
func (es *Ends) start(ctx context.Context, h *nodev1.Handover, status *nodev1.HandoverStatus) {
	config, e := &es.config, es.newEnd(h, status)
	e.wanted, e.cancel = context.WithCancelCause(ctx)
	e.follow(h)
	es.ends[h.GetId()] = e
	awaitWorker := func() {}
	if !e.over() {
		awaitWorker = config.Workers.BeginHandover(e.uid)
	}

	es.tasks.Go(func() {
		defer e.host.Refresh() // the migration may have taken or freed space
		defer e.cancel(nil)
		deadline := time.AfterFunc(h.GetTimeout().AsDuration(), func() { e.cancel(errors.New("it ran out of time")) })
		defer deadline.Stop()
		awaitWorker()
		var d driver = &target{end: e, lastViable: time.Now()}
		if h.GetRole() == nodev1.Role_ROLE_SOURCE {
			s := newSource(e)
			watching, stop := context.WithCancel(ctx)
			defer stop()
			es.tasks.Go(func() { s.destroyIfHung(watching) })
			d = s
		}
		machine, first := handover.Start(h, status.GetStage(), config.Journal.ID())
		e.drive(ctx, machine, first, d)
	})
}

// over reports whether this end has nothing more to do with the domain. The caller holds mu.
func (e *end) over() bool { return handover.Over(e.status.GetStage()) }

// follow takes on the latest assignment. The caller holds mu.
func (e *end) follow(h *nodev1.Handover) {
	e.latest = h
	if h.GetAbort() || h.GetWriteOff() || h.GetVerdict() == droverv1.Verdict_VERDICT_STAYED {
		e.cancel(errCancelled)
	}
}

// noteStopOrder looks among the host's assignments for an order to stop this end's VM. The caller holds mu.
func (e *end) noteStopOrder(vms []*nodev1.Assignment) {
	e.stopOrder = nil
	for _, vm := range vms {
		if vm.GetUid() == e.uid && vm.GetAction() == nodev1.Action_ACTION_STOP {
			e.stopOrder = vm
		}
	}
}

// stopGrace returns the grace period of a guest that is to be stopped on this host. The order comes with the migration
// until the target has refused the guest, and after that with the VM's own assignment. The caller holds mu.
func (e *end) stopGrace() (grace time.Duration, ordered bool) {
	if e.stopOrder != nil {
		return object.GracePeriod(e.stopOrder.GetSpec()), true
	}
	within, stage := e.latest.GetStopWithin(), e.status.GetStage()
	return within.AsDuration(), within != nil && (stage == handover.Fresh || stage == handover.Sending)
}

// assignment returns the latest assignment.
func (e *end) assignment() *nodev1.Handover {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest
}

// relayedVerdict returns the verdict that the leader has heard from the other end, if any.
func (e *end) relayedVerdict() droverv1.Verdict { return e.assignment().GetVerdict() }

// writtenOff reports whether the leader has said that nothing more will be heard of the other end.
func (e *end) writtenOff() bool { return e.assignment().GetWriteOff() }

// drive runs a state machine until it stops. If the agent stops first, the next agent continues from the journal.
func (e *end) drive(ctx context.Context, machine handover.Machine, p handover.Progress, d driver) {
	defer d.close()
	for p.Next != handover.Stop && wait.Sleep(ctx, min(time.Duration(p.Retries)*retryStep, longestRetry)) {
		if e.config.BeforeStep != nil {
			e.config.BeforeStep(ctx, stepName(p))
		}
		var event handover.Event
		began := time.Now()
		if p.Next == handover.Record {
			record := &storev1.HandoverRecord{Handover: e.given, Status: e.describe(p.Recording, p.Problem)}
			event = outcome(e.config.Journal.RecordHandover(record))
		} else {
			event = d.do(ctx, p.Next)
		}
		if ctx.Err() != nil {
			return
		}
		e.logger.Debug("a step of a migration", "step", stepName(p), "outcome", event.Outcome, "took", time.Since(began))
		next := machine(p, event)
		if event.Problem != "" && (p.Retries == 0 || event.Problem != p.Problem && p.Next == handover.Feed) {
			e.logger.Warn("a step of a migration failed", "step", p.Next, "error", event.Problem)
		} else if next.Stage != p.Stage {
			e.logger.Info("migration", "stage", next.Stage.String())
		}
		p = next
		e.publish(p)
	}
}

// publish puts the end's progress in the next report. Once the end is over it gives the domain back to its worker.
// It does both under one lock, so that no report has the worker's findings without the stage that explains them.
func (e *end) publish(p handover.Progress) {
	e.mu.Update(func() {
		wasOver := e.over()
		e.status = e.describe(p.Stage, p.Problem)
		e.status.CannotTell = p.CannotTell
		if e.over() && !wasOver {
			e.config.Workers.EndHandover(e.uid)
		}
	})
}

// stepName names the next step, for logs and tests.
func stepName(p handover.Progress) string {
	if p.Next == handover.Record {
		return p.Recording.String()
	}
	return string(p.Next)
}

func (e *end) describe(stage handover.Stage, problem string) *nodev1.HandoverStatus {
	status := &nodev1.HandoverStatus{
		Id: e.given.GetId(), Stage: stage, Error: problem, Downtime: e.downtime, Paused: e.paused, Warning: e.warning,
		QemuRefused: e.qemuRefused,
	}
	if handover.Over(stage) {
		status.Progress = e.sample
	}
	return status
}

// mode returns the options that both ends must give libvirt alike.
func (e *end) mode() hypervisor.Mode {
	settings := e.given.GetSettings()
	mode := hypervisor.Mode{
		HeadsOnly:   headsOnly(e.copies),
		Connections: settings.GetParallelConnections(),
		Throttling:  settings.GetAllowThrottling(),
		PostCopy:    settings.GetAllowPostCopy() && !e.withoutPostCopy,
		Zstd:        settings.GetCompression() == droverv1.Compression_COMPRESSION_ZSTD,
	}
	for _, disk := range e.copiedVolumes() {
		if target := e.driveOf(disk); target != "" {
			mode.Disks = append(mode.Disks, target)
		}
	}
	return mode
}

// outcome turns the result of an action into an event for the state machine.
func outcome(err error) handover.Event {
	switch {
	case err == nil:
		return handover.Event{Outcome: handover.Done}
	case errors.Is(err, hypervisor.ErrUnavailable):
		return handover.Event{Outcome: handover.Unavailable, Problem: err.Error()}
	default:
		return handover.Event{Outcome: handover.Failed, Problem: apierror.Message(err)}
	}
}

// unlessCancelled runs a step that is skipped, or cut short, if the migration is cancelled.
func (e *end) unlessCancelled(step func(context.Context) error) handover.Event {
	if e.wanted.Err() == nil {
		if err := step(e.wanted); e.wanted.Err() == nil {
			return outcome(err)
		}
	}
	return e.aborted()
}

// aborted returns the event for a migration that is no longer wanted. If the leader or the other end cancelled it,
// the event gives no reason, because they know it better.
func (e *end) aborted() handover.Event {
	event := handover.Event{Outcome: handover.Aborted}
	if cause := context.Cause(e.wanted); !errors.Is(cause, errCancelled) {
		event.Problem = cause.Error()
	}
	return event
}

// journalLost reports whether the host has lost its journal since the migration began.
func (e *end) journalLost() bool { return e.given.GetJournalId() != e.config.Journal.ID() }

// staysPaused reports whether the guest was paused before the migration. An end that has lost its journal takes the leader's word.
func (e *end) staysPaused() bool { return e.paused || e.given.GetPaused() && e.journalLost() }
