package planner_test

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// model is a cluster in plain numbers. It judges plans by the rules as the manual states them, and
// shares no code with the scheduler or the planner.
type model struct {
	hosts []host
	vms   []vm
	// spare is the maxUnavailable of a budget on app "x", or -1 for none.
	spare int
}

type host struct {
	cpus, gib, zone, generation int
}

type vm struct {
	host, cpus, gib, generation, priority int
	app                                   string
	strategy                              droverv1.EvictionStrategy
	// zone is the one that it must be in, or -1.
	zone int
	rule rule
	// busy is the percentage of its CPUs that it uses, or 0 if its file does not say.
	busy int
}

// rule is about the VMs of an app, on the same host or in the same zone.
type rule struct {
	kind   ruleKind
	app    string
	byZone bool
}

type ruleKind int

const (
	noRule ruleKind = iota
	apart
	together
	spread
)

const (
	liveMigrate  = droverv1.EvictionStrategy_EVICTION_STRATEGY_LIVE_MIGRATE
	restart      = droverv1.EvictionStrategy_EVICTION_STRATEGY_RESTART
	migrateOnly  = droverv1.EvictionStrategy_EVICTION_STRATEGY_LIVE_MIGRATE_ONLY
	coldFallback = droverv1.EvictionStrategy_EVICTION_STRATEGY_RELOCATE

	priorities = 3
	off        = -1
)

var features = []string{"sse2", "avx", "avx2", "avx512f"}

func hostName(h int) string { return fmt.Sprintf("h%04d", h) }
func vmName(i int) string   { return fmt.Sprintf("vm%06d", i) }

func number(name string) int {
	n := off
	if _, err := fmt.Sscanf(name, "h%d", &n); err != nil {
		_, _ = fmt.Sscanf(name, "vm%d", &n) // no name is no host
	}
	return n
}

func amount(cpus, gib int) *droverv1.Resources {
	return &droverv1.Resources{Cpu: fmt.Sprint(cpus), Memory: fmt.Sprint(gib, "Gi")}
}

func (m model) state(t testing.TB) *state.State {
	t.Helper()
	var objects []object.Typed
	for p := range priorities {
		objects = append(objects, &droverv1.PriorityClass{
			Metadata: &droverv1.ObjectMeta{Name: fmt.Sprint("p", p)}, Spec: &droverv1.PriorityClassSpec{Value: int32(p)},
		})
	}
	if m.spare >= 0 {
		objects = append(objects, &droverv1.DisruptionBudget{
			Metadata: &droverv1.ObjectMeta{Name: "x"}, Spec: &droverv1.DisruptionBudgetSpec{
				Selector: selecting("x"), MaxUnavailable: fmt.Sprint(m.spare),
			},
		})
	}
	var capacity *droverv1.Resources
	if slices.ContainsFunc(m.vms, func(v vm) bool { return v.busy > 0 }) {
		capacity = amount(realCPUs, 1024)
	}
	for h, given := range m.hosts {
		objects = append(objects, &droverv1.Host{
			Metadata: &droverv1.ObjectMeta{Name: hostName(h), Labels: map[string]string{"zone": fmt.Sprint(given.zone)}},
			Status: &droverv1.HostStatus{
				Allocatable: amount(given.cpus, given.gib), Capacity: capacity, Cpu: &droverv1.CPU{Features: features[:given.generation+1]},
			},
		})
	}
	for i, given := range m.vms {
		objects = append(objects, given.object(vmName(i)))
	}
	s, err := state.Description{Objects: objects}.State()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func selecting(app string) *droverv1.LabelSelector {
	return &droverv1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func (v vm) object(name string) *droverv1.VirtualMachine {
	spec := &droverv1.VirtualMachineSpec{
		Vcpus: uint32(v.cpus), Memory: fmt.Sprint(v.gib, "Gi"), Resources: &droverv1.ResourceRequirements{Requests: amount(v.cpus, v.gib)},
		PriorityClassName: fmt.Sprint("p", v.priority), EvictionStrategy: v.strategy,
	}
	if v.zone != off {
		spec.NodeSelector = map[string]string{"zone": fmt.Sprint(v.zone)}
	}
	key := map[bool]string{false: "kubernetes.io/hostname", true: "zone"}[v.rule.byZone]
	terms := &droverv1.PodAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []*droverv1.PodAffinityTerm{{TopologyKey: key, LabelSelector: selecting(v.rule.app)}},
	}
	switch v.rule.kind {
	case noRule:
	case apart:
		spec.Affinity = &droverv1.Affinity{PodAntiAffinity: terms}
	case together:
		spec.Affinity = &droverv1.Affinity{PodAffinity: terms}
	case spread:
		spec.TopologySpreadConstraints = []*droverv1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: key, LabelSelector: selecting(v.rule.app)},
		}
	}
	status := &droverv1.VirtualMachineStatus{Host: hostName(v.host), Cpu: &droverv1.CPU{Features: features[:v.generation+1]}}
	if v.busy > 0 {
		status.Usage = &droverv1.Resources{Cpu: fmt.Sprint(10*v.busy*v.cpus, "m"), Memory: "1Gi"}
	}
	return &droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: name, Labels: map[string]string{"app": v.app}}, Spec: spec, Status: status,
	}
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// randomModel has some VMs on host 0, and a few on the others. They may break their rules.
func randomModel(r *rand.Rand, hosts, leaving, others int) model {
	m := model{spare: pick(r, off, off, 0, 1)}
	for range hosts {
		m.hosts = append(m.hosts, host{1 + r.IntN(7), 1 + r.IntN(9), r.IntN(2), pick(r, 0, 1, 2, 2, 2)})
	}
	m.hosts[0].generation = 2
	for i := range leaving + others {
		v := vm{
			cpus: 1 + r.IntN(2), gib: 1 + r.IntN(4), priority: r.IntN(priorities), app: pick(r, "x", "y", "z"),
			zone: pick(r, off, off, off, off, off, off, 0, 1),
		}
		if i >= leaving {
			v.host = 1 + r.IntN(hosts-1)
		}
		v.generation = min(pick(r, 0, 0, 1, 2), m.hosts[v.host].generation)
		v.strategy = pick(r, liveMigrate, liveMigrate, liveMigrate, restart, migrateOnly, coldFallback)
		v.rule = rule{pick(r, noRule, noRule, noRule, noRule, apart, together, spread), pick(r, v.app, v.app, "x"), r.IntN(2) == 0}
		m.vms = append(m.vms, v)
		m.hosts[v.host].cpus += v.cpus
		m.hosts[v.host].gib += v.gib
	}
	return m
}

