package planner

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/scheduler/verdict"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func shutsDown(step *droverv1.Step) bool {
	return step.GetPhase() == 0 && (step.GetAction() == stop || step.GetAction() == relocate)
}

func mayOweStopsToVerdicts(s *state.State, plan *droverv1.Plan) bool {
	limitsPause := func(step *droverv1.Step) bool { return forecast.LimitsPause(s.VM(step.GetVm())) }
	return slices.ContainsFunc(plan.GetSteps(), shutsDown) && (slices.ContainsFunc(plan.GetSteps(), limitsPause) || verdict.Read(s).Objects())
}

// spare blocks each VM that a plan shuts down, and that would migrate if no rehearsal had failed, no pair were closed and no VM had a
// maxPause. Someone can mend or lift those. The verdict need not be about that VM: it may bar a companion, or a move that makes room.
func (d Drain) spare(fleet *scheduler.Fleet, plan *droverv1.Plan) *droverv1.Plan {
	undo := fleet.IgnoreVerdicts()
	wouldMigrate := map[string]bool{}
	for _, step := range d.best(fleet).GetSteps() {
		wouldMigrate[step.GetVm()] = step.GetAction() == migrate
	}
	undo()

	d.spared = map[string]*droverv1.Step{}
	for {
		before := len(d.spared)
		for _, step := range plan.GetSteps() {
			if shutsDown(step) && wouldMigrate[step.GetVm()] {
				d.spared[step.GetVm()] = &droverv1.Step{
					Vm: step.GetVm(), Action: blocked, Source: step.GetSource(), Reason: d.whySpared(fleet, step),
				}
			}
		}
		if len(d.spared) == before {
			return plan
		}
		plan = d.best(fleet)
	}
}

func (d Drain) whySpared(fleet *scheduler.Fleet, step *droverv1.Step) string {
	why := d.causes[step]
	if !fleet.HeldByVerdict(fleet.State().VM(step.GetVm())) {
		why += "; it could if a failed rehearsal, a closed pair or a maxPause did not bar another VM's move"
	}
	return why + "; it is not stopped for that"
}
