package planner_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	migrate  = droverv1.Action_ACTION_MIGRATE
	relocate = droverv1.Action_ACTION_RELOCATE
	stop     = droverv1.Action_ACTION_STOP
	blocked  = droverv1.Action_ACTION_BLOCKED

	full       = droverv1.Evacuation_EVACUATION_FULL
	impossible = droverv1.Evacuation_EVACUATION_IMPOSSIBLE
)

func random(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 5)) }

func drainFirst(s *state.State) *droverv1.Plan {
	return planner.Drain{Hosts: []string{hostName(0)}}.Plan(scheduler.Of(s))
}

// checkDrain is the validator of drains.
func (m model) checkDrain(plan *droverv1.Plan, drained ...int) error {
	l, seen := m.layout(), map[int]bool{}
	var leaving []*droverv1.Step
	for _, step := range plan.GetSteps() {
		i, target := number(step.GetVm()), number(step.GetTarget())
		hasTarget := step.GetAction() == migrate || step.GetAction() == relocate
		switch {
		case seen[i] || number(step.GetSource()) != m.vms[i].host || step.GetReason() == "" || hasTarget != (target != off) ||
			slices.Contains(drained, target):
			return fmt.Errorf("malformed: %v", step)
		case slices.Contains(drained, m.vms[i].host):
			leaving = append(leaving, step)
		case leaving != nil || step.GetAction() != migrate || m.vms[i].strategy == restart || !m.admits(l, i, target, true):
			return fmt.Errorf("it may not make room so: %v", step)
		default:
			l[i] = target
		}
		seen[i] = true
	}
	if len(leaving) != len(m.on(drained...)) {
		return errors.New("a VM has no step")
	}
	for _, step := range leaving {
		if step.GetAction() != blocked {
			l[number(step.GetVm())] = off
		}
	}
	for _, step := range leaving {
		if step.GetTarget() != "" {
			l[number(step.GetVm())] = number(step.GetTarget())
		}
	}
	for _, step := range leaving {
		if i := number(step.GetVm()); step.GetTarget() != "" && !m.admits(l, i, l[i], step.GetAction() == migrate) {
			return fmt.Errorf("the target may not have it: %v", step)
		}
	}
	return m.checkPolicy(leaving)
}

func (m model) checkPolicy(steps []*droverv1.Step) error {
	spare := m.spare
	for _, step := range steps {
		v := m.vms[number(step.GetVm())]
		protected := v.app == "x" && spare == 0
		allowed := map[droverv1.Action]bool{
			migrate:  v.strategy != restart,
			relocate: v.strategy == coldFallback && !protected,
			stop:     v.strategy != migrateOnly && !protected,
			blocked:  v.strategy == migrateOnly || v.app == "x" && m.spare != off,
		}
		if !allowed[step.GetAction()] {
			return fmt.Errorf("against its strategy or budget: %v", step)
		}
		if step.GetAction() == stop && v.app == "x" && spare > 0 {
			spare--
		}
	}
	return nil
}

func TestEveryDrainIsValidAndLeavesTheFleetAsItWas(t *testing.T) {
	actions, shifts := map[droverv1.Action]int{}, 0
	for seed := range 600 {
		r := random(seed)
		m := randomModel(r, 2+r.IntN(5), 1+r.IntN(9), r.IntN(8))
		fleet, drain := scheduler.Of(m.state(t)), planner.Drain{Hosts: []string{hostName(0)}}
		plan := drain.Plan(fleet)
		if err := m.checkDrain(plan, 0); err != nil {
			t.Fatalf("seed %d: %v\n%+v\n%v", seed, err, m, plan)
		}
		if again := drain.Plan(fleet); !proto.Equal(plan, again) {
			t.Fatalf("seed %d: planned\n%v\nand then\n%v", seed, plan, again)
		}
		for _, step := range plan.GetSteps() {
			actions[step.GetAction()]++
			if step.GetSource() != hostName(0) {
				shifts++
			}
		}
	}
	if min(actions[migrate], actions[relocate], actions[stop], actions[blocked], shifts) < 10 {
		t.Errorf("the cases are one-sided: %v, and %d shifts", actions, shifts)
	}
}

// plain makes the VMs of host 0 migrate or else stop, and keeps the others from making room.
func (m model) plain() model {
	m.spare = off
	for i := range m.vms {
		m.vms[i].strategy = liveMigrate
		if m.vms[i].host != 0 {
			m.vms[i].strategy = restart
		}
	}
	return m
}

func (m model) bestKept(leaving []int, closed func(int) bool, live bool) (best []int) {
	m.evacuations(leaving, closed, live, func(l layout) {
		if kept := m.kept(l, leaving); slices.Compare(kept, best) > 0 {
			best = kept
		}
	})
	return best
}

