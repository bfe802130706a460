// Package rolling decides the course of a rolling maintenance, which this package calls a run.
//
// A run takes its hosts through waves. Each host of a wave goes through these phases, or ends as Failed:
//
//	Draining → AwaitingWork → Working → Settling → RestartingVMs → Done
//
// Start and Report answer calls, and Next decides everything else. All three are functions of the state, so a new
// leader carries on where the last one stopped. Next and Report return a Step, which holds the run's new status and the
// ordinary API requests that go with it. The leader carries those out in its turns. In a cluster that cannot store runs
// yet, the CLI keeps the run in memory and sends the requests, so there is one implementation of the decisions.
//
// Next plans waves and checks the rollout of an upgrade, which is slow, and so is called outside the leader's turn. The rest is cheap.
//
// Each host's progress is also kept in its labels, which outlast the run. That is how a later run resumes.
package rolling

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	jobRunning   = droverv1.JobPhase_JOB_PHASE_RUNNING
	jobBlocked   = droverv1.JobPhase_JOB_PHASE_BLOCKED
	jobSucceeded = droverv1.JobPhase_JOB_PHASE_SUCCEEDED
	jobFailed    = droverv1.JobPhase_JOB_PHASE_FAILED
	jobCancelled = droverv1.JobPhase_JOB_PHASE_CANCELLED
)

// The phases of a wave's hosts, by shorter names.
const (
	Draining      = droverv1.WaveHostPhase_WAVE_HOST_PHASE_DRAINING
	AwaitingWork  = droverv1.WaveHostPhase_WAVE_HOST_PHASE_AWAITING_WORK
	Working       = droverv1.WaveHostPhase_WAVE_HOST_PHASE_WORKING
	Settling      = droverv1.WaveHostPhase_WAVE_HOST_PHASE_SETTLING
	RestartingVMs = droverv1.WaveHostPhase_WAVE_HOST_PHASE_RESTARTING_VMS
	Done          = droverv1.WaveHostPhase_WAVE_HOST_PHASE_DONE
	Failed        = droverv1.WaveHostPhase_WAVE_HOST_PHASE_FAILED
)

// The defaults of a MaintenanceSpec.
const (
	DefaultMaxHosts      = 10
	DefaultSettle        = 15 * time.Second
	DefaultHealthTimeout = 30 * time.Minute
	DefaultWaveTimeout   = 7 * 24 * time.Hour
)

// Step is one change to a run. Its requests are carried out before the run is stored, and may safely be repeated.
type Step struct {
	// Run is the run after the step. It has the resource version that the step was decided on.
	Run      *droverv1.Maintenance
	Label    *droverv1.LabelRequest
	Drain    *droverv1.DrainRequest
	Uncordon *droverv1.UncordonRequest
	// Event is the reason and the message of an event about the run, or nil.
	Event *droverv1.Event

	// opensWave is set if the step takes new hosts down. coordinators are the members that it was decided with.
	opensWave    bool
	coordinators []*droverv1.Member
}

// Active yields the runs that have not ended.
func Active(s *state.State) iter.Seq[*droverv1.Maintenance] {
	return func(yield func(*droverv1.Maintenance) bool) {
		for run := range state.All[*droverv1.Maintenance](s) {
			if !object.Over(run) && !yield(run) {
				return
			}
		}
	}
}

// Named returns a run, or the error that there is none of that name.
func Named(s *state.State, name string) (*droverv1.Maintenance, error) {
	if run := state.Setting[*droverv1.Maintenance](s, name); run != nil {
		return run, nil
	}
	return nil, s.NotFound(state.KindMaintenance, name)
}

func errEnded(run *droverv1.Maintenance) error {
	return apierror.New(apierror.WrongPhase, "%s has ended as %s", object.Describe(run), spelling.Of(run.GetStatus().GetPhase()))
}

// HostsIn returns the names of the current wave's hosts that are in any of the phases.
func HostsIn(run *droverv1.Maintenance, phases ...droverv1.WaveHostPhase) (names []string) {
	for _, host := range run.GetStatus().GetHosts() {
		if slices.Contains(phases, host.GetPhase()) {
			names = append(names, host.GetName())
		}
	}
	return names
}

