package job

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Plan is a new plan for a drain that is under way.
type Plan struct {
	request txn.PlanRequest
	// from is the state that it was made from.
	from *state.State
	// plan is nil if the drain no longer needed one.
	plan *droverv1.Plan
	// trapped has the VMs that the plan stops and that no host could take live.
	trapped []string
}

// requestPlan has a drain wait for a new plan. It reports false while the drain is making room on another host, because
// the planner would not count on that room.
func requestPlan(d *txn.Draft, drain *droverv1.Drain) bool {
	if isMakingRoom(drain) {
		return false
	}
	d.Backlog().RequestPlan(txn.PlanRequest{Host: drain.GetMetadata().GetName()})
	return true
}

func isMakingRoom(drain *droverv1.Drain) bool {
	running := inPhase(drain.GetStatus().GetSteps(), underWay)
	return slices.ContainsFunc(running, func(step *droverv1.Step) bool { return !movesWithOthers(drain, step) })
}

func awaitsPlan(d *txn.Draft, job object.Job) bool {
	return object.KindOf(job) == state.KindDrain && job.GetStatus().GetAbort() == 0 && d.Backlog().AwaitsPlan(job.GetMetadata().GetName())
}

// Review asks for new plans for the drains that are blocked, as the cluster may have changed in their favour.
func Review(t *txn.Turn) {
	for job := range t.State().ActiveJobs() {
		if drain, ok := job.(*droverv1.Drain); ok && drain.GetStatus().GetPhase() == jobBlocked {
			t.Backlog().RequestPlan(txn.PlanRequest{Host: drain.GetMetadata().GetName(), Review: true})
		}
	}
}

// MakePlan serves a request from a turn's backlog. It can take seconds, so the leader calls it outside the turn, with a
// fleet of its own, and then passes the result to TakePlan.
func MakePlan(fleet *scheduler.Fleet, request txn.PlanRequest) Plan {
	made := Plan{request: request, from: fleet.State()}
	drain := state.Setting[*droverv1.Drain](made.from, request.Host)
	if object.JobEnded(drain) || drain.GetStatus().GetAbort() != 0 || isMakingRoom(drain) {
		return made
	}
	question := planner.Drain{Hosts: []string{request.Host}, Attempts: map[string]uint32{}, Quick: request.Review}
	for _, step := range drain.GetStatus().GetSteps() {
		if !isOver(step) {
			question.Attempts[step.GetVm()] = step.GetAttempts()
		}
	}
	made.plan = question.Plan(fleet)
	for _, step := range made.plan.GetSteps() {
		if object.Stops(step) && fleet.Target(made.from.VM(step.GetVm())) == "" {
			made.trapped = append(made.trapped, step.GetVm())
		}
	}
	return made
}

// TakePlan gives a drain its new plan, and takes the drain as far as it can go. If the plan is outdated already, the
// request goes to the back of the backlog.
func TakePlan(t *txn.Turn, made Plan) error {
	backlog := t.Backlog()
	backlog.Plans = slices.DeleteFunc(backlog.Plans, func(request txn.PlanRequest) bool { return request == made.request })
	if made.isOutdated(t) {
		backlog.RequestPlan(made.request)
		return nil
	}
	if made.plan == nil {
		backlog.Jobs.Request()
		return nil
	}
	stored := state.Setting[*droverv1.Drain](t.State(), made.request.Host)
	err := t.Decide(func(d *txn.Draft) error {
		drain := txn.Edit(d, stored)
		replaceSteps(d, drain, made.plan, false)
		reserve(d, drain)
		return nil
	})
	if err != nil {
		return err
	}
	return advance(t, stored, !made.request.Review)
}

