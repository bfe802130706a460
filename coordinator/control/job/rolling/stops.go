package rolling

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// mayStop reports whether the run may make some stops now. If not, the run waits, asks for consent or fails.
// overlaps are the sets of VMs that the stops would take over the limit. problem opens the message of a failure.
func (d *decision) mayStop(stops []*droverv1.Step, overlaps []planner.Overlap, problem string) bool {
	// A VM that has failed no longer counts as down, so without this the next of its set would be stopped.
	for _, name := range d.status.GetWait().GetVms() {
		if status := d.state.VM(name).GetStatus(); status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED {
			d.fail("%s. %s. %s does not run again: it has failed: %s", problem, d.status.GetMessage(), name, status.GetMessage())
			return false
		}
	}
	overlaps = slices.DeleteFunc(slices.Clone(overlaps), planner.Overlap.Unavoidable)
	others := othersOf(d.state, d.Run, nil)
	var awaited []string
	onOtherRuns := true
	for _, overlap := range overlaps {
		switch {
		case !others.willRestart(overlap.Held):
			d.fail("%s. %s; uncordon that host, or raise --max-stops", problem, overlap)
			return false
		case len(overlap.Held)+len(overlap.Awaited) == 0:
			d.fail("%s. %s; move one of them, or raise --max-stops", problem, overlap)
			return false
		}
		awaited = slices.Concat(awaited, overlap.Awaited, overlap.Held)
		onOtherRuns = onOtherRuns && len(overlap.Held) > 0
	}
	if len(overlaps) > 0 {
		d.wait(hold{reason: overlaps[0].String(), endsByItself: onOtherRuns, vms: awaited})
		return false
	}
	return d.hasConsent(stops)
}

// hasConsent reports whether the spec allows some stops. If it does not, the run is Blocked until it does.
func (d *decision) hasConsent(stops []*droverv1.Step) bool {
	var unconfirmed []*droverv1.Step
	var vms []string
	for _, stop := range stops {
		begun := stop.GetPhase() == droverv1.StepPhase_STEP_PHASE_RUNNING || stop.GetPhase() == droverv1.StepPhase_STEP_PHASE_DONE
		if !begun && !d.spec.GetAllowStops() && !slices.Contains(d.spec.GetConfirmedStops(), stop.GetVm()) {
			unconfirmed = append(unconfirmed, stop)
			vms = append(vms, stop.GetVm())
		}
	}
	if unconfirmed == nil {
		return true
	}
	d.report(jobBlocked, "it would stop "+spelling.Some(vms, 10)+", which has not been confirmed")
	d.status.UnconfirmedStops = unconfirmed
	return false
}
