package planner

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
)

// InfraLabel marks the hosts that run the platform itself, whatever its value.
const InfraLabel = "node-role.kubernetes.io/infra"

// Capacity is the sum over the hosts that share a value of a label, and are all infra hosts or none.
type Capacity struct {
	// Value is "" and Labelled unset for the hosts without the label.
	Value    string
	Labelled bool
	Infra    bool

	Hosts, VMs int
	// Open counts the hosts that are ready and not cordoned.
	Open int
	// Free is on the open hosts only. Reserved includes the room held for migrations.
	Allocatable, Reserved, Free quantity.Resources
}

// SumCapacity sums the chosen hosts by a label, or all together if that is "". Infra hosts come last.
func SumCapacity(s *state.State, byLabel string, chosen func(*state.Host) bool) []*Capacity {
	var sums []*Capacity
	byKey := map[Capacity]*Capacity{}
	for h := range s.Hosts() {
		if !chosen(h) {
			continue
		}
		var key Capacity
		key.Value, key.Labelled = h.Label(byLabel)
		_, key.Infra = h.Label(InfraLabel)
		sum := byKey[key]
		if sum == nil {
			sum = new(key)
			byKey[key], sums = sum, append(sums, sum)
		}
		allocatable := quantity.Read(h.Status().GetAllocatable(), quantity.Resources{})
		sum.Hosts, sum.VMs = sum.Hosts+1, sum.VMs+len(slices.Collect(s.VMsOn(h.Name)))
		sum.Allocatable, sum.Reserved = sum.Allocatable.Plus(allocatable), sum.Reserved.Plus(h.Used)
		if free := allocatable.Minus(h.Used); h.Ready() && !h.Object.GetSpec().GetUnschedulable() {
			sum.Open++
			sum.Free = sum.Free.Plus(quantity.Resources{CPU: max(free.CPU, 0), Memory: max(free.Memory, 0)})
		}
	}
	last := map[bool]int{true: 1}
	slices.SortFunc(sums, func(a, b *Capacity) int {
		return cmp.Or(cmp.Compare(last[a.Infra], last[b.Infra]), cmp.Compare(last[!a.Labelled], last[!b.Labelled]), cmp.Compare(a.Value, b.Value))
	})
	return sums
}
