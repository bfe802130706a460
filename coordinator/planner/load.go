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

// hostGroup is a set of hosts between which VMs can move, directly or by way of others. Each group has its own mean, so
// hosts that are set aside do not make the rest look full.
type hostGroup struct {
	hosts     []*hostLoad
	mean      shares
	tolerance float64
}

// hostLoad is what one host has reserved.
type hostLoad struct {
	*hostGroup
	host              scheduler.Host
	allocatable, used quantity.Resources
	vms               []*runningVM
}

// imbalance is how far a host is from the mean of its group.
type imbalance struct {
	// peak is how far its fullest resource is above the mean.
	peak     float64
	resource int
	// over and under are how far it is outside the tolerance. Adding a VM never lowers the one or raises the other.
	over, under float64
}

// after returns the host's imbalance once one VM has left and another has come. Either may be nil.
func (s *hostLoad) after(leaving, coming *runningVM) (l imbalance) {
	used, largest := s.used, quantity.Resources{}
	count := func(size quantity.Resources) {
		largest = quantity.Resources{CPU: max(largest.CPU, size.CPU), Memory: max(largest.Memory, size.Memory)}
	}
	for _, x := range s.vms {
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
		// VMs cannot be split, so a host counts as too full only if it would reach the mean without its largest.
		if rest[r] >= mean {
			l.over += max(all[r]-mean-s.tolerance, 0)
		}
	}
	l.under = s.shortfall(used)
	return l
}

// scarcest returns the resource that the group has used most of. Only that one decides whether a host is too empty.
func (b *hostGroup) scarcest() int { return slices.Index(b.mean[:], slices.Max(b.mean[:])) }

func (s *hostLoad) shortfall(used quantity.Resources) float64 {
	r := s.scarcest()
	return max(s.mean[r]-s.tolerance-sharesOf(used, s.allocatable)[r], 0)
}

func (s *hostLoad) percent(r int) string {
	return fmt.Sprintf("%.0f%% of its %s reserved, and the mean is %.0f%%",
		100*sharesOf(s.used, s.allocatable)[r], resourceNames[r], 100*s.mean[r])
}

// hostGroups divides the hosts that VMs could go to into groups.
func (r *rebalancer) hostGroups() (groups []*hostGroup) {
	loads, shapes := make([]*hostLoad, r.trial.Size()), map[scheduler.Shape]bool{}
	unsized := r.unsized()
	for _, x := range r.vms {
		if !x.mayMove || shapes[x.Shape()] {
			continue
		}
		joined := &hostGroup{tolerance: float64(r.spec.GetTolerance()) / 100}
		shapes[x.Shape()], groups = true, append(groups, joined)
		for _, h := range slices.DeleteFunc(x.Suitable(), unsized) {
			if loads[h] == nil {
				allocatable := r.state.Host(r.trial.Name(h)).Allocatable
				loads[h] = &hostLoad{hostGroup: joined, host: h, allocatable: allocatable, used: allocatable.Minus(r.trial.Free(h))}
				joined.hosts = append(joined.hosts, loads[h])
			}
			joined.absorb(loads[h].hostGroup)
		}
	}
	for _, x := range r.vms {
		at := x.Target()
		if at == nowhere {
			at = x.source
		}
		if s := loads[at]; s != nil {
			s.vms = append(s.vms, x)
		}
	}
	for _, b := range groups {
		b.findMean()
	}
	return groups
}

// unsized returns a test for the hosts of a --from file that leave out a size which other hosts state. Their load is
// unknown.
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

func (b *hostGroup) absorb(other *hostGroup) {
	if other == b {
		return
	}
	for _, s := range other.hosts {
		s.hostGroup = b
	}
	b.hosts, other.hosts = append(b.hosts, other.hosts...), nil
}

