package state

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/pinning"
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
	if h.Layout != nil && pinning.IsPart(name) {
		return h.Layout.Offers(name)
	}
	return int64(unlimited.Memory)
}

// ReservedAmounts yields the named amounts that an object holds, and their hosts. A migration holds pool space until its target
// has finished with it, and a VM until it has booted. Both hold their pinning where they hold their CPU and memory. A job holds
// both kinds for each step that waits.
func ReservedAmounts(typed object.Typed) iter.Seq2[string, Amounts] {
	return func(yield func(string, Amounts) bool) {
		more := true
		hold := func(host string, amounts Amounts) {
			more = more && (host == "" || len(amounts) == 0 || yield(host, amounts))
		}
		switch o := typed.(type) {
		case *droverv1.VirtualMachine:
			status := o.GetStatus()
			hold(status.GetHost(), status.GetReservedAmounts())
			hold(status.GetHost(), pinning.AmountsOf(status.GetPinning()))
		case *droverv1.Migration:
			status := o.GetStatus()
			if status.GetTargetOpen() {
				hold(status.GetTarget(), status.GetReservedAmounts())
			}
			if status.GetPinning() != nil {
				host, _ := Reservation(o)
				hold(host, pinning.AmountsOf(status.GetPinning()))
			}
		default:
			for _, step := range object.Steps(typed) {
				hold(step.GetTarget(), step.GetReservedAmounts())
			}
		}
	}
}

// AmountsOn returns those of ReservedAmounts that are on one host.
func AmountsOn(typed object.Typed, host string) (sum Amounts) {
	for on, amounts := range ReservedAmounts(typed) {
		if on == host {
			sum = sum.Plus(amounts)
		}
	}
	return sum
}

// PartsOf returns the CPUs, pages and devices that a VM has of its host.
func PartsOf(vm *droverv1.VirtualMachine) Amounts {
	if pinned := vm.GetStatus().GetPinning(); pinned != nil {
		return pinning.AmountsOf(pinned)
	}
	return pinning.Named(object.RunningSpec(vm))
}

// TakenOn returns a host's UsedAmounts, with the devices of the guests that have no pinning.
func (s *State) TakenOn(host string) Amounts {
	taken := s.Host(host).UsedAmounts
	for vm := range s.VMsOn(host) {
		if vm.GetStatus().GetPinning() == nil {
			taken = taken.Plus(PartsOf(vm))
		}
	}
	return taken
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
		if vm, _ := change.After.(*droverv1.VirtualMachine); foundRunning(change.Before, vm) {
			continue
		}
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
