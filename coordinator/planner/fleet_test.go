package planner_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func numbers(names []string) (all []int) {
	for _, name := range names {
		all = append(all, number(name))
	}
	return all
}

func TestResilienceAgreesWithBruteForce(t *testing.T) {
	outcomes := map[droverv1.Evacuation]int{}
	for seed := range 300 {
		r := random(seed)
		m := randomModel(r, 2+r.IntN(3), r.IntN(4), 1+r.IntN(3))
		for _, loss := range planner.Resilience(m.state(t), pick(r, "", "zone"), func(*state.Host) bool { return true }) {
			lost, l := numbers(loss.Hosts), m.layout()
			for _, stranded := range loss.Stranded {
				l[number(stranded.VM)] = off
			}
			best := m.bestKept(m.on(lost...), func(h int) bool { return slices.Contains(lost, h) }, false)
			outcomes[loss.Restart]++
			if !slices.Equal(best, m.kept(l, m.on(lost...))) || (loss.Restart == full) != (loss.Stranded == nil) {
				t.Fatalf("seed %d: brute force keeps %v\n%+v\n%+v", seed, best, m, loss)
			}
		}
	}
	if min(outcomes[full], outcomes[impossible]) < 100 || len(outcomes) != 2 {
		t.Errorf("the cases are one-sided: %v", outcomes)
	}
}

func TestEveryWaveIsAValidDrainOfWhatTheLastLeft(t *testing.T) {
	shared := 0
	for seed := range 200 {
		r := random(seed)
		m := randomModel(r, 3+r.IntN(5), r.IntN(3), r.IntN(8))
		job := planner.Maintenance{MaxHosts: 3, Apart: []string{hostName(0), hostName(1)}}
		for h := range m.hosts {
			job.Hosts = append(job.Hosts, hostName(h))
		}
		waves, err := job.Plan(m.state(t))
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		var done []string
		for _, wave := range waves {
			if err := m.checkDrain(wave.Plan, numbers(wave.Hosts)...); err != nil {
				t.Fatalf("seed %d, wave %v: %v\n%+v", seed, wave, err, m)
			}
			if len(wave.Hosts) > 3 || slices.Contains(wave.Hosts, hostName(0)) && slices.Contains(wave.Hosts, hostName(1)) ||
				wave.Blocked() && len(wave.Hosts) > 1 {
				t.Fatalf("seed %d: these may not share a wave: %v", seed, wave)
			}
			done, shared = append(done, wave.Hosts...), shared+len(wave.Hosts)-1
			if !wave.Blocked() {
				m = m.after(wave.GetSteps())
			}
		}
		slices.Sort(done)
		if !slices.Equal(done, job.Hosts) {
			t.Fatalf("seed %d: the waves have %v", seed, done)
		}
	}
	if shared < 200 {
		t.Errorf("only %d hosts shared a wave", shared)
	}
}

func TestAWaveLeavesRoomForItsVMs(t *testing.T) {
	// Six hosts are half full, so three can be down, and no more.
	m, job := model{spare: off}, planner.Maintenance{MaxHosts: 10}
	for h := range 6 {
		m.hosts, job.Hosts = append(m.hosts, host{cpus: 8, gib: 8}), append(job.Hosts, hostName(h))
		m.vms = append(m.vms, vm{host: h, cpus: 1, gib: 4, app: "x", zone: off, strategy: liveMigrate})
	}
	waves, err := job.Plan(m.state(t))
	if err != nil || len(waves) != 2 || len(waves[0].Hosts) != 3 || waves[0].GetEvacuation() != full || waves[1].GetEvacuation() != full {
		t.Errorf("%v: %v", err, waves)
	}
}

func (m model) broken() (vms []int) {
	for i, v := range m.vms {
		if !m.keepsRules(m.layout(), i, v.host) {
			vms = append(vms, i)
		}
	}
	return vms
}

