package state

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// AmountName names something that a host has a limited amount of, other than CPU and memory.
type AmountName = string

const poolPrefix = "pool/"

// PoolSpace names the bytes of a host's local pool.
func PoolSpace(pool string) AmountName { return poolPrefix + pool }

// Amounts is some named amounts. It is never changed in place, so it can be shared. The zero value is none.
type Amounts map[AmountName]int64

// Plus returns the sum.
func (a Amounts) Plus(b Amounts) Amounts { return a.add(b, 1) }

// Minus returns the difference.
func (a Amounts) Minus(b Amounts) Amounts { return a.add(b, -1) }

func (a Amounts) add(b Amounts, sign int64) Amounts {
	if len(b) == 0 {
		return a
	}
	sum := make(Amounts, len(a)+len(b))
	maps.Copy(sum, a)
	for name, value := range b {
		sum[name] += sign * value
	}
	maps.DeleteFunc(sum, func(_ AmountName, value int64) bool { return value == 0 })
	return sum
}

// Offers returns how much of a named amount the host has for reservations. One that it has not stated limits nothing.
func (h *Host) Offers(name AmountName) int64 {
	if pool, isPool := strings.CutPrefix(name, poolPrefix); isPool {
		if free, err := quantity.ParseBytes(h.Pool(pool).GetFree()); err == nil {
			return int64(free)
		}
	}
	return int64(unlimited.Memory)
}

// ReservedAmounts yields the named amounts that an object holds, and their hosts. A migration holds them until its target
// has finished with it, a job for each step that waits, and a VM until it has booted.
func ReservedAmounts(typed object.Typed) iter.Seq2[string, Amounts] {
	return func(yield func(string, Amounts) bool) {
		if vm, isVM := typed.(*droverv1.VirtualMachine); isVM {
			if status := vm.GetStatus(); len(status.GetReservedAmounts()) > 0 {
				yield(status.GetHost(), status.GetReservedAmounts())
			}
			return
		}
		m, _ := typed.(*droverv1.Migration)
		if status := m.GetStatus(); status.GetTargetOpen() && len(status.GetReservedAmounts()) > 0 {
			yield(status.GetTarget(), status.GetReservedAmounts())
			return
		}
		for _, step := range object.Steps(typed) {
			if len(step.GetReservedAmounts()) > 0 && !yield(step.GetTarget(), step.GetReservedAmounts()) {
				return
			}
		}
	}
}

func (s *State) accountAmounts(typed object.Typed, sign int64) {
	for name, amounts := range ReservedAmounts(typed) {
		if before := s.Host(name); before != nil {
			host := *before
			host.UsedAmounts = host.UsedAmounts.add(amounts, sign)
			s.hosts.Set(name, &host)
		}
	}
}

// checkAmounts is checkCapacity for the named amounts.
func (s *State) checkAmounts(changes []Change) error {
	growth := map[string]Amounts{}
	for _, change := range changes {
		for host, amounts := range ReservedAmounts(change.Before) {
			growth[host] = growth[host].Minus(amounts)
		}
		for host, amounts := range ReservedAmounts(change.After) {
			growth[host] = growth[host].Plus(amounts)
		}
	}
	for _, host := range slices.Sorted(maps.Keys(growth)) {
		h := s.Host(host)
		for _, name := range slices.Sorted(maps.Keys(growth[host])) {
			if more := growth[host][name]; more > 0 && (h == nil || more > h.Offers(name)-h.UsedAmounts[name]) {
				return apierror.New(apierror.NoFeasibleHost, "host %s has no room for %d more of %s", host, more, name)
			}
		}
	}
	return nil
}
