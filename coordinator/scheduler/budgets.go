package scheduler

import (
	"slices"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Budgets says what the disruption budgets of one state allow.
type Budgets struct {
	state   *state.State
	budgets []*budget
	// soon is set if VMs that are away for a moment count as available.
	soon bool
}

type budget struct {
	*droverv1.DisruptionBudget
	selector selector

	counted bool
	// spare is how many more of its VMs may be disrupted. It is negative if too few are running.
	spare     int
	migrating bool
}

// BudgetsOf returns the budgets of a state. Each counts its VMs when it is first asked about one.
func BudgetsOf(s *state.State) *Budgets {
	b := &Budgets{state: s}
	for given := range state.All[*droverv1.DisruptionBudget](s) {
		b.budgets = append(b.budgets, &budget{DisruptionBudget: given, selector: newSelector(given.GetSpec().GetSelector(), labels{}, nil, nil)})
	}
	return b
}

// BudgetsSoon is BudgetsOf for the time when the migrations and cold moves that are under way are over.
func BudgetsSoon(s *state.State) *Budgets {
	b := BudgetsOf(s)
	b.soon = true
	return b
}

func (b *Budgets) covering(vm *droverv1.VirtualMachine) (covering []*budget) {
	for _, budget := range b.budgets {
		if budget.selector.matches(labelsOf(vm)) {
			budget.count(b.state, b.soon)
			covering = append(covering, budget)
		}
	}
	return covering
}

func (b *budget) count(s *state.State, soon bool) {
	if b.counted {
		return
	}
	expected, available := 0, 0
	for vm := range s.VMs() {
		if !state.Wanted(vm) || !b.selector.matches(labelsOf(vm)) {
			continue
		}
		expected++
		switch status := vm.GetStatus(); {
		case soon && backSoon(status):
			available++
		case status.GetMigration() != "":
			b.migrating = true
		case status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING:
			available++
		}
	}
	needed := amountOf(b.GetSpec().GetMinAvailable(), expected)
	if limit := b.GetSpec().GetMaxUnavailable(); limit != "" {
		needed = expected - amountOf(limit, expected)
	}
	b.counted, b.spare = true, available-needed
}

func backSoon(status *droverv1.VirtualMachineStatus) bool {
	if status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING {
		return status.GetEviction() != nil && status.GetEviction().GetStep() != droverv1.EvictionStep_EVICTION_STEP_RESTART
	}
	relocating := status.GetRollCall() != 0 && status.GetEviction() != nil && status.GetEviction().GetStep() != droverv1.EvictionStep_EVICTION_STEP_RESTART
	return relocating || status.GetMigration() != "" || status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STARTING
}

func amountOf(limit string, whole int) int {
	digits, percent := strings.CutSuffix(limit, "%")
	n, _ := strconv.Atoi(digits) // it was validated
	if percent {
		return (n*whole + 99) / 100
	}
	return n
}

// AgainstStop names a budget that does not let a running VM be stopped as well as the others, or returns "".
func (b *Budgets) AgainstStop(vm *droverv1.VirtualMachine, others ...*droverv1.VirtualMachine) string {
	for _, budget := range b.covering(vm) {
		stops := 1
		for _, other := range others {
			if budget.selector.matches(labelsOf(other)) {
				stops++
			}
		}
		if stops > budget.spare {
			return budget.GetMetadata().GetName()
		}
	}
	return ""
}

// Stop counts the stop of a running VM, or names the budget that is against it.
func (b *Budgets) Stop(vm *droverv1.VirtualMachine) (against string) {
	against = b.AgainstStop(vm)
	if against == "" {
		for _, budget := range b.covering(vm) {
			budget.spare--
		}
	}
	return against
}

// MayMigrate reports false if a running VM's migration has to wait. A budget with nothing to spare
// still lets its VMs migrate one at a time.
func (b *Budgets) MayMigrate(vm *droverv1.VirtualMachine) bool {
	return !slices.ContainsFunc(b.covering(vm), func(b *budget) bool { return b.spare < 1 && b.migrating })
}

// Migrate is MayMigrate, and counts the migration if it may.
func (b *Budgets) Migrate(vm *droverv1.VirtualMachine) bool {
	if !b.MayMigrate(vm) {
		return false
	}
	for _, budget := range b.covering(vm) {
		budget.spare, budget.migrating = budget.spare-1, true
	}
	return true
}
