package rolling

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Question returns what the planner is asked about some hosts. Those that an earlier run left down are the first wave.
func Question(s *state.State, spec *droverv1.MaintenanceSpec, hosts []string, coordinators []*droverv1.Member) planner.Maintenance {
	question := planner.Maintenance{
		Hosts:       hosts,
		MaxHosts:    int(spec.GetMaxHosts()),
		MaxStops:    int(spec.GetMaxStops()),
		AcrossZones: spec.GetAcrossZones(),
		AllAtOnce:   spec.GetAllAtOnce(),
	}
	for _, name := range hosts {
		if h := s.Host(name); labelledDown(h) {
			question.First = append(question.First, name)
			if !keepsCordon(h) {
				question.Reopened = append(question.Reopened, name)
			}
		}
	}
	for _, member := range coordinators {
		question.Apart = append(question.Apart, member.GetName())
	}
	return question
}

// openWave plans the next wave from the cluster as it is now, and begins it if every rule allows that.
func (d *decision) openWave() {
	for _, name := range d.status.GetDue() {
		if d.state.Host(name) == nil {
			d.fail("%v", d.state.NotFound(state.KindHost, name))
			return
		}
	}
	// Removing the label is how an operator skips a host.
	d.status.Due = slices.DeleteFunc(d.status.GetDue(), func(name string) bool { return stageOf(d.state.Host(name)) == "" })
	if len(d.status.GetDue()) == 0 {
		d.end(jobSucceeded, spelling.Count(int(d.status.GetFinished()), "host")+" maintained")
		return
	}
	wave, ok := d.planWave()
	if !ok {
		return
	}
	if i := slices.IndexFunc(wave.GetSteps(), isBlocked); i >= 0 {
		step := wave.GetSteps()[i]
		d.fail("%s cannot be emptied, as %s is blocked: %s", step.GetSource(), step.GetVm(), step.GetReason())
		return
	}
	names := spelling.List(wave.Hosts, "and")
	if !d.mayStop(stopsOf(wave.GetSteps()), wave.Overlaps, names+" was not drained") {
		return
	}

	d.opensWave = true
	d.status.Wave++
	d.status.Stops = stopsOf(wave.GetSteps())
	d.status.Due = slices.DeleteFunc(d.status.GetDue(), func(name string) bool { return slices.Contains(wave.Hosts, name) })
	for _, name := range wave.Hosts {
		h := d.state.Host(name)
		host := &droverv1.WaveHost{Name: name, Phase: Draining, KeepCordon: keepsCordon(h), Stack: stackBeforeWork(h)}
		if stageOf(h) == stageServiced {
			d.beginSettling(host)
		}
		d.status.Hosts = append(d.status.Hosts, host)
	}
	d.report(jobRunning, fmt.Sprintf("wave %d: draining %s", d.status.GetWave(), names))
	d.note("WaveStarted", d.status.GetMessage())
}

// planWave plans a wave of the hosts that may go down now. If there is none to begin, the run waits.
func (d *decision) planWave() (_ planner.Wave, ok bool) {
	others := othersOf(d.state, d.Run, d.coordinators)
	var allowed []string
	var firstHold *hold
	for _, name := range d.status.GetDue() {
		if h := others.holdOn(name); h == nil {
			allowed = append(allowed, name)
		} else if firstHold == nil {
			firstHold = h
		}
	}
	if allowed == nil {
		d.wait(*firstHold)
		return planner.Wave{}, false
	}
	wave := Question(d.state, d.spec, allowed, d.coordinators).Next(d.state)
	h := others.holdOnWave(wave.Hosts)
	if wave.Blocked() {
		// Hosts that cannot be emptied come last, and another run may be using the room that they need.
		h = cmp.Or(d.holdForWork(wave), firstHold, others.holdForRoom())
	}
	if h != nil {
		d.wait(*h)
	}
	return wave, h == nil
}

// holdForWork waits for a backup, or other work on disks, that keeps a VM of the wave from moving.
func (d *decision) holdForWork(wave planner.Wave) *hold {
	for _, step := range wave.GetSteps() {
		if isBlocked(step) && state.WorkOf(d.state.VM(step.GetVm())) != nil {
			return &hold{reason: "waiting for the work on the disks of " + step.GetVm(), endsByItself: true}
		}
	}
	return nil
}

