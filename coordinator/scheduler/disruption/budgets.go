package disruption

import (
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Budgets is what the budgets allow one decision, which may disrupt several VMs. It is valid until its ledger follows a change.
type Budgets struct {
	ledger *Ledger
	soon   bool
	// stopped and migrated count what Stop and Migrate have allowed.
	stopped, migrated map[*account]int
}

// Now returns what the budgets allow as things are.
func (l *Ledger) Now() *Budgets {
	return &Budgets{ledger: l, stopped: map[*account]int{}, migrated: map[*account]int{}}
}

// Soon returns what the budgets will allow once the migrations and relocations that are under way are over.
func (l *Ledger) Soon() *Budgets {
	b := l.Now()
	b.soon = true
	return b
}

// spare returns how many more of a budget's VMs may be disrupted. It is negative if too few are running.
func (b *Budgets) spare(a *account) int {
	available := a.running
	if b.soon {
		available = a.runningSoon
	}
	return available - a.needed() - b.stopped[a] - b.migrated[a]
}

// AgainstStop names a budget that does not allow stopping a running VM along with some others, or returns "".
func (b *Budgets) AgainstStop(vm *droverv1.VirtualMachine, others ...*droverv1.VirtualMachine) string {
	for _, a := range b.ledger.covering(vm) {
		stops := 1
		for _, other := range others {
			if a.selects(other) {
				stops++
			}
		}
		if stops > b.spare(a) {
			return a.GetMetadata().GetName()
		}
	}
	return ""
}

// Stop counts the stop of a running VM, or names the budget that does not allow it.
func (b *Budgets) Stop(vm *droverv1.VirtualMachine) (against string) {
	against = b.AgainstStop(vm)
	if against == "" {
		b.CountAway(vm)
	}
	return against
}

// CountAway counts a running VM as stopped, whether or not its budgets allow that.
func (b *Budgets) CountAway(vm *droverv1.VirtualMachine) {
	for _, a := range b.ledger.covering(vm) {
		b.stopped[a]++
	}
}

// MayMigrate reports false if a running VM's migration has to wait. A budget with nothing to spare still lets its VMs
// migrate one at a time.
func (b *Budgets) MayMigrate(vm *droverv1.VirtualMachine) bool {
	return !slices.ContainsFunc(b.ledger.covering(vm), func(a *account) bool {
		oneIsMigrating := b.migrated[a] > 0 || !b.soon && a.migrating > 0
		return oneIsMigrating && b.spare(a) < 1
	})
}

// Migrate is MayMigrate, and counts the migration if it is allowed.
func (b *Budgets) Migrate(vm *droverv1.VirtualMachine) bool {
	if !b.MayMigrate(vm) {
		return false
	}
	for _, a := range b.ledger.covering(vm) {
		b.migrated[a]++
	}
	return true
}
