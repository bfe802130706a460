package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// attendant is the CLI's part in a maintenance. It shows the progress, asks the user what the maintenance needs to
// know, and does the work on each host that is ready for it.
type attendant struct {
	*app
	flags   *maintainFlags
	runner  waveRunner
	display *env.Display
	// worker identifies this process in its claims on hosts.
	worker string

	name string
	// attached is set if another command started the maintenance.
	attached bool
	latest   *droverv1.Maintenance
	shown    shownProgress
	// taken has the hosts whose work has been begun here.
	taken   map[string]bool
	workers sync.WaitGroup
}

// shownProgress is what the user has been told.
type shownProgress struct {
	wave, drainRounds uint32
	wait              string
	drained, healthy  map[string]bool
}

// declinedError is the user's answer of no to a question.
type declinedError struct{ error }

func newAttendant(a *app, flags *maintainFlags, runner waveRunner) *attendant {
	machine, _ := os.Hostname() // it only helps a person to find this process
	return &attendant{
		app:     a,
		flags:   flags,
		runner:  runner,
		display: &env.Display{Notes: a.Stderr},
		worker:  fmt.Sprintf("process %d on %.64s (%.8s)", os.Getpid(), machine, uuid.NewString()),
		taken:   map[string]bool{},
	}
}

// attend starts a maintenance or attaches to it, and returns when it has ended.
func (at *attendant) attend(ctx context.Context) error {
	response, err := at.runner.maintain(ctx, &droverv1.MaintainRequest{Spec: at.flags.spec})
	if err != nil {
		return err
	}
	first := response.GetMaintenance()
	at.name, at.latest = first.GetMetadata().GetName(), first
	at.attached = response.GetAttached()
	if at.attached {
		at.Notef("attaching to %s, which is under way", object.Describe(first))
	}

	// A worker that cannot report ends the watch, but must not interrupt the commands on other hosts.
	watching, stopWatching := context.WithCancelCause(ctx)
	defer stopWatching(nil)
	err = at.throughOutages(watching, func() error {
		return at.runner.watch(watching, at.name, func(run *droverv1.Maintenance) (bool, error) {
			return at.react(ctx, run, stopWatching)
		})
	})
	at.workers.Wait()
	if err != nil {
		return at.leave(ctx, cmp.Or(context.Cause(watching), err))
	}
	status := at.latest.GetStatus()
	if status.GetPhase() != droverv1.JobPhase_JOB_PHASE_SUCCEEDED {
		return at.stopped(errors.New(status.GetMessage()))
	}
	at.Printf("%s maintained", spelling.Count(int(status.GetFinished()-first.GetStatus().GetFinished()), "host"))
	return nil
}

// leave returns the error of a command that ends before its maintenance does.
func (at *attendant) leave(ctx context.Context, cause error) error {
	switch {
	case !at.runner.outlivesCommand() || at.latest == nil:
		return at.stopped(cause)
	case ctx.Err() != nil:
		cause = errors.New("no longer waiting")
	case errors.As(cause, new(declinedError)) && !at.attached:
		err := at.runner.cancel(ctx, at.name)
		if err == nil || apierror.Reason(err) == apierror.WrongPhase { // it may have ended meanwhile
			return at.stopped(cause)
		}
		cause = errors.Join(cause, err)
	}
	return fmt.Errorf("%w\nmaintenance %s goes on until it needs this command; to attach to it, run the same command with --resume, "+
		"or to give it up, run drover cancel maintenance %[2]s", cause, at.name)
}

func (at *attendant) stopped(cause error) error {
	if at.latest == nil {
		return fmt.Errorf("%w\nto go on, run the same command with --resume", cause)
	}
	return fmt.Errorf("%w\nmaintenance has stopped with %s left; to go on, run the same command with --resume",
		cause, spelling.Count(len(rolling.Unfinished(at.latest)), "host"))
}

// throughOutages repeats a call while no coordinator answers, as when the work reboots the host of the only one.
// It gives up when one outage has lasted for the health timeout.
func (at *attendant) throughOutages(ctx context.Context, call func() error) error {
	// A call that lasts longer than the client's own retries must have reached a coordinator.
	const longestRefusal = 30 * time.Second
	for outageBegan := time.Now(); ; {
		began := time.Now()
		err := call()
		if time.Since(began) > longestRefusal {
			outageBegan = time.Now()
		}
		if status.Code(err) != codes.Unavailable || time.Since(outageBegan) > at.flags.healthTimeout || !sleep(ctx, time.Second) {
			return err
		}
	}
}