// layout has the host of each VM, or off.
type layout []int

func (m model) layout() (l layout) {
	for _, v := range m.vms {
		l = append(l, v.host)
	}
	return l
}

func (m model) domain(r rule, h int) int {
	if r.byZone {
		return m.hosts[h].zone
	}
	return h
}

// admits reports whether VM i may go to a host, given where the others are.
func (m model) admits(l layout, i, h int, live bool) bool {
	cpus, gib := m.vms[i].cpus, m.vms[i].gib
	for j, other := range m.vms {
		if j != i && l[j] == h {
			cpus, gib = cpus+other.cpus, gib+other.gib
		}
	}
	return cpus <= m.hosts[h].cpus && gib <= m.hosts[h].gib && (!live || m.vms[i].generation <= m.hosts[h].generation) && m.keepsRules(l, i, h)
}

func (m model) keepsRules(l layout, i, h int) bool {
	v, counts, anywhere := m.vms[i], map[int]int{}, 0
	inZone := func(h int) bool { return v.zone == off || m.hosts[h].zone == v.zone }
	for g := range m.hosts {
		if inZone(g) {
			counts[m.domain(v.rule, g)] = 0
		}
	}
	for j, other := range m.vms {
		if j == i || l[j] == off {
			continue
		}
		if other.rule.kind == apart && other.rule.app == v.app && m.domain(other.rule, l[j]) == m.domain(other.rule, h) {
			return false
		}
		if other.app == v.rule.app && (v.rule.kind != spread || inZone(l[j])) {
			counts[m.domain(v.rule, l[j])]++
			anywhere++
		}
	}
	if !inZone(h) {
		return false
	}
	near, itself := counts[m.domain(v.rule, h)], v.app == v.rule.app
	switch v.rule.kind {
	case apart:
		return near == 0
	case together:
		return near > 0 || anywhere == 0 && itself
	case spread:
		return near+map[bool]int{true: 1}[itself]-slices.Min(append(slices.Collect(maps.Values(counts)), math.MaxInt)) <= 1
	default:
		return true
	}
}

// evacuations calls visit with every way to put some of the leaving VMs on open hosts that each of them may be on.
func (m model) evacuations(leaving []int, closed func(int) bool, live bool, visit func(layout)) {
	l := m.layout()
	var extend func(next int)
	extend = func(next int) {
		if next == len(leaving) {
			if !slices.ContainsFunc(leaving, func(i int) bool { return l[i] != off && !m.admits(l, i, l[i], live) }) {
				visit(l)
			}
			return
		}
		for h := off; h < len(m.hosts); h++ {
			l[leaving[next]] = h
			if !closed(h) {
				extend(next + 1)
			}
		}
	}
	extend(0)
}

// kept counts the VMs that have a host, for each priority from the highest down.
func (m model) kept(l layout, vms []int) []int {
	counts := make([]int, priorities)
	for _, i := range vms {
		if l[i] != off {
			counts[priorities-1-m.vms[i].priority]++
		}
	}
	return counts
}

func (m model) on(hosts ...int) (vms []int) {
	for i, v := range m.vms {
		if slices.Contains(hosts, v.host) {
			vms = append(vms, i)
		}
	}
	return vms
}

// after returns the model once some steps are done.
func (m model) after(steps []*droverv1.Step) model {
	m.vms = slices.Clone(m.vms)
	for _, step := range steps {
		if v := &m.vms[number(step.GetVm())]; step.GetTarget() != "" {
			v.host = number(step.GetTarget())
			if step.GetAction() == droverv1.Action_ACTION_RELOCATE {
				v.generation = m.hosts[v.host].generation
			}
		}
	}
	return m
}
