package rolling

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Report returns the step that follows from a report on a host's work. workerGone says whether a worker has stopped
// renewing its claim.
func Report(
	s *state.State, run *droverv1.Maintenance, request *droverv1.ReportWorkRequest, workerGone func(string) bool, now time.Time,
) (*Step, error) {
	d, name := decide(s, run, now), request.GetHost()
	i := slices.IndexFunc(d.status.GetHosts(), func(host *droverv1.WaveHost) bool { return host.GetName() == name })
	switch {
	case object.Over(run):
		return nil, errEnded(run)
	case i < 0:
		return nil, apierror.New(apierror.WrongPhase, "%.100s is not in the current wave of %s", name, object.Describe(run))
	}
	host := d.status.GetHosts()[i]
	newWorker := host.GetWorker() != request.GetWorker()
	switch {
	case host.GetPhase() != AwaitingWork && host.GetPhase() != Working:
		return nil, apierror.New(apierror.WrongPhase, "%s is %s, and does not wait for work", name, spelling.Of(host.GetPhase()))
	case host.GetPhase() == Working && newWorker && !workerGone(host.GetWorker()):
		return nil, apierror.New(apierror.InUse, "%s is being worked on by %s", name, host.GetWorker())
	}

	switch request.GetEvent() {
	case droverv1.WorkEvent_WORK_EVENT_STARTED:
		if request.GetWorker() == "" {
			return nil, apierror.New(apierror.Invalid, "worker: is required to claim a host")
		}
		if problem := d.notDrained(name); problem != "" && newWorker {
			return nil, apierror.New(apierror.WrongPhase, "%s", problem)
		}
		host.Phase, host.Worker = Working, request.GetWorker()
	case droverv1.WorkEvent_WORK_EVENT_DONE:
		d.beginSettling(host)
		if h := s.Host(name); h != nil {
			d.setStage(h, stageServiced)
		}
	default:
		failHost(host, "the command for %s failed, and it stays cordoned: %s", name, cmp.Or(request.GetMessage(), "no cause was given"))
	}
	d.describeWave()
	return &d.Step, nil
}

// notDrained says why a host is no longer safe to work on, or returns "".
func (d *decision) notDrained(name string) string {
	if !cordoned(d.state.Host(name)) {
		return name + " has been uncordoned since its drain"
	}
	for vm := range d.state.VMsOn(name) {
		return name + " has been given " + object.Describe(vm) + " since its drain"
	}
	return ""
}

func failHost(host *droverv1.WaveHost, format string, args ...any) {
	const messageSize = 1000
	host.Phase = Failed
	host.Message = txn.ClipTo(fmt.Sprintf(format, args...), messageSize)
}

func (d *decision) beginSettling(host *droverv1.WaveHost) {
	host.Phase = Settling
	host.Deadline = d.after(d.spec.GetHealthTimeout())
}

// bringHostsBack advances the hosts of a wave that has been drained, and closes the wave when none has more to do.
func (d *decision) bringHostsBack() {
	if HostsIn(d.Run, AwaitingWork, Working, Settling, RestartingVMs) == nil {
		d.closeWave()
		return
	}
	for _, host := range d.status.GetHosts() {
		d.advance(host)
		if d.Uncordon != nil || d.Label != nil {
			break // a step has room for one host's requests
		}
	}
	d.describeWave()
}

func (d *decision) advance(host *droverv1.WaveHost) {
	h := d.state.Host(host.GetName())
	switch phase := host.GetPhase(); {
	case phase == Done || phase == Failed:
	case h == nil:
		failHost(host, "host %s has been deleted", host.GetName())
	case phase == AwaitingWork || phase == Working:
		// A worker's command may uncordon the host itself, but nobody may begin the work after that.
		if problem := d.notDrained(h.Name); problem != "" && phase == AwaitingWork {
			failHost(host, "%s", problem)
		}
	case phase == Settling:
		d.awaitHealth(host, h)
	case phase == RestartingVMs:
		d.awaitRestarts(host)
	}
}

// awaitHealth uncordons a host once it has been ready for the whole settle time. That time is needed because a
// command that reboots the host may return before the host is seen to go down.
func (d *decision) awaitHealth(host *droverv1.WaveHost, h *state.Host) {
	// The time starts again after a reboot, and under a new leader, which cannot know what happened before its term.
	since := host.GetReadySince().AsTime()
	switch {
	case !h.Ready():
		host.ReadySince = nil
	case host.GetReadySince() == nil,
		since.Before(h.Status().GetRebootTime().AsTime()),
		since.Before(d.state.Term().GetStartTime().AsTime()):
		host.ReadySince = timestamppb.New(d.now)
	}
	switch {
	case h.Ready() && d.now.Sub(host.GetReadySince().AsTime()) >= d.spec.GetSettle().AsDuration():
		host.Phase = RestartingVMs
		if !host.GetKeepCordon() {
			d.Uncordon = &droverv1.UncordonRequest{Host: h.Name}
		}
	case d.now.After(host.GetDeadline().AsTime()):
		d.timeOut(host, "host "+h.Name+" to be Ready", h.Status().GetPhase(), h.Status().GetMessage())
	}
}

// awaitRestarts finishes a host once the VMs that its drain stopped are running, so that the next wave's budgets count
// them. If the host stays cordoned, only those that were given another host can be.
func (d *decision) awaitRestarts(host *droverv1.WaveHost) {
	for _, step := range object.Steps(d.state.Get(state.KindDrain, host.GetName())) {
		vm := d.state.VM(step.GetVm())
		if !object.Stops(step) || host.GetKeepCordon() && step.GetTarget() == "" || vm == nil || !state.Wanted(vm) {
			continue
		}
		switch status := vm.GetStatus(); {
		case status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING:
			continue
		case status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED:
			failHost(host, "%s will not become Running by itself: it is Failed: %s", object.Describe(vm), status.GetMessage())
		case d.now.After(host.GetDeadline().AsTime()):
			d.timeOut(host, object.Describe(vm)+" to be Running", status.GetPhase(), status.GetMessage())
		}
		return
	}
	host.Phase = Done
	d.noteUpgrade(host)
	d.status.Finished++
	d.removeLabels(host.GetName())
	d.note("HostMaintained", host.GetName()+" is finished")
}

func (d *decision) timeOut(host *droverv1.WaveHost, awaited string, phase protoreflect.Enum, message string) {
	found := strings.TrimSuffix("it is "+spelling.Of(phase)+": "+message, ": ")
	failHost(host, "timed out after %s waiting for %s; %s", d.spec.GetHealthTimeout().AsDuration(), awaited, found)
}

// describeWave sets the message to the phase of each host.
func (d *decision) describeWave() {
	var clauses []string
	for _, host := range d.status.GetHosts() {
		clauses = append(clauses, host.GetName()+" is "+spelling.Of(host.GetPhase()))
	}
	d.report(jobRunning, fmt.Sprintf("wave %d: %s", d.status.GetWave(), spelling.Some(clauses, 10)))
}

func (d *decision) closeWave() {
	var failures []string
	for _, host := range d.status.GetHosts() {
		if host.GetPhase() == Failed {
			failures = append(failures, host.GetMessage())
		}
	}
	if failures != nil {
		d.fail("%s", strings.Join(failures, "\n"))
		return
	}
	d.status.Hosts = nil
	d.status.Stops = nil
	d.status.DrainRounds = 0
	d.status.Deadline = d.after(d.spec.GetWaveTimeout())
	d.report(jobRunning, fmt.Sprintf("wave %d is over", d.status.GetWave()))
}
