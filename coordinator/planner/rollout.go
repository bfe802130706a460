package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/scheduler/summary"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The effects of a rollout on a guest.
const (
	RolloutStrands = droverv1.RolloutEffect_ROLLOUT_EFFECT_STRANDED
	RolloutOneWay  = droverv1.RolloutEffect_ROLLOUT_EFFECT_ONE_WAY
)

// Rollout says what would come of giving some hosts the software of one, in any order. It also returns the state afterwards.
//
// A guest's own host is drained before its upgrade, so the guest leaves a host as it is now, and at worst every other host has
// been upgraded by then. A guest that has no target now is left out, as the rollout is not to blame for that.
func Rollout(before *state.State, like *state.Host, hosts []string) (*droverv1.Rollout, *state.State, error) {
	u := upgradeOf(before, like)
	after, changed, err := u.apply(before, slices.DeleteFunc(slices.Clone(hosts), func(name string) bool { return name == like.Name }))
	if err != nil {
		return nil, nil, err
	}
	rollout := &droverv1.Rollout{Hosts: changed, Change: like.Status().GetStackChange()}
	if changed == nil {
		return rollout, before, nil
	}
	r := rolloutSurvey{
		now: scheduler.Of(before), then: scheduler.Of(after), like: like, due: map[string]bool{},
		steady: map[[2]scheduler.Shape][]string{}, landings: map[scheduler.Shape][][]string{}, stays: map[stayKey]stay{},
		reasons: map[riskKey]strandedReason{},
	}
	for _, name := range changed {
		r.due[name] = true
	}
	for vm := range before.VMs() {
		if risk := r.riskTo(vm); risk != nil {
			rollout.Risks = append(rollout.Risks, risk)
		}
	}
	slices.SortStableFunc(rollout.GetRisks(), func(a, b *droverv1.RolloutRisk) int { return cmp.Compare(a.GetEffect(), b.GetEffect()) })
	return rollout, after, nil
}

// rolloutSurvey keeps by shape whatever takes a look at every host, so that a VM costs the same in a fleet of any size.
type rolloutSurvey struct {
	now, then *scheduler.Fleet
	like      *state.Host
	// due has the hosts that the rollout changes.
	due map[string]bool

	steady   map[[2]scheduler.Shape][]string
	landings map[scheduler.Shape][][]string
	stays    map[stayKey]stay
	reasons  map[riskKey]strandedReason
}

// stay is how a guest would fare on a host that it has migrated to during the rollout.
type stay struct {
	// deadEnd is set if it would have no target once the rollout is over, and oneWay if it could return to no host that is still due.
	deadEnd, oneWay bool
}

type stayKey struct {
	shape scheduler.Shape
	host  string
}

type riskKey struct {
	now, judged scheduler.Shape
	effect      droverv1.RolloutEffect
	host        string
}

// rolloutGuest is a running VM, its host as it is now, and the targets that it has now.
type rolloutGuest struct {
	vm   *droverv1.VirtualMachine
	home *state.Host
	now  scheduler.Reach
}

// suited reports whether a host, which may be the guest's own, can have it now.
func (g rolloutGuest) suited(name string) bool { return admits(g.now, g.home.Name, name) }

func admits(reach scheduler.Reach, source, name string) bool {
	return reach.Has(name) || name == source && reach.AtHome()
}

// firstTwo returns two hosts that a reach admits and that pass a test. That is enough to find one for a guest on any host.
func firstTwo(reach scheduler.Reach, source string, test func(string) bool) (names []string) {
	if reach.AtHome() && test(source) {
		names = append(names, source)
	}
	for name := range reach.Names {
		if len(names) == 2 {
			break
		} else if test(name) {
			names = append(names, name)
		}
	}
	return names
}

func otherThan(name string, names []string) string {
	if i := slices.IndexFunc(names, func(other string) bool { return other != name }); i >= 0 {
		return names[i]
	}
	return ""
}

