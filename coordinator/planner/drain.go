package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	migrate  = droverv1.Action_ACTION_MIGRATE
	relocate = droverv1.Action_ACTION_RELOCATE
	stop     = droverv1.Action_ACTION_STOP
	blocked  = droverv1.Action_ACTION_BLOCKED

	running = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING

	noPolicy         = droverv1.EvictionStrategy_EVICTION_STRATEGY_UNSPECIFIED
	restartStrategy  = droverv1.EvictionStrategy_EVICTION_STRATEGY_RESTART
	relocateStrategy = droverv1.EvictionStrategy_EVICTION_STRATEGY_RELOCATE
)

// Drain asks how to empty some hosts, which must exist.
type Drain struct {
	Hosts []string
	// Attempts is how many migrations have been begun for each VM.
	Attempts map[string]uint32
	// Quick shortens the search, for a question that is asked often.
	Quick bool

	// spared has the steps of the VMs that stay because only a verdict keeps them from migrating.
	spared map[string]*droverv1.Step
	// causes says why the VM does not migrate, for each step that shuts one down.
	causes map[*droverv1.Step]string
}

// Plan returns a step for every VM on the hosts, and for any VM that moves to make room. Room that the hosts' present
// drains have reserved counts as free. A step that is under way already has the phase Running.
func (d Drain) Plan(fleet *scheduler.Fleet) *droverv1.Plan {
	d.causes = map[*droverv1.Step]string{}
	plan := d.best(fleet)
	if !mayOweStopsToVerdicts(fleet.State(), plan) {
		return plan
	}
	return d.spare(fleet, plan)
}

// best returns the least harmful of the plans that the tactics give.
func (d Drain) best(fleet *scheduler.Fleet) *droverv1.Plan {
	best, others := d.planWith(fleet, tactic{})
	d.Quick = true
	for _, t := range others {
		if best.GetEvacuation() == droverv1.Evacuation_EVACUATION_FULL {
			break
		}
		plan, _ := d.planWith(fleet, t)
		if plan.GetEvacuation() == droverv1.Evacuation_EVACUATION_FULL {
			return plan
		}
		if t == (tactic{coldFirst: true}) && plan.GetEvacuation() == droverv1.Evacuation_EVACUATION_UNDECIDED {
			best.Evacuation = plan.GetEvacuation()
		}
		if lessHarmful(fleet.State(), plan, best) {
			best.Steps = plan.GetSteps()
		}
	}
	return best
}

// planWith also returns the other tactics that might do better.
func (d Drain) planWith(fleet *scheduler.Fleet, t tactic) (*droverv1.Plan, []tactic) {
	// A blocked VM stays, which can upset a plan that was made as if it left.
	staying := map[string]*droverv1.Step{}
	maps.Copy(staying, d.spared)
	evacuation := droverv1.Evacuation_EVACUATION_FULL
	for {
		e := &evacuator{Drain: d, assignment: assignment{state: fleet.State(), trial: fleet.Try(d.Hosts...), tactic: t, budget: thorough}}
		plan, valid := e.plan(staying)
		others := e.otherTactics()
		e.trial.End()
		if evacuation == droverv1.Evacuation_EVACUATION_FULL {
			evacuation = plan.GetEvacuation()
		}
		plan.Evacuation = evacuation
		if valid {
			return plan, others
		}
	}
}

// lessHarmful reports whether one plan stops fewer VMs than another, at the highest priority at which they differ.
func lessHarmful(s *state.State, plan, than *droverv1.Plan) bool {
	harm := map[int32]int{}
	for sign, p := range map[int]*droverv1.Plan{1: plan, -1: than} {
		for _, step := range p.GetSteps() {
			// Any number of relocations is better than one stop.
			harm[s.Class(s.VM(step.GetVm())).GetValue()] += sign * map[droverv1.Action]int{
				relocate: 1, stop: 1 << 16, blocked: 1<<16 + 1,
			}[step.GetAction()]
		}
	}
	for _, priority := range slices.Backward(slices.Sorted(maps.Keys(harm))) {
		if harm[priority] != 0 {
			return harm[priority] < 0
		}
	}
	return false
}

type evacuator struct {
	Drain
	assignment
	// mustStop has the VMs that are stopped however much room there is.
	mustStop []*evacuee
	steps    []*droverv1.Step
}

// smallFleet bounds the evacuees times the hosts for which a plan is made more than once.
const smallFleet = 200_000

func (e *evacuator) otherTactics() (tactics []tactic) {
	if len(e.evacuees)*e.trial.Size() > smallFleet {
		return nil
	}
	cold := slices.ContainsFunc(e.evacuees, func(g *evacuee) bool { return g.mayGoCold })
	if cold {
		tactics = append(tactics, tactic{coldFirst: true})
	}
	if e.mayMakeRoom && slices.ContainsFunc(e.evacuees, func(g *evacuee) bool { return len(g.possible) == 0 && len(g.Suitable()) > 0 }) {
		tactics = append(tactics, tactic{roomFirst: true, coldFirst: cold})
	}
	return tactics
}