// rebalance validates a plan and carries it out. It remembers in left the hosts that VMs were taken off.
func (m model) rebalance(t *testing.T, left map[string][]string) (after model, moves []*droverv1.Step) {
	t.Helper()
	s := m.state(t)
	for vm := range s.VMs() {
		vm.Status.RebalancedFrom = left[vm.GetMetadata().GetName()]
	}
	for _, step := range planner.Rebalance(s, &droverv1.RebalanceSpec{MaxMoves: new(int32(4))}, nil).GetSteps() {
		i, broken := number(step.GetVm()), m.broken()
		if step.GetAction() == blocked {
			if !slices.Contains(broken, i) {
				t.Fatalf("it keeps its rules: %v\n%+v", step, m)
			}
			continue
		}
		if m.vms[i].strategy == restart || !m.admits(m.layout(), i, number(step.GetTarget()), true) ||
			slices.Contains(left[step.GetVm()], step.GetTarget()) {
			t.Fatalf("it may not go there: %v\n%+v", step, m)
		}
		m = m.after([]*droverv1.Step{step})
		if slices.ContainsFunc(m.broken(), func(j int) bool { return j == i || !slices.Contains(broken, j) }) {
			t.Fatalf("it breaks a rule: %v\n%+v", step, m)
		}
		moves, left[step.GetVm()] = append(moves, step), append(left[step.GetVm()], step.GetSource())
	}
	return m, moves
}

// This is field case P5.
func TestRebalancingComesToRestAndMovesNothingBack(t *testing.T) {
	mended, evened := 0, 0
	for seed := range 400 {
		r := random(seed)
		m, left := randomModel(r, 2+r.IntN(6), r.IntN(12), r.IntN(8)), map[string][]string{}
		for h := range m.hosts {
			m.hosts[h].cpus, m.hosts[h].gib = max(m.hosts[h].cpus, 16), max(m.hosts[h].gib, 32)
		}
		for round := 0; ; round++ {
			var moves []*droverv1.Step
			m, moves = m.rebalance(t, left)
			if moves == nil {
				break
			}
			if round > len(m.vms) {
				t.Fatalf("seed %d: it does not come to rest", seed)
			}
			for _, step := range moves {
				if strings.Contains(step.GetReason(), "breaks") {
					mended++
				} else {
					evened++
				}
			}
		}
	}
	if min(mended, evened) < 200 {
		t.Errorf("the cases are one-sided: %d mended and %d evened", mended, evened)
	}
}

func TestEvensOutWithTheFewestAndCheapestMoves(t *testing.T) {
	for name, c := range map[string]struct {
		// hosts has the GiB of each VM of each host. A host has 100.
		hosts [][]int
		want  string
	}{
		"even enough":                  {[][]int{{20, 20, 5}, {20, 10}}, "[]"},
		"one move, the smallest":       {[][]int{{30, 22, 5, 5, 5, 5, 5}, {20}}, "[22>1]"},
		"large VMs":                    {[][]int{{40, 40}, {}, {}}, "[40>1]"},
		"one VM is never too many":     {[][]int{{90}, {}}, "[]"},
		"a new host among many":        {[][]int{{25, 25}, {25, 25}, {25, 25}, {25, 25}, {17, 17, 17}, {17, 17, 17}, {}}, "[17>6 17>6]"},
		"no move that shifts the peak": {[][]int{{45, 45}, {46}}, "[]"},
	} {
		m := model{spare: off}
		for h, sizes := range c.hosts {
			m.hosts = append(m.hosts, host{cpus: 1000, gib: 100})
			for _, gib := range sizes {
				m.vms = append(m.vms, vm{host: h, cpus: 1, gib: gib, app: "x", zone: off, strategy: liveMigrate})
			}
		}
		var got []string
		for _, step := range planner.Rebalance(m.state(t), nil, nil).GetSteps() {
			got = append(got, fmt.Sprint(m.vms[number(step.GetVm())].gib, ">", number(step.GetTarget())))
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

// BenchmarkFleet asks each question about 1,000 hosts with 20,000 VMs.
func BenchmarkFleet(b *testing.B) {
	s, all := fleetOf(1000, 32).state(b), planner.Maintenance{MaxHosts: 10}
	for h := range s.Hosts() {
		all.Hosts = append(all.Hosts, h.Name)
	}
	for name, ask := range map[string]func(){
		"rebalance":  func() { planner.Rebalance(s, nil, nil) },
		"resilience": func() { planner.Resilience(s, "", func(*state.Host) bool { return true }) },
		"maintain":   func() { _, _ = all.Plan(s) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				ask()
			}
		})
	}
}