func TestADrainKeepsAsManyRunningAsBruteForce(t *testing.T) {
	outcomes := map[droverv1.Evacuation]int{}
	for seed := range 600 {
		r := random(seed)
		m := randomModel(r, 2+r.IntN(3), 1+r.IntN(5), r.IntN(4)).plain()
		plan, l := drainFirst(m.state(t)), slices.Repeat(layout{off}, len(m.vms))
		for _, step := range plan.GetSteps() {
			l[number(step.GetVm())] = number(step.GetTarget())
		}
		best, want := m.bestKept(m.on(0), func(h int) bool { return h == 0 }, true), impossible
		if slices.Equal(best, m.kept(m.layout(), m.on(0))) {
			want = full
		}
		outcomes[want]++
		if plan.GetEvacuation() != want || !slices.Equal(m.kept(l, m.on(0)), best) {
			t.Fatalf("seed %d: brute force keeps %v\n%+v\n%v", seed, best, m, plan)
		}
	}
	if min(outcomes[full], outcomes[impossible]) < 100 {
		t.Errorf("the cases are one-sided: %v", outcomes)
	}
}

// hiddenEvacuation has 30 VMs on host 0, and 8 other hosts with just the room for one way to take them.
func hiddenEvacuation(seed int) model {
	r := random(seed)
	m := model{spare: off, hosts: []host{{cpus: 1000, gib: 10000, generation: 3}}}
	for h := range 8 {
		m.hosts = append(m.hosts, host{r.IntN(2), r.IntN(2), h % 3, r.IntN(4)})
	}
	var homes layout
	for i := range 30 {
		home := 1 + r.IntN(8)
		v := vm{
			cpus: 1 + r.IntN(8), gib: 1 + r.IntN(32), generation: r.IntN(m.hosts[home].generation + 1), zone: off, app: fmt.Sprint("a", r.IntN(8)),
		}
		m.hosts[home].cpus, m.hosts[home].gib = m.hosts[home].cpus+v.cpus, m.hosts[home].gib+v.gib
		m.vms, homes = append(m.vms, v), append(homes, home)
		m.vms[i].strategy = liveMigrate
	}
	// In every other case, VMs have the rules that the hidden evacuation keeps.
	for i := range 30 * (seed % 2) {
		m.vms[i].rule = rule{pick(r, apart, spread), m.vms[i].app, r.IntN(2) == 0}
		if slices.ContainsFunc(m.on(0), func(j int) bool { return !m.keepsRules(homes, j, homes[j]) }) {
			m.vms[i].rule = rule{}
		}
	}
	return m
}

func TestFindsAHiddenEvacuationOfThirtyVMs(t *testing.T) {
	var missed []int
	for seed := range 100 {
		m := hiddenEvacuation(seed)
		plan := drainFirst(m.state(t))
		if err := m.checkDrain(plan, 0); err != nil || plan.GetEvacuation() == impossible {
			t.Errorf("seed %d: %v, %v", seed, plan.GetEvacuation(), err)
		}
		if plan.GetEvacuation() != full {
			missed = append(missed, seed)
		}
	}
	// Rules on most VMs, with no room to spare, can outlast the budget.
	if len(missed) > 1 || len(missed) == 1 && missed[0]%2 == 0 {
		t.Errorf("it missed %v", missed)
	}
}

func TestSaysWhenItsBudgetEnded(t *testing.T) {
	// The VMs' sizes are even and the hosts' odd, so each host wastes 1, and there are only 6 to spare.
	m := model{spare: off, hosts: []host{{cpus: 100, gib: 10000}}}
	for i := range 32 {
		m.vms = append(m.vms, vm{cpus: 1, gib: 2 * (50 + i), app: "x", zone: off, strategy: liveMigrate})
	}
	m.hosts = append(m.hosts, slices.Repeat([]host{{cpus: 100, gib: 525}}, 8)...)
	m.vms[31].gib += 2
	plan := planner.Drain{Hosts: []string{hostName(0)}, Quick: true}.Plan(scheduler.Of(m.state(t)))
	err := m.checkDrain(plan, 0)
	if err != nil || plan.GetEvacuation() != droverv1.Evacuation_EVACUATION_UNDECIDED || plan.GetSteps()[30].GetAction() != migrate {
		t.Errorf("%v: %v", err, plan)
	}
}

func TestCountsTheHostsOfVMsThatKeepApart(t *testing.T) {
	m := model{spare: off, hosts: slices.Repeat([]host{{cpus: 100, gib: 100}}, 13)}
	m.vms = slices.Repeat([]vm{{cpus: 1, gib: 1, app: "x", zone: off, strategy: liveMigrate, rule: rule{kind: apart, app: "x"}}}, 13)
	if plan := drainFirst(m.state(t)); plan.GetEvacuation() != impossible || plan.GetSteps()[11].GetAction() != migrate {
		t.Error(plan)
	}
}

