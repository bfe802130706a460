package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/pkg/quantity"
)

// shares is some CPU and some memory, each as a part of what there is.
type shares [2]float64

var resourceNames = [len(shares{})]string{"CPU", "memory"}

func sharesOf(part, whole quantity.Resources) shares {
	return shares{float64(part.CPU) / float64(max(whole.CPU, 1)), float64(part.Memory) / float64(max(whole.Memory, 1))}
}

// basin is hosts between which VMs can move, directly or by way of others. Each has its own mean, so
// that hosts that are set aside do not make the rest look full.
type basin struct {
	scales    []*scale
	mean      shares
	tolerance float64
}

// scale weighs one host.
type scale struct {
	*basin
	host              scheduler.Host
	allocatable, used quantity.Resources
	tenants           []*tenant
}

// load is how a host stands with some VMs.
type load struct {
	// peak is how far its fullest resource is above the mean.
	peak     float64
	resource int
	// over and under are how far it is outside the tolerance. Adding a VM never lowers the one or raises the other.
	over, under float64
}

// weigh returns the load after one VM has left and another has come. Either may be nil.
func (s *scale) weigh(leaving, coming *tenant) (l load) {
	used, largest := s.used, quantity.Resources{}
	count := func(size quantity.Resources) {
		largest = quantity.Resources{CPU: max(largest.CPU, size.CPU), Memory: max(largest.Memory, size.Memory)}
	}
	for _, x := range s.tenants {
		if x == leaving {
			used = used.Minus(x.Size())
		} else {
			count(x.Size())
		}
	}
	if coming != nil {
		used = used.Plus(coming.Size())
		count(coming.Size())
	}
	all, rest := sharesOf(used, s.allocatable), sharesOf(used.Minus(largest), s.allocatable)
	for r, mean := range s.mean {
		if r == 0 || all[r]-mean > l.peak {
			l.peak, l.resource = all[r]-mean, r
		}
		// VMs come whole, so a host is not too full for the sake of one.
		if rest[r] >= mean {
			l.over += max(all[r]-mean-s.tolerance, 0)
		}
	}
	l.under = s.shortfall(used)
	return l
}

// scarcest returns the resource that the basin has used most of. It alone says whether a host is too empty.
func (b *basin) scarcest() int { return slices.Index(b.mean[:], slices.Max(b.mean[:])) }

func (s *scale) shortfall(used quantity.Resources) float64 {
	r := s.scarcest()
	return max(s.mean[r]-s.tolerance-sharesOf(used, s.allocatable)[r], 0)
}

func (s *scale) percent(r int) string {
	return fmt.Sprintf("%.0f%% of its %s reserved, and the mean is %.0f%%", 100*sharesOf(s.used, s.allocatable)[r], resourceNames[r], 100*s.mean[r])
}

// basins sorts the hosts that VMs could go to.
func (r *rebalancer) basins() (basins []*basin) {
	scales, shapes := make([]*scale, r.trial.Size()), map[scheduler.Shape]bool{}
	unsized := r.unsized()
	for _, x := range r.tenants {
		if !x.willing || shapes[x.Shape()] {
			continue
		}
		joined := &basin{tolerance: float64(r.spec.GetTolerance()) / 100}
		shapes[x.Shape()], basins = true, append(basins, joined)
		for _, h := range slices.DeleteFunc(x.Suitable(), unsized) {
			if scales[h] == nil {
				allocatable := r.state.Host(r.trial.Name(h)).Allocatable
				scales[h] = &scale{basin: joined, host: h, allocatable: allocatable, used: allocatable.Minus(r.trial.Free(h))}
				joined.scales = append(joined.scales, scales[h])
			}
			joined.absorb(scales[h].basin)
		}
	}
	for _, x := range r.tenants {
		at := x.At()
		if at == nowhere {
			at = x.source
		}
		if s := scales[at]; s != nil {
			s.tenants = append(s.tenants, x)
		}
	}
	for _, b := range basins {
		b.findMean()
	}
	return basins
}

// unsized returns a test for the hosts of a file that leave out an amount which others state. They have no load to speak of.
func (r *rebalancer) unsized() func(scheduler.Host) bool {
	cpu, memory := false, false
	for h := range r.state.Hosts() {
		cpu = cpu || h.Status().GetAllocatable().GetCpu() != ""
		memory = memory || h.Status().GetAllocatable().GetMemory() != ""
	}
	return func(h scheduler.Host) bool {
		stated := r.state.Host(r.trial.Name(h)).Status().GetAllocatable()
		return cpu && stated.GetCpu() == "" || memory && stated.GetMemory() == ""
	}
}