// hostsDown returns the current wave's hosts that are not finished.
func hostsDown(run *droverv1.Maintenance) []string {
	return HostsIn(run, Draining, AwaitingWork, Working, Settling, RestartingVMs, Failed)
}

// Unfinished returns the hosts that a run has yet to finish, in order of name.
func Unfinished(run *droverv1.Maintenance) []string {
	hosts := append(hostsDown(run), run.GetStatus().GetDue()...)
	slices.Sort(hosts)
	return hosts
}

// BetweenWaves reports whether Next may begin a wave, and so needs to be given the coordinators.
func BetweenWaves(run *droverv1.Maintenance) bool {
	return run.GetStatus().GetLabelled() && len(run.GetStatus().GetHosts()) == 0
}

// decision is a Step in the making. spec and status belong to the step's own copy of the run.
type decision struct {
	Step
	state  *state.State
	now    time.Time
	spec   *droverv1.MaintenanceSpec
	status *droverv1.MaintenanceStatus
}

func decide(s *state.State, run *droverv1.Maintenance, now time.Time) *decision {
	run = proto.CloneOf(run)
	return &decision{Step: Step{Run: run}, state: s, now: now, spec: run.GetSpec(), status: run.GetStatus()}
}

// Next returns the next step of a run that has not ended, or nil if it has to wait. coordinators are the cluster's
// members with their health, and are read only if BetweenWaves(run).
func Next(s *state.State, run *droverv1.Maintenance, coordinators []*droverv1.Member, now time.Time) *Step {
	d := decide(s, run, now)
	d.coordinators = coordinators
	switch {
	case now.After(d.status.GetDeadline().AsTime()):
		d.fail("it did not finish a wave within %s: %s", d.spec.GetWaveTimeout().AsDuration(), d.status.GetMessage())
	case !d.status.GetLabelled():
		d.labelDueHosts()
	case BetweenWaves(run) && len(d.status.GetUpgraded()) > 0:
		d.checkRollout()
	case BetweenWaves(run):
		d.openWave()
	case HostsIn(run, Draining) != nil:
		d.drainWave()
	default:
		d.bringHostsBack()
	}
	if d.Label == nil && proto.Equal(d.Run, run) {
		return nil
	}
	return &d.Step
}

// Fail returns the step that ends a run because one of its requests was refused.
func Fail(run *droverv1.Maintenance, cause error, now time.Time) *Step {
	d := decide(nil, run, now)
	d.fail("%s", apierror.Message(cause))
	return &d.Step
}

// Cancel returns the step that cancels a run. The caller cancels the drains of its Draining hosts.
func Cancel(run *droverv1.Maintenance, now time.Time) *Step {
	d := decide(nil, run, now)
	d.end(jobCancelled, object.Describe(run)+" was cancelled")
	return &d.Step
}

func (d *decision) fail(format string, args ...any) { d.end(jobFailed, fmt.Sprintf(format, args...)) }

func (d *decision) end(phase droverv1.JobPhase, message string) {
	d.report(phase, message)
	d.status.EndTime = timestamppb.New(d.now)
	d.note(spelling.Of(phase), d.status.GetMessage())
	if phase == jobFailed {
		d.Event.Type = droverv1.EventType_EVENT_TYPE_WARNING
	}
}

// report sets the phase and the message, and clears what the run was waiting for.
func (d *decision) report(phase droverv1.JobPhase, message string) {
	d.status.Phase = phase
	d.status.Message = txn.Clip(message)
	d.status.Wait = nil
	d.status.UnconfirmedStops = nil
}

func (d *decision) note(reason, message string) {
	d.Event = &droverv1.Event{Type: droverv1.EventType_EVENT_TYPE_NORMAL, Reason: reason, Message: message}
}

func (d *decision) after(timeout *durationpb.Duration) *timestamppb.Timestamp {
	return timestamppb.New(d.now.Add(timeout.AsDuration()))
}