// plan makes one attempt. It adds the VMs that turn out to be blocked to staying, and reports whether the plan is still
// valid with them in place.
func (e *evacuator) plan(staying map[string]*droverv1.Step) (plan *droverv1.Plan, valid bool) {
	// Room is made only for a single drain. Several run side by side, and cannot wait for each other's moves.
	e.mayMakeRoom = len(e.Hosts) == 1
	if e.Quick {
		e.budget = quick
	}
	budgets := e.trial.BudgetsSoon()
	for _, host := range e.Hosts {
		for _, step := range object.Steps(e.state.Get(state.KindDrain, host)) {
			e.trial.Release(step)
		}
		for vm := range e.state.VMsOn(host) {
			if step := cmp.Or(staying[vm.GetMetadata().GetName()], e.fixedStep(vm)); step != nil {
				e.steps = append(e.steps, step)
			} else {
				e.addEvacuee(vm, budgets)
			}
		}
	}
	var leaving []*droverv1.VirtualMachine
	for _, g := range slices.Concat(e.evacuees, e.mustStop) {
		leaving = append(leaving, g.vm)
	}
	for i, g := range e.evacuees {
		if budgets.AgainstStop(g.vm, slices.Concat(leaving[:i], leaving[i+1:])...) != "" {
			g.stopPenalty = max(g.stopPenalty, underBudget)
		}
	}
	plan = &droverv1.Plan{Evacuation: e.solve()}
	e.describe(budgets)
	stuck := slices.ContainsFunc(e.mustStop, func(g *evacuee) bool { return e.attemptsSpent(g.vm) }) || slices.ContainsFunc(e.steps, isBlocked)
	if stuck && plan.GetEvacuation() == droverv1.Evacuation_EVACUATION_FULL {
		plan.Evacuation = droverv1.Evacuation_EVACUATION_IMPOSSIBLE
	}

	found := false
	for _, step := range e.steps {
		if isBlocked(step) && staying[step.GetVm()] == nil {
			staying[step.GetVm()], found = step, true
		}
	}
	slices.SortStableFunc(e.steps, func(a, b *droverv1.Step) int {
		return cmp.Compare(actionOrder[a.GetAction()], actionOrder[b.GetAction()])
	})
	plan.Steps = e.steps
	return plan, !found || e.validBeside(staying)
}

var actionOrder = map[droverv1.Action]int{migrate: 0, relocate: 1, stop: 2, blocked: 3}

func isBlocked(step *droverv1.Step) bool { return step.GetAction() == blocked }

func (e *evacuator) validBeside(staying map[string]*droverv1.Step) bool {
	for _, g := range slices.Concat(e.evacuees, e.mustStop) {
		if staying[g.Name()] != nil {
			g.Unassign()
			e.trial.Restore(g.Name())
		}
	}
	return e.valid() && !slices.ContainsFunc(e.evacuees, func(g *evacuee) bool { return g.assigned() && g.BrokenRules() != nil })
}

// fixedStep returns the step of a VM that leaves no choice, such as one that is migrating already. Otherwise it returns
// nil.
func (e *evacuator) fixedStep(vm *droverv1.VirtualMachine) *droverv1.Step {
	status := vm.GetStatus()
	step := &droverv1.Step{Vm: vm.GetMetadata().GetName(), Source: status.GetHost(), Phase: droverv1.StepPhase_STEP_PHASE_RUNNING}
	awaited := disruption.AwaitedCondition(e.state, vm)
	switch m := e.state.Migration(status.GetMigration()).GetStatus(); {
	case !e.state.Host(status.GetHost()).Ready() ||
		status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_UNKNOWN && awaited == nil:
		step.Action = blocked
		step.Phase = 0
		step.Reason = "its host is not ready, so it can be neither moved nor stopped"
		step.AwaitsGuest = awaited != nil
		return step
	case m.GetSource() == status.GetHost():
		step.Action = migrate
		step.Target = m.GetTarget()
		step.Migration = status.GetMigration()
		step.Reason = "it is migrating already"
	case status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING:
		step.Action, step.Reason = stop, "it is shutting down already"
	case awaited != nil:
		step.Action = blocked
		step.Phase = 0
		step.Reason = awaited.GetMessage()
		step.AwaitsGuest = true
		return step
	default:
		return nil
	}
	e.trial.Vacate(step.GetVm(), step.GetSource())
	return step
}

func (e *evacuator) strategy(vm *droverv1.VirtualMachine) droverv1.EvictionStrategy {
	return e.state.EvictionPolicy(vm).GetEvictionStrategy()
}

func (e *evacuator) attemptsSpent(vm *droverv1.VirtualMachine) bool {
	return e.state.AttemptsSpent(vm, e.Attempts[vm.GetMetadata().GetName()])
}

