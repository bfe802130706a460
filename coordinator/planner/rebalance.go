package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/scheduler/summary"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// targetsToTry bounds the targets of one VM that are checked against other VMs' rules.
	targetsToTry = 16
	// namedBreaches bounds the blocked steps of a plan.
	namedBreaches = 100
)

// runningVM is a running VM that a rebalance looks at.
type runningVM struct {
	*scheduler.Candidate
	vm      *droverv1.VirtualMachine
	source  scheduler.Host
	mayMove bool
}

// movable is false once it has been moved, as a plan moves no VM twice.
func (x *runningVM) movable() bool { return x.mayMove && x.Target() == nowhere }

type rebalancer struct {
	state *state.State
	trial *scheduler.Trial
	spec  *droverv1.RebalanceSpec
	vms   []*runningVM
	steps []*droverv1.Step
	moves int
	// readings may be nil.
	readings forecast.Readings
}

// Rebalance plans live migrations that mend broken rules, and then some that even out reservations or cool hot hosts. Each is
// valid once those before it are done, and makes no VM break a rule that it kept. The readings, if there are any, refine the
// price of a move.
func Rebalance(s *state.State, spec *droverv1.RebalanceSpec, readings forecast.Readings) *droverv1.Plan {
	fleet := scheduler.Of(s)
	r := &rebalancer{state: s, trial: fleet.Try(), spec: s.RebalanceSpec(spec), readings: readings}
	defer r.trial.End()
	for _, vm := range slices.SortedStableFunc(s.VMs(), cheapestFirst) {
		if host := vm.GetStatus().GetHost(); vm.GetStatus().GetPhase() == running && s.Host(host).Ready() {
			r.vms = append(r.vms, &runningVM{r.trial.Live(vm), vm, r.trial.Host(host), mayMoveUnforced(s, r.trial, vm)})
		}
	}
	broken := r.fixBrokenRules(r.vms)
	var notes []string
	if r.spec.GetBy() == droverv1.RebalanceBy_REBALANCE_BY_USAGE {
		notes = r.coolHotHosts(fleet.History())
	} else if s.Config().GetSpec().GetBalance() != droverv1.Balance_BALANCE_PACK {
		r.evenOutLoad()
	}
	broken = r.fixBrokenRules(broken)
	for _, x := range broken[:min(len(broken), namedBreaches)] {
		r.add(x, blocked, r.describeBrokenRule(x)+"; "+r.whyStays(x))
	}
	return &droverv1.Plan{Steps: r.steps, Notes: notes}
}

func (r *rebalancer) full() bool { return r.moves == int(r.spec.GetMaxMoves()) }

func (r *rebalancer) add(x *runningVM, action droverv1.Action, reason string) {
	if action == migrate {
		r.moves++
	}
	r.steps = append(r.steps, &droverv1.Step{
		Vm: x.Name(), Action: action, Source: r.trial.Name(x.source), Target: r.trial.Name(x.Target()), Reason: reason,
		Warning: x.Warning(), Rehearsed: x.Rehearsed(),
	})
}

func (r *rebalancer) targets(x *runningVM) []scheduler.Host {
	return untried(r.trial, x.Candidate, x.vm)
}

// fixBrokenRules moves the VMs that break a rule, and returns those that still do.
func (r *rebalancer) fixBrokenRules(vms []*runningVM) (broken []*runningVM) {
	before := len(r.steps)
	for _, x := range vms {
		if x.BrokenRules() == nil {
			continue
		}
		if !x.movable() || r.full() || !r.moveElsewhere(x) {
			broken = append(broken, x)
		}
	}
	if len(r.steps) > before {
		return r.fixBrokenRules(broken) // one move can open the way for another
	}
	return broken
}

func (r *rebalancer) moveElsewhere(x *runningVM) bool {
	breach, targets := r.describeBrokenRule(x), r.targets(x)
	x.Rank(targets)
	if !x.TryMove(targets[:min(len(targets), targetsToTry)]...) {
		return false
	}
	r.add(x, migrate, breach)
	return true
}

func (r *rebalancer) describeBrokenRule(x *runningVM) string {
	reasons := x.BrokenRules()
	return fmt.Sprintf("it breaks the rule %s on %s (%s)", reasons[0].GetRule(), r.trial.Name(x.source), summary.Clauses(reasons))
}

func (r *rebalancer) whyStays(x *runningVM) string {
	switch {
	case r.state.EvictionPolicy(x.vm).GetEvictionStrategy() == restartStrategy:
		return "its eviction strategy is Restart"
	case !x.mayMove:
		return "something else is moving it"
	case r.full():
		return "it is left for the next rebalance"
	case len(r.targets(x)) < len(x.Feasible()):
		return "its migration to " + cmp.Or(x.vm.GetStatus().GetFailedTargets()...) + " has failed before"
	default:
		return "it cannot migrate: " + x.WhyNot()
	}
}
