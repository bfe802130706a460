// Package disruption says which stops and migrations the disruption budgets allow.
package disruption

import (
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Ledger counts the VMs of each budget. It counts a budget's VMs when it is first asked about one of them, and from then on
// follows the changes of the state.
type Ledger struct {
	state *state.State
	// accounts has one for each budget. It is nil until it is needed.
	accounts []*account
}

type account struct {
	*droverv1.DisruptionBudget
	selector selector.Selector
	counted  bool
	// expected counts the VMs that should run. Of those, running are available now, and runningSoon will be once the
	// moves that are under way are over.
	expected, running, runningSoon, migrating int
}

// NewLedger returns the ledger of a state.
func NewLedger(s *state.State) *Ledger { return &Ledger{state: s} }

// Follow moves the ledger on to a later state, given all the changes between the two.
func (l *Ledger) Follow(s *state.State, changes []state.Change) {
	l.state = s
	for _, change := range changes {
		if change.Kind == state.KindBudget {
			l.accounts = nil
		}
		if change.Kind != state.KindVM {
			continue
		}
		before, _ := change.Before.(*droverv1.VirtualMachine)
		after, _ := change.After.(*droverv1.VirtualMachine)
		for _, a := range l.accounts {
			if a.counted {
				a.add(before, -1)
				a.add(after, 1)
			}
		}
	}
}

// covering returns the accounts of the budgets that select a VM.
func (l *Ledger) covering(vm *droverv1.VirtualMachine) (covering []*account) {
	if l.accounts == nil {
		l.accounts = []*account{}
		for budget := range state.All[*droverv1.DisruptionBudget](l.state) {
			l.accounts = append(l.accounts, newAccount(budget))
		}
	}
	for _, a := range l.accounts {
		if !a.selects(vm) {
			continue
		}
		if !a.counted {
			a.count(l.state)
		}
		covering = append(covering, a)
	}
	return covering
}

// StatusOf counts the VMs of one budget.
func StatusOf(s *state.State, budget *droverv1.DisruptionBudget) *droverv1.DisruptionBudgetStatus {
	a := newAccount(budget)
	a.count(s)
	needed := max(a.needed(), 0)
	return &droverv1.DisruptionBudgetStatus{
		DisruptionsAllowed: new(uint32(max(a.running-needed, 0))),
		CurrentHealthy:     new(uint32(a.running)),
		DesiredHealthy:     new(uint32(needed)),
		Expected:           new(uint32(a.expected)),
	}
}

func newAccount(budget *droverv1.DisruptionBudget) *account {
	return &account{DisruptionBudget: budget, selector: selector.New(budget.GetSpec().GetSelector(), selector.Labels{}, nil, nil)}
}

func (a *account) count(s *state.State) {
	a.counted = true
	for vm := range s.VMs() {
		a.add(vm, 1)
	}
}

func (a *account) selects(vm *droverv1.VirtualMachine) bool {
	return a.selector.Matches(selector.LabelsOf(vm))
}

func (a *account) add(vm *droverv1.VirtualMachine, n int) {
	if vm == nil || !state.Wanted(vm) || !a.selects(vm) {
		return
	}
	status := vm.GetStatus()
	running := status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING
	a.expected += n
	if status.GetMigration() != "" {
		a.migrating += n
	} else if running {
		a.running += n
	}
	if backSoon(status) || running && status.GetMigration() == "" {
		a.runningSoon += n
	}
}

// needed returns how many VMs the budget wants available.
func (a *account) needed() int {
	if limit := a.GetSpec().GetMaxUnavailable(); limit != "" {
		return a.expected - amountOf(limit, a.expected)
	}
	return amountOf(a.GetSpec().GetMinAvailable(), a.expected)
}

// backSoon reports whether a VM is unavailable only because it is booting, migrating or being relocated.
func backSoon(status *droverv1.VirtualMachineStatus) bool {
	relocating := status.GetEviction() != nil && status.GetEviction().GetStep() != droverv1.EvictionStep_EVICTION_STEP_RESTART
	if status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPING {
		return relocating
	}
	starting := status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STARTING
	return starting || status.GetMigration() != "" || relocating && status.GetRollCall() != 0
}

func amountOf(limit string, whole int) int {
	digits, percent := strings.CutSuffix(limit, "%")
	n, _ := strconv.Atoi(digits) // it was validated
	if percent {
		return (n*whole + 99) / 100
	}
	return n
}