func isBlocked(step *droverv1.Step) bool { return step.GetAction() == droverv1.Action_ACTION_BLOCKED }

// stopsOf returns the steps that stop a VM, with only the fields that a run needs to store.
func stopsOf(steps []*droverv1.Step) (stops []*droverv1.Step) {
	const reasonSize = 300
	for _, step := range steps {
		if object.Stops(step) {
			stops = append(stops, &droverv1.Step{
				Vm:     step.GetVm(),
				Action: step.GetAction(),
				Source: step.GetSource(),
				Phase:  step.GetPhase(),
				Reason: txn.ClipTo(step.GetReason(), min(reasonSize, 32<<10/len(steps))),
			})
		}
	}
	return stops
}

// drainWave starts the wave's drains, and follows them until all have succeeded.
func (d *decision) drainWave() {
	hosts := HostsIn(d.Run, Draining)
	for _, name := range hosts {
		h := d.state.Host(name)
		if h == nil {
			d.fail("%v", d.state.NotFound(state.KindHost, name))
			return
		}
		if stageOf(h) != stageDown {
			d.setStage(h, stageDown)
		}
	}
	if d.Label != nil {
		return // a host is labelled as down before it is cordoned, so that a later run knows why it is cordoned
	}
	if d.status.GetDrainRounds() == 0 {
		d.startDrains(hosts)
		return
	}

	var failures []string
	var unplanned []*droverv1.Step
	for _, name := range hosts {
		drain := state.Setting[*droverv1.Drain](d.state, name)
		switch {
		case drain == nil:
			failures = append(failures, "the drain of "+name+" has been deleted")
		case drain.GetStatus().GetPhase() == jobRunning:
			d.report(jobRunning, fmt.Sprintf("wave %d: draining %s", d.status.GetWave(), spelling.List(hosts, "and")))
			return
		case drain.GetStatus().GetPhase() != jobSucceeded:
			failures = append(failures, jobctl.Failure(drain).Error())
			unplanned = append(unplanned, d.unplannedStops(drain)...)
		}
	}
	switch {
	case unplanned != nil:
		d.allowMoreStops(hosts, unplanned)
	case failures != nil:
		d.fail("%s", strings.Join(failures, "\n"))
	default:
		for _, host := range d.status.GetHosts() {
			if host.GetPhase() == Draining {
				host.Phase = AwaitingWork
			}
		}
		d.describeWave()
	}
}

// startDrains allows the drains only the stops that the run has judged, even if the spec allows any. A failed
// migration can turn into a stop, and that one has to be held to max_stops too.
func (d *decision) startDrains(hosts []string) {
	spec := &droverv1.DrainSpec{Timeout: d.spec.GetDrainTimeout()}
	for _, stop := range d.status.GetStops() {
		spec.ConfirmedStops = append(spec.ConfirmedStops, stop.GetVm())
	}
	d.Drain = &droverv1.DrainRequest{Hosts: hosts, Spec: spec}
	d.status.DrainRounds++
	d.report(jobRunning, fmt.Sprintf("wave %d: draining %s", d.status.GetWave(), spelling.List(hosts, "and")))
}

// unplannedStops returns the stops that a drain waits for, and that the run has not allowed before. Each round of
// drains therefore allows at least one more VM, which bounds the rounds.
func (d *decision) unplannedStops(drain *droverv1.Drain) []*droverv1.Step {
	return slices.DeleteFunc(stopsOf(object.Steps(drain)), func(step *droverv1.Step) bool {
		allowed := slices.ContainsFunc(d.status.GetStops(), func(stop *droverv1.Step) bool { return stop.GetVm() == step.GetVm() })
		return allowed || step.GetPhase() != droverv1.StepPhase_STEP_PHASE_UNCONFIRMED
	})
}

func (d *decision) allowMoreStops(hosts []string, unplanned []*droverv1.Step) {
	var wave []string
	for _, host := range d.status.GetHosts() {
		wave = append(wave, host.GetName())
	}
	stops := slices.Concat(d.status.GetStops(), unplanned)
	overlaps := Question(d.state, d.spec, wave, nil).Overlaps(d.state, wave, stops)
	if d.mayStop(unplanned, overlaps, "the drain of "+spelling.List(wave, "and")+" needs a stop that was not planned") {
		d.status.Stops = stops
		d.startDrains(hosts)
	}
}