func (b *hostGroup) findMean() {
	var used, all shares // as floats, since a host that states no limit has a huge one
	for _, s := range b.hosts {
		used = shares{used[0] + float64(s.used.CPU), used[1] + float64(s.used.Memory)}
		all = shares{all[0] + float64(s.allocatable.CPU), all[1] + float64(s.allocatable.Memory)}
	}
	b.mean = shares{used[0] / max(all[0], 1), used[1] / max(all[1], 1)}
}

// evenOutLoad brings hosts towards the mean of their group.
//
// A move must relieve a host that is too full, or fill one that is too empty. It must not make its target too full or
// its source too empty. Moving the VM back would need one of those, so VMs do not move back and forth.
func (r *rebalancer) evenOutLoad() {
	for _, b := range r.hostGroups() {
		for progress := true; progress; {
			progress = false
			sources := slices.Clone(b.hosts)
			sortByLoad(sources)
			for _, source := range slices.Backward(sources) {
				for !r.full() && r.relieve(source) {
					progress = true
				}
			}
		}
	}
}

func sortByLoad(loads []*hostLoad) {
	peaks := make(map[*hostLoad]float64, len(loads))
	for _, s := range loads {
		peaks[s] = s.after(nil, nil).peak
	}
	slices.SortFunc(loads, func(a, b *hostLoad) int { return cmp.Or(cmp.Compare(peaks[a], peaks[b]), cmp.Compare(a.host, b.host)) })
}

// option is a move, and by how much it brings its two hosts nearer to the tolerance.
type option struct {
	*runningVM
	target *hostLoad
	gain   float64
}

// relieve makes the move off a host that gains most, and the cheapest of those. It reports whether there was any.
func (r *rebalancer) relieve(source *hostLoad) bool {
	before := source.after(nil, nil)
	if before.over == 0 && before.peak <= 0 {
		return false
	}
	targets := slices.DeleteFunc(slices.Clone(source.hosts), func(s *hostLoad) bool { return before.over == 0 && s.shortfall(s.used) == 0 })
	sortByLoad(targets)
	var options []option
	for _, x := range source.vms {
		if x.movable() {
			options = append(options, r.options(x, source, targets)...)
		}
	}
	const negligible = 1e-9
	slices.SortStableFunc(options, func(a, b option) int {
		return cmp.Or(cmp.Compare(int64(b.gain/negligible+0.5), int64(a.gain/negligible+0.5)), cmp.Compare(a.Size().Memory, b.Size().Memory))
	})
	for _, o := range options {
		if o.Preferences(o.target.host) < 0 || !o.TryMove(o.target.host) {
			continue
		}
		if before.over > 0 {
			r.add(o.runningVM, migrate, r.trial.Name(source.host)+" has "+source.percent(before.resource))
		} else {
			r.add(o.runningVM, migrate, r.trial.Name(o.target.host)+" has only "+o.target.percent(source.scarcest()))
		}
		source.used = source.used.Minus(o.Size())
		source.vms = slices.DeleteFunc(source.vms, func(x *runningVM) bool { return x == o.runningVM })
		o.target.used, o.target.vms = o.target.used.Plus(o.Size()), append(o.target.vms, o.runningVM)
		return true
	}
	return false
}

// options returns a VM's worthwhile moves to the first few of some targets.
func (r *rebalancer) options(x *runningVM, source *hostLoad, targets []*hostLoad) (options []option) {
	before, after := source.after(nil, nil), source.after(x, nil)
	if after.under > 0 || len(targets) == 0 {
		return nil
	}
	feasible := r.targets(x)
	for _, target := range targets {
		_, ok := slices.BinarySearch(feasible, target.host)
		if !ok || slices.Contains(x.vm.GetStatus().GetRebalancedFrom(), r.trial.Name(target.host)) {
			continue
		}
		was, is := target.after(nil, nil), target.after(nil, x)
		if gain := before.over - after.over + was.under - is.under; gain > 0 && is.over == 0 && is.peak < before.peak {
			options = append(options, option{x, target, gain})
			if len(options) == targetsToTry {
				break
			}
		}
	}
	return options
}