func (e *evacuator) addEvacuee(vm *droverv1.VirtualMachine, budgets *disruption.Budgets) {
	g := &evacuee{Candidate: e.trial.Live(vm), vm: vm, stopPenalty: noPenalty}
	if !disruption.MayStop(e.state, vm) || budgets.AgainstStop(vm) != "" {
		g.stopPenalty = unstoppable
	}
	e.trial.Vacate(g.Name(), vm.GetStatus().GetHost())
	for m := range e.state.MigrationsOn(vm.GetStatus().GetHost()) {
		if m.GetSpec().GetVm() == g.Name() && m.GetStatus().GetVerdict() == droverv1.Verdict_VERDICT_STAYED {
			e.trial.Vacate(g.Name(), m.GetStatus().GetTarget()) // it is only tidying up
		}
	}
	strategy := e.strategy(vm)
	g.mayGoCold = g.stopPenalty != unstoppable && (strategy == relocateStrategy || strategy == noPolicy)
	switch live := strategy != restartStrategy && strategy != noPolicy && !e.attemptsSpent(vm); {
	case live:
		e.evacuees = append(e.evacuees, g)
	case g.mayGoCold:
		e.planRestart(g)
		e.evacuees = append(e.evacuees, g)
	default:
		e.mustStop = append(e.mustStop, g)
	}
}

// describe turns the assignment into steps. Where the budgets allow only some stops, the least important VMs are
// stopped.
func (e *evacuator) describe(budgets *disruption.Budgets) {
	add := func(g *evacuee, action droverv1.Action, reason string) {
		e.steps = append(e.steps, &droverv1.Step{
			Vm: g.Name(), Action: action, Source: g.vm.GetStatus().GetHost(), Target: e.trial.Name(g.Target()), Reason: reason,
			Warning: g.Warning(), Rehearsed: g.Rehearsed(),
		})
	}
	shutDown := func(g *evacuee, action droverv1.Action, cause, sequel string) {
		add(g, action, cause+sequel)
		e.causes[e.steps[len(e.steps)-1]] = cause
	}
	for _, s := range e.shifts {
		e.steps = append(e.steps, &droverv1.Step{
			Vm: s.Name(), Action: migrate, Source: s.source, Target: e.trial.Name(s.Target()),
			Reason:  fmt.Sprintf("it makes room on %s for %s", s.source, s.evacuee),
			Warning: s.Warning(), Rehearsed: s.Rehearsed(),
		})
	}
	for _, g := range e.arrivals() {
		if g.cold {
			shutDown(g, relocate, e.whyNotLive(g), "")
		} else {
			add(g, migrate, g.whyThere())
		}
	}
	left := slices.Concat(where(e.evacuees, func(g *evacuee) bool { return !g.assigned() }), e.mustStop)
	slices.SortStableFunc(left, func(a, b *evacuee) int {
		return cmp.Compare(e.state.Class(a.vm).GetValue(), e.state.Class(b.vm).GetValue())
	})
	for _, g := range left {
		why := e.whyNotLive(g)
		if !disruption.MayStop(e.state, g.vm) {
			add(g, blocked, why+"; its eviction strategy is LiveMigrateOnly")
		} else if against := budgets.Stop(g.vm); against != "" {
			add(g, blocked, why+"; the disruption budget "+against+" does not let it be stopped")
		} else if strategy := e.strategy(g.vm); strategy == relocateStrategy || strategy == noPolicy {
			shutDown(g, stop, why, "; it starts again when a host has room")
		} else {
			shutDown(g, stop, why, "; it starts again when "+g.vm.GetStatus().GetHost()+" is uncordoned")
		}
	}
}

func (g *evacuee) whyThere() string {
	switch g.choices {
	case 0:
		return "there it leaves room for the other VMs"
	case 1:
		return "the only host left that can take it"
	default:
		return fmt.Sprintf("the best of %d hosts that can take it", g.choices)
	}
}

func (e *evacuator) whyNotLive(g *evacuee) string {
	switch strategy := e.strategy(g.vm); {
	case strategy == restartStrategy:
		return "its eviction strategy is Restart"
	case strategy == noPolicy:
		return "the cluster has no eviction policy, so its power is cut"
	case e.attemptsSpent(g.vm):
		return "it has used up its " + spelling.Count(int(e.Attempts[g.Name()]), "migration attempt")
	case g.cold:
		defer unassign([]*evacuee{g})()
		return "it cannot migrate: " + e.trial.Live(g.vm).WhyNot()
	default:
		return "it cannot migrate: " + g.WhyNot()
	}
}

var verdicts = map[droverv1.Evacuation]string{
	droverv1.Evacuation_EVACUATION_FULL:       "A full evacuation: every VM that may move has a target.",
	droverv1.Evacuation_EVACUATION_IMPOSSIBLE: "No full evacuation exists. This plan keeps the most important VMs running.",
	droverv1.Evacuation_EVACUATION_UNDECIDED: "The search used up its budget, so a full evacuation may exist. " +
		"This plan keeps the most important VMs running.",
}

// Verdict says in words what a search has reached, or nothing for a plan that needed none.
func Verdict(e droverv1.Evacuation) string { return verdicts[e] }