func (r *rolloutSurvey) riskTo(vm *droverv1.VirtualMachine) *droverv1.RolloutRisk {
	g := rolloutGuest{vm: vm, home: r.now.State().Host(vm.GetStatus().GetHost())}
	if g.home == nil {
		return nil
	}
	g.now = r.now.Reach(vm)
	if g.now.Len() == 0 {
		return nil
	}
	leaving := r.then.Suppose(vm, g.home, g.home)
	ahead := leaving.Reach()
	if otherThan(g.home.Name, r.steadyTargets(g, ahead)) == "" {
		return r.describe(g, RolloutStrands, leaving, g.suited, "as its targets are upgraded")
	}
	var deadEnd, oneWay *state.Host
	goesOn := !r.due[g.home.Name]
	for _, twins := range r.landingsOf(g, ahead) {
		landing := r.then.State().Host(otherThan(g.home.Name, twins))
		if landing == nil {
			continue
		}
		there := r.stayOn(g, landing)
		goesOn = goesOn || !there.deadEnd
		deadEnd = cmp.Or(deadEnd, landing)
		if there.oneWay {
			oneWay = cmp.Or(oneWay, landing)
		}
	}
	switch {
	case !goesOn:
		others := func(name string) bool { return g.suited(name) || ahead.Has(name) }
		when := "it can go to " + deadEnd.Name + ", but nowhere from there after the rollout"
		return r.describe(g, RolloutStrands, r.then.Suppose(vm, g.home, deadEnd), others, when)
	case oneWay != nil:
		stillDue := func(name string) bool { return r.due[name] && g.suited(name) }
		return r.describe(g, RolloutOneWay, r.now.Suppose(vm, g.home, oneWay), stillDue, "it can go to "+oneWay.Name+", but not back")
	}
	return nil
}

// steadyTargets returns hosts that can take a guest both before and after their upgrade. Without one, some order strands it.
func (r *rolloutSurvey) steadyTargets(g rolloutGuest, ahead scheduler.Reach) []string {
	key := [2]scheduler.Shape{g.now.Shape, ahead.Shape}
	names, known := r.steady[key]
	if !known {
		names = firstTwo(ahead, g.home.Name, g.suited)
		r.steady[key] = names
	}
	return names
}

// landingsOf returns up to two hosts of each stack that a guest could go to.
func (r *rolloutSurvey) landingsOf(g rolloutGuest, ahead scheduler.Reach) [][]string {
	landings, known := r.landings[ahead.Shape]
	if known {
		return landings
	}
	byStack := map[state.StackID]int{}
	for h := range r.then.State().Hosts() {
		if !admits(ahead, g.home.Name, h.Name) {
			continue
		}
		if i, seen := byStack[h.StackID]; !seen {
			byStack[h.StackID] = len(landings)
			landings = append(landings, []string{h.Name})
		} else if h.Name == r.like.Name { // it is the best example, as it has the software already
			landings[i] = []string{h.Name, landings[i][0]}
		} else if len(landings[i]) == 1 {
			landings[i] = append(landings[i], h.Name)
		}
	}
	r.landings[ahead.Shape] = landings
	return landings
}

func (r *rolloutSurvey) stayOn(g rolloutGuest, landing *state.Host) stay {
	key := stayKey{g.now.Shape, landing.Name}
	there, known := r.stays[key]
	if known {
		return there
	}
	there.deadEnd = r.then.Suppose(g.vm, g.home, landing).Reach().Len() == 0
	stillDue := func(name string) bool { return r.due[name] && name != landing.Name }
	if upgraded := r.due[landing.Name] || landing.StackID == r.like.StackID; upgraded && firstTwo(g.now, g.home.Name, stillDue) != nil {
		there.oneWay = firstTwo(r.now.Suppose(g.vm, g.home, landing).Reach(), landing.Name, stillDue) == nil
	}
	r.stays[key] = there
	return there
}

// describe words a risk from what keeps a supposed guest off the hosts that matter.
func (r *rolloutSurvey) describe(
	g rolloutGuest, effect droverv1.RolloutEffect, supposed scheduler.Supposed, matters func(string) bool, when string,
) *droverv1.RolloutRisk {
	key := riskKey{g.now.Shape, supposed.Reach().Shape, effect, g.home.Name}
	if r.now.Size() > manyHosts {
		key.host = ""
	}
	why, known := r.reasons[key]
	if !known {
		obstacles := slices.DeleteFunc(supposed.Obstacles(), func(o *droverv1.Rejection) bool { return !matters(o.GetHost()) })
		why.cause = summary.Of(obstacles)
		if len(obstacles) > 0 {
			why.nearest = slices.MinFunc(obstacles, func(a, b *droverv1.Rejection) int { return len(a.GetReasons()) - len(b.GetReasons()) })
		}
		r.reasons[key] = why
	}
	return &droverv1.RolloutRisk{
		Vm: g.vm.GetMetadata().GetName(), Host: g.home.Name, Effect: effect,
		Cause: fmt.Sprintf("%s: %s", when, why.cause), Remedy: rolloutRemedy(effect, why.nearest),
	}
}

func rolloutRemedy(effect droverv1.RolloutEffect, nearest *droverv1.Rejection) string {
	switch {
	case effect == RolloutOneWay:
		return "go on only if the upgrade will not be taken back, or stop the VM and start it there to bring it back"
	case nearest != nil && scheduler.CPU.Rejects(nearest):
		return "restart the VM on an upgraded host, or with a CPU that lacks what the upgrade takes away; or leave one of its targets as it is"
	}
	return "restart the VM on an upgraded host, or leave one of its targets as it is"
}