// isOutdated reports whether the drain has changed since the plan was made, or the grounds for one of its stops have.
// Migrations need no such check, because each is judged again when it begins.
func (p Plan) isOutdated(t *txn.Turn) bool {
	now := t.State()
	if now.Revision() == p.from.Revision() {
		return false
	}
	changed := func(kind droverv1.Kind, name string) bool {
		return versionOf(now.Get(kind, name)) != versionOf(p.from.Get(kind, name))
	}
	if changed(state.KindDrain, p.request.Host) {
		return true
	}
	arriving := map[string]quantity.Resources{}
	for _, step := range p.plan.GetSteps() {
		if !object.Stops(step) {
			continue
		}
		vm := now.VM(step.GetVm())
		if changed(state.KindVM, step.GetVm()) || versionOf(now.Config()) != versionOf(p.from.Config()) {
			return true
		}
		if slices.Contains(p.trapped, step.GetVm()) && t.Fleet().Target(vm) != "" {
			return true
		}
		if target := step.GetTarget(); step.GetAction() == relocate {
			arriving[target] = arriving[target].Plus(roomNeeded(now, step))
			if changed(state.KindHost, target) || hasLostRoom(p.from.Host(target), now.Host(target), arriving[target]) {
				return true
			}
		}
	}
	return false
}

func versionOf(typed object.Typed) uint64 {
	if typed == nil {
		return 0
	}
	return typed.GetMetadata().GetResourceVersion()
}

// hasLostRoom reports whether a host has less room than it had, and too little for what is to come.
func hasLostRoom(was, is *state.Host, needed quantity.Resources) bool {
	return !was.Free().FitsIn(is.Free()) && !is.HasRoom(needed)
}

// planIsOutdated reports whether a drain's steps no longer match its host. That is so if a VM has no step, if a VM has
// used up its attempts, or if a condition that the drain has to wait for has begun or ended.
func planIsOutdated(d *txn.Draft, drain *droverv1.Drain) bool {
	planned := map[string]bool{}
	for _, step := range drain.GetStatus().GetSteps() {
		planned[step.GetVm()] = !isOver(step)
		if isOver(step) || step.GetPhase() == underWay || !movesWithOthers(drain, step) {
			continue
		}
		exhausted := step.GetPhase() == waiting && step.GetAction() == migrate && attemptsSpent(d, step)
		hasToWait := disruption.AwaitedCondition(d.State(), d.State().VM(step.GetVm())) != nil
		if exhausted || hasToWait != step.GetAwaitsGuest() {
			return true
		}
	}
	for vm := range d.State().VMsOn(drain.GetMetadata().GetName()) {
		if !planned[vm.GetMetadata().GetName()] {
			return true
		}
	}
	return false
}

// replaceSteps replaces the steps of a drain that have not begun with those of a plan. If the plan is shared among
// several drains, it takes only the steps for its own host.
func replaceSteps(d *txn.Draft, drain *droverv1.Drain, plan *droverv1.Plan, shared bool) {
	status, before := drain.GetStatus(), map[string]*droverv1.Step{}
	for _, step := range status.GetSteps() {
		before[step.GetVm()] = step
	}
	steps := inPhase(status.GetSteps(), done, underWay)
	for _, step := range plan.GetSteps() {
		old := before[step.GetVm()]
		if old.GetPhase() == underWay || d.State().VM(step.GetVm()).GetStatus().GetHost() != step.GetSource() {
			continue // the VM is moving, or has left since the plan was made
		}
		if shared && step.GetSource() != drain.GetMetadata().GetName() {
			continue
		}
		step.Reason = txn.ClipTo(step.GetReason(), min(reasonsSize/len(plan.GetSteps()), txn.MaxMessage))
		if old.GetPhase() == unconfirmed && step.GetAction() == migrate && attemptsSpent(d, old) {
			old = nil // it has been given new attempts
		}
		if old.GetPhase() == done {
			steps = slices.DeleteFunc(steps, func(other *droverv1.Step) bool { return other == old })
		} else if step.GetPhase() != underWay {
			step.Attempts = old.GetAttempts()
			step.Migration = old.GetMigration()
			step.Message = old.GetMessage()
		}
		step.Phase, steps = cmp.Or(step.GetPhase(), firstPhase(step, drain.GetSpec())), append(steps, step)
	}
	status.Steps, status.Evacuation = steps, plan.GetEvacuation()
}

func firstPhase(step *droverv1.Step, spec *droverv1.DrainSpec) droverv1.StepPhase {
	switch {
	case step.GetAction() == droverv1.Action_ACTION_BLOCKED:
		return blocked
	case object.Stops(step) && !spec.GetAllowStops() && !slices.Contains(spec.GetConfirmedStops(), step.GetVm()):
		return unconfirmed
	default:
		return waiting
	}
}