// fleetOf has 200 VMs of 36 shapes on host 0, and 20 on each other. A host has room for that many more.
func fleetOf(hosts, room int) model {
	r := random(1)
	m := model{spare: off}
	for h := range hosts {
		m.hosts = append(m.hosts, host{zone: h % 3, generation: 3 - h%4})
		for range map[bool]int{true: 200, false: 20}[h == 0] {
			v := vm{
				host: h, cpus: 1 << r.IntN(3), generation: r.IntN(m.hosts[h].generation + 1), priority: r.IntN(priorities),
				zone: pick(r, off, off, off, off, 0, 1), strategy: liveMigrate,
			}
			v.gib, v.app = v.cpus<<r.IntN(3), fmt.Sprint("a", r.IntN(2*hosts))
			v.rule = rule{pick(r, noRule, noRule, apart), v.app, false}
			m.vms = append(m.vms, v)
			m.hosts[h].cpus += v.cpus
			m.hosts[h].gib += v.gib
		}
		m.hosts[h].cpus, m.hosts[h].gib = m.hosts[h].cpus+room, m.hosts[h].gib+2*room
	}
	return m
}

func TestADrainTooLargeForOneSearchIsValid(t *testing.T) {
	for _, size := range [][2]int{{4, 100}, {100, 4}, {100, 8}} {
		m := fleetOf(size[0], size[1])
		if err := m.checkDrain(planner.Drain{Hosts: []string{hostName(0)}, Quick: true}.Plan(scheduler.Of(m.state(t))), 0); err != nil {
			t.Errorf("%v: %v", size, err)
		}
	}
}

// BenchmarkDrain plans a 200-VM host in a fleet of 5,000 hosts and 100,000 VMs. As on a leader the
// fleet is indexed, and as after a cordon it knows nothing of the VMs' shapes.
func BenchmarkDrain(b *testing.B) {
	for name, room := range map[string]int{"roomy": 32, "tight": 4, "full": 0} {
		b.Run(name, func(b *testing.B) {
			s, moved := fleetOf(5000, room).state(b), 0
			for b.Loop() {
				b.StopTimer()
				fleet := scheduler.Of(s)
				fleet.Try().End()
				b.StartTimer()
				steps := planner.Drain{Hosts: []string{hostName(0)}}.Plan(fleet).GetSteps()
				moved = len(slices.DeleteFunc(steps, func(s *droverv1.Step) bool { return s.GetAction() != migrate || s.GetSource() != hostName(0) }))
			}
			b.ReportMetric(float64(moved), "VMs-migrated")
		})
	}
}

// BenchmarkHiddenEvacuation takes a new case each time, and reports how many it did not solve.
func BenchmarkHiddenEvacuation(b *testing.B) {
	missed := 0
	for seed := 0; b.Loop(); seed++ {
		if drainFirst(hiddenEvacuation(seed).state(b)).GetEvacuation() != full {
			missed++
		}
	}
	b.ReportMetric(float64(missed), "missed")
}

func TestPlansThatTheFirstSearchMisses(t *testing.T) {
	plain := func(host, gib int) vm {
		return vm{host: host, cpus: 1, gib: gib, app: "y", zone: off, strategy: liveMigrate}
	}
	with := func(v vm, change func(*vm)) vm { change(&v); return v }
	sized := func(gibs ...int) (hosts []host) {
		for _, gib := range gibs {
			hosts = append(hosts, host{cpus: 100, gib: gib, generation: 1})
		}
		return hosts
	}
	modern := with(plain(0, 4), func(v *vm) { v.generation = 1 })
	budgeted := with(plain(0, 4), func(v *vm) { v.app = "x" })
	for name, c := range map[string]struct {
		model
		want string
	}{
		"room is made for the important before the rest take it": {
			model{
				sized(99, 8, 4), []vm{with(plain(0, 8), func(v *vm) { v.priority = 1 }), plain(0, 4), plain(1, 4)}, off,
			}, "[2 migrate 0 migrate 1 stop]",
		},
		"room is made for one before its equals take it": {
			model{sized(99, 8, 4, 4), []vm{plain(0, 8), plain(0, 4), plain(1, 4)}, off}, "[2 migrate 0 migrate 1 migrate]",
		},
		"one goes cold so that another can migrate": {
			model{append(sized(99, 4), host{cpus: 9, gib: 4}), []vm{with(modern, func(v *vm) { v.strategy = coldFallback }), modern}, off},
			"[1 migrate 0 relocate]",
		},
		"the room goes where a budget would otherwise block": {
			model{sized(99, 4), []vm{budgeted, budgeted, plain(0, 2), plain(0, 2)}, 1}, "[0 migrate 1 stop 2 stop 3 stop]",
		},
	} {
		var got []string
		plan := drainFirst(c.state(t))
		for _, step := range plan.GetSteps() {
			got = append(got, fmt.Sprint(number(step.GetVm()), " ", spelling.Of(step.GetAction())))
		}
		if err := c.checkDrain(plan, 0); err != nil || fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v (%v), want %s", name, got, err, c.want)
		}
	}
}