func (b *basin) absorb(other *basin) {
	if other == b {
		return
	}
	for _, s := range other.scales {
		s.basin = b
	}
	b.scales, other.scales = append(b.scales, other.scales...), nil
}

func (b *basin) findMean() {
	var used, all shares // as floats, since a host that states no limit has a huge one
	for _, s := range b.scales {
		used = shares{used[0] + float64(s.used.CPU), used[1] + float64(s.used.Memory)}
		all = shares{all[0] + float64(s.allocatable.CPU), all[1] + float64(s.allocatable.Memory)}
	}
	b.mean = shares{used[0] / max(all[0], 1), used[1] / max(all[1], 1)}
}

// even brings hosts towards the mean of their basin.
//
// A move must relieve a host that is over, or fill one that is under, and may leave its target not
// over and its source not under. So a host that has received a VM is never over again, and one that
// has given a VM is never under. No VM can return, as that would take one or the other.
func (r *rebalancer) even() {
	for _, b := range r.basins() {
		for progress := true; progress; {
			progress = false
			sources := slices.Clone(b.scales)
			sortByLoad(sources)
			for _, source := range slices.Backward(sources) {
				for !r.full() && r.relieve(source) {
					progress = true
				}
			}
		}
	}
}

func sortByLoad(scales []*scale) {
	peaks := make(map[*scale]float64, len(scales))
	for _, s := range scales {
		peaks[s] = s.weigh(nil, nil).peak
	}
	slices.SortFunc(scales, func(a, b *scale) int { return cmp.Or(cmp.Compare(peaks[a], peaks[b]), cmp.Compare(a.host, b.host)) })
}

// option is a move, and by how much it brings its two hosts nearer to the tolerance.
type option struct {
	*tenant
	target *scale
	gain   float64
}

// relieve makes the move off a host that gains most, and the cheapest of those. It reports whether there was any.
func (r *rebalancer) relieve(source *scale) bool {
	before := source.weigh(nil, nil)
	if before.over == 0 && before.peak <= 0 {
		return false
	}
	targets := slices.DeleteFunc(slices.Clone(source.scales), func(s *scale) bool { return before.over == 0 && s.shortfall(s.used) == 0 })
	sortByLoad(targets)
	var options []option
	for _, x := range source.tenants {
		if x.movable() {
			options = append(options, r.options(x, source, targets)...)
		}
	}
	const negligible = 1e-9
	slices.SortStableFunc(options, func(a, b option) int {
		return cmp.Or(cmp.Compare(int64(b.gain/negligible+0.5), int64(a.gain/negligible+0.5)), cmp.Compare(a.Size().Memory, b.Size().Memory))
	})
	for _, o := range options {
		if o.Preferences(o.target.host) < 0 || !o.Shift(o.target.host) {
			continue
		}
		if before.over > 0 {
			r.add(o.tenant, migrate, r.trial.Name(source.host)+" has "+source.percent(before.resource))
		} else {
			r.add(o.tenant, migrate, r.trial.Name(o.target.host)+" has only "+o.target.percent(source.scarcest()))
		}
		source.used = source.used.Minus(o.Size())
		source.tenants = slices.DeleteFunc(source.tenants, func(x *tenant) bool { return x == o.tenant })
		o.target.used, o.target.tenants = o.target.used.Plus(o.Size()), append(o.target.tenants, o.tenant)
		return true
	}
	return false
}

// options returns a VM's moves to the first few of some hosts that are worth it.
func (r *rebalancer) options(x *tenant, source *scale, targets []*scale) (options []option) {
	before, after := source.weigh(nil, nil), source.weigh(x, nil)
	if after.under > 0 || len(targets) == 0 {
		return nil
	}
	feasible := r.targets(x)
	for _, target := range targets {
		if _, ok := slices.BinarySearch(feasible, target.host); !ok || slices.Contains(x.vm.GetStatus().GetRebalancedFrom(), r.trial.Name(target.host)) {
			continue
		}
		was, is := target.weigh(nil, nil), target.weigh(nil, x)
		if gain := before.over - after.over + was.under - is.under; gain > 0 && is.over == 0 && is.peak < before.peak {
			options = append(options, option{x, target, gain})
			if len(options) == targetsToTry {
				break
			}
		}
	}
	return options
}
