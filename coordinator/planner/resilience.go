package planner

import (
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Loss is what would follow if some hosts failed together.
type Loss struct {
	// Domain is the host's name, or the value of the label that they share.
	Domain string
	Hosts  []string
	VMs    int
	// Restart says whether all of the VMs could start elsewhere.
	Restart droverv1.Evacuation
	// Stranded has those that could not, if the most important came first.
	Stranded []Stranded
}

// Stranded is a VM with nowhere to start.
type Stranded struct{ VM, Reason string }

// Resilience tries the loss of the chosen hosts: each alone, or all with each value of a label. No
// other VM is moved or preempted to make room.
func Resilience(s *state.State, byLabel string, chosen func(*state.Host) bool) []Loss {
	domains := map[string][]string{}
	for h := range s.Hosts() {
		domain, ok := h.Name, true
		if byLabel != "" {
			domain, ok = h.Label(byLabel)
		}
		if ok && chosen(h) {
			domains[domain] = append(domains[domain], h.Name)
		}
	}
	fleet, losses := scheduler.Of(s), make([]Loss, 0, len(domains))
	for _, domain := range slices.Sorted(maps.Keys(domains)) {
		losses = append(losses, lose(fleet, domain, domains[domain]))
	}
	return losses
}

func lose(fleet *scheduler.Fleet, domain string, hosts []string) Loss {
	h := &assignment{state: fleet.State(), trial: fleet.Try(hosts...), budget: thorough}
	defer h.trial.End()
	for _, host := range hosts {
		for vm := range h.state.VMsOn(host) {
			if state.Wanted(vm) {
				h.evacuees = append(h.evacuees, &evacuee{Candidate: h.trial.Cold(vm), vm: vm, cold: true})
			}
			h.trial.Vacate(vm.GetMetadata().GetName(), host)
		}
	}
	loss := Loss{Domain: domain, Hosts: hosts, VMs: len(h.evacuees), Restart: droverv1.Evacuation_EVACUATION_FULL}
	if !h.firstFit() {
		loss.Restart = h.solve()
	}
	for _, g := range where(h.evacuees, func(g *evacuee) bool { return !g.assigned() }) {
		loss.Stranded = append(loss.Stranded, Stranded{g.Name(), g.WhyNot()})
	}
	return loss
}

// firstFit gives each evacuee the next host that takes it. It reports whether that made a valid assignment, and undoes
// it if not. This is fast, and enough for most fleets.
func (h *assignment) firstFit() bool {
	undo, at := unassign(h.evacuees), scheduler.Host(0)
	for _, g := range h.evacuees {
		at = g.FirstFeasible(at)
		if at == nowhere {
			break
		}
		g.Assign(at)
		g.dependsOnOthers = g.DependsOnOtherVMs()
	}
	if at == nowhere || !h.valid() {
		undo()
		return false
	}
	return true
}
