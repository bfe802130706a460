package planner_test

import (
	"slices"
	"testing"

	"github.com/drover-kvm/drover/coordinator/planner"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var byUsage = &droverv1.RebalanceSpec{By: droverv1.RebalanceBy_REBALANCE_BY_USAGE}

// realCPUs is the capacity of every host in a model that has busy VMs.
const realCPUs = 8

// wanted returns the share of a host's CPUs that its guests want, in percent.
func (m model) wanted(h int) (percent float64) {
	for _, i := range m.on(h) {
		percent += float64(m.vms[i].busy*m.vms[i].cpus) / realCPUs
	}
	return percent
}

func (m model) unserved() (percent float64) {
	for h := range m.hosts {
		percent += max(m.wanted(h)-100, 0)
	}
	return percent
}

// The model keeps no history of moves, so only the figures can keep a VM from going back.
func TestBalancingByUsageRelievesOnlyHotHostsKeepsTheRulesAndComesToRest(t *testing.T) {
	moved := 0
	for seed := range 400 {
		r := random(seed)
		m := randomModel(r, 2+r.IntN(5), 4+r.IntN(12), r.IntN(8))
		for h := range m.hosts {
			m.hosts[h].cpus, m.hosts[h].gib = 64, 256
		}
		for i := range m.vms {
			m.vms[i].busy = 30 + r.IntN(70)
		}
		left := map[[2]int]bool{}
		for round := 0; ; round++ {
			steps := slices.DeleteFunc(planner.Rebalance(m.state(t), byUsage, nil).GetSteps(), func(step *droverv1.Step) bool {
				return step.GetAction() != droverv1.Action_ACTION_MIGRATE
			})
			if len(steps) == 0 {
				break
			} else if round > len(m.vms) {
				t.Fatalf("seed %d: it does not come to rest", seed)
			}
			for _, step := range steps {
				i, source, target := number(step.GetVm()), number(step.GetSource()), number(step.GetTarget())
				after, mends := m.after([]*droverv1.Step{step}), slices.Contains(m.broken(), i)
				keptItsRules := func(v int) bool { return !slices.Contains(m.broken(), v) }
				switch {
				case !m.admits(m.layout(), i, target, true) || slices.ContainsFunc(after.broken(), keptItsRules):
					t.Fatalf("seed %d: %v breaks a rule", seed, step)
				case mends:
				case m.wanted(source) <= 92 || after.unserved() > m.unserved() || left[[2]int{i, target}]:
					t.Fatalf("seed %d: %v is needless, harmful or a return", seed, step)
				default:
					left[[2]int{i, source}] = true
					moved++
				}
				m = after
			}
		}
	}
	if moved < 100 {
		t.Errorf("the cases led to only %d moves", moved)
	}
}

// BenchmarkByUsage has 5,000 hosts with 20 VMs each, of which a tenth are hot.
func BenchmarkByUsage(b *testing.B) {
	m := fleetOf(5000, 32)
	for i, v := range m.vms {
		m.vms[i].busy = map[bool]int{false: 5, true: 40}[v.host%10 == 0]
	}
	s := m.state(b)
	for b.Loop() {
		if len(planner.Rebalance(s, byUsage, nil).GetSteps()) == 0 {
			b.Fatal("nothing is moved")
		}
	}
}