// react does what the latest version of the maintenance asks for, and reports whether the maintenance has ended.
func (at *attendant) react(ctx context.Context, run *droverv1.Maintenance, giveUp func(error)) (ended bool, _ error) {
	at.latest = run
	if run == nil {
		return false, fmt.Errorf("maintenance %s is gone; it has been deleted, or the cluster has been restored", at.name)
	}
	at.show(ctx, run)
	if object.Over(run) {
		return true, nil
	}
	if err := at.confirmStops(ctx, run); err != nil {
		return false, err
	}
	for _, host := range rolling.HostsIn(run, rolling.AwaitingWork, rolling.Working) {
		switch {
		case at.taken[host]:
		case at.flags.command == "":
			if err := at.confirmWork(ctx, host); err != nil {
				return false, err
			}
		default:
			at.workers.Go(func() {
				if err := at.work(ctx, host); err != nil {
					giveUp(err)
				}
			})
		}
		at.taken[host] = true
	}
	return false, nil
}

func (at *attendant) show(ctx context.Context, run *droverv1.Maintenance) {
	status := run.GetStatus()
	if status.GetWave() != at.shown.wave && len(status.GetHosts()) > 0 {
		at.shown = shownProgress{wave: status.GetWave(), drained: map[string]bool{}, healthy: map[string]bool{}}
		var names []string
		for _, host := range status.GetHosts() {
			names = append(names, host.GetName())
		}
		at.display.Notef("wave %d: draining %s", status.GetWave(), spelling.List(env.InOrder(names), "and"))
	}
	if status.GetWait() != nil && status.GetMessage() != at.shown.wait {
		at.shown.wait = status.GetMessage()
		at.display.Notef("%s", status.GetMessage())
	}
	if hosts := rolling.HostsIn(run, rolling.Draining); hosts != nil && status.GetDrainRounds() > at.shown.drainRounds {
		at.shown.drainRounds = status.GetDrainRounds()
		at.showDrains(ctx, hosts)
	}
	for _, host := range status.GetHosts() {
		if phase := host.GetPhase(); phase != rolling.RestartingVMs && phase != rolling.Done || at.shown.healthy[host.GetName()] {
			continue
		}
		at.shown.healthy[host.GetName()] = true
		if host.GetKeepCordon() {
			at.display.Notef("%s is healthy, and stays cordoned as it was before", host.GetName())
		} else {
			at.display.Notef("%s is healthy, and uncordoned", host.GetName())
		}
	}
}

// showDrains returns when the drains have ended or are blocked. It ignores failures, which the maintenance reports.
func (at *attendant) showDrains(ctx context.Context, hosts []string) {
	drains, _ := at.FollowJobs(ctx, state.KindDrain, hosts...)
	for i, drain := range drains {
		if drain != nil && drain.GetStatus().GetPhase() == droverv1.JobPhase_JOB_PHASE_SUCCEEDED && !at.shown.drained[hosts[i]] {
			at.shown.drained[hosts[i]] = true
			_ = at.ReportJobs(new(env.Output), []object.Job{drain})
		}
	}
}

// confirmStops asks the user about the stops that block the maintenance, and passes the consent on.
func (at *attendant) confirmStops(ctx context.Context, run *droverv1.Maintenance) error {
	stops := run.GetStatus().GetUnconfirmedStops()
	passedOn := env.Consent{All: run.GetSpec().GetAllowStops(), VMs: run.GetSpec().GetConfirmedStops()}
	if passedOn.Lacks(stops) == nil {
		return nil
	}
	var hosts []string
	for _, stop := range stops {
		at.display.Notef("%s: %s", stop.GetVm(), stop.GetReason())
		hosts = append(hosts, stop.GetSource())
	}
	if err := at.AskToStop(ctx, &at.flags.draining.Consent, stops); err != nil {
		slices.Sort(hosts)
		return declinedError{fmt.Errorf("%s was not drained, because %w", spelling.List(slices.Compact(hosts), "and"), err)}
	}
	spec := proto.CloneOf(run.GetSpec())
	spec.ConfirmedStops = append(spec.ConfirmedStops, passedOn.Lacks(stops)...)
	_, err := at.runner.maintain(ctx, &droverv1.MaintainRequest{Maintenance: at.name, Spec: spec})
	if apierror.Reason(err) == apierror.WrongPhase {
		return nil // it ended while the user was asked, and the watch will say how
	}
	return err
}
