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

func (b *Budgets) covering(vm *droverv1.VirtualMachine) (covering []*budget) {
	for _, budget := range b.budgets {
		if budget.selector.matches(labelsOf(vm)) {
			budget.count(b.state)
			covering = append(covering, budget)
		}
	}
	return covering
}

func (b *budget) count(s *state.State) {
	if b.counted {
		return
	}
	expected, available := 0, 0
	for vm := range s.VMs() {
		wanted := vm.GetSpec().GetPowerState() != droverv1.PowerState_POWER_STATE_STOPPED && vm.GetMetadata().GetDeletionTimestamp() == nil
		if !wanted || !b.selector.matches(labelsOf(vm)) {
			continue
		}
		expected++
		if status := vm.GetStatus(); status.GetMigration() != "" {
			b.migrating = true
		} else if status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING {
			available++
		}
	}
	needed := amountOf(b.GetSpec().GetMinAvailable(), expected)
	if limit := b.GetSpec().GetMaxUnavailable(); limit != "" {
		needed = expected - amountOf(limit, expected)
	}
	b.counted, b.spare = true, available-needed
}

func amountOf(limit string, whole int) int {
	digits, percent := strings.CutSuffix(limit, "%")
	n, _ := strconv.Atoi(digits) // it was validated
	if percent {
		return (n*whole + 99) / 100
	}
	return n
}

// allowStop reports whether a running VM may be stopped as well as the others.
func (b *Budgets) allowStop(vm *droverv1.VirtualMachine, others ...*droverv1.VirtualMachine) bool {
	for _, budget := range b.covering(vm) {
		stops := 1
		for _, other := range others {
			if budget.selector.matches(labelsOf(other)) {
				stops++
			}
		}
		if stops > budget.spare {
			return false
		}
	}
	return true
}

// Migrate counts a migration of a running VM, or reports false if that has to wait. A budget with
// nothing to spare still lets its VMs migrate one at a time.
func (b *Budgets) Migrate(vm *droverv1.VirtualMachine) bool {
	covering := b.covering(vm)
	if slices.ContainsFunc(covering, func(b *budget) bool { return b.spare < 1 && b.migrating }) {
		return false
	}
	for _, budget := range covering {
		budget.spare, budget.migrating = budget.spare-1, true
	}
	return true
}
