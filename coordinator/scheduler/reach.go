package scheduler

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Mobility is the score that boots a guest with its host's CPU where it keeps the most targets.
const Mobility Rule = "mobility"

// Reach is the other hosts that a running VM could migrate to if they were ready, uncordoned and empty.
type Reach struct {
	// Shape is equal for VMs whose reaches differ only by their own hosts.
	Shape  Shape
	source *host
}

// Reach returns that of a VM. It is valid until the fleet follows a change.
func (f *Fleet) Reach(vm *droverv1.VirtualMachine) Reach {
	v := f.newcomer(vm)
	if p := v.profile; p.admitted == nil {
		p.admitted = slices.DeleteFunc(slices.Clone(f.hosts), func(h *host) bool {
			// A candidate has passed these filters already.
			return !includes(p.candidates, h) && v.firstBroken(h, func(f *filter) bool { return f.lasting && f.static }) != nil
		})
	}
	return Reach{Shape{v.profile}, v.source}
}

// includes searches a list that is in the fleet's order.
func includes(hosts []*host, wanted *host) bool {
	_, found := slices.BinarySearchFunc(hosts, wanted.index, func(h *host, index int32) int { return cmp.Compare(h.index, index) })
	return found
}

func (r Reach) admits(name string) bool {
	_, found := slices.BinarySearchFunc(r.Shape.profile.admitted, name, func(h *host, name string) int { return cmp.Compare(h.Name, name) })
	return found
}

// AtHome reports whether the VM's own host would be within reach if the VM were elsewhere.
func (r Reach) AtHome() bool { return r.source != nil && includes(r.Shape.profile.admitted, r.source) }

// Has reports whether a host is within reach.
func (r Reach) Has(name string) bool {
	return r.admits(name) && (r.source == nil || name != r.source.Name)
}

// Len returns how many are.
func (r Reach) Len() int {
	if r.AtHome() {
		return len(r.Shape.profile.admitted) - 1
	}
	return len(r.Shape.profile.admitted)
}

// Names yields them in order.
func (r Reach) Names(yield func(string) bool) {
	for _, h := range r.Shape.profile.admitted {
		if h != r.source && !yield(h.Name) {
			return
		}
	}
}

// Obstacles returns why the other hosts are not within a running VM's Reach.
func (f *Fleet) Obstacles(vm *droverv1.VirtualMachine) []*droverv1.Rejection {
	return f.newcomer(vm).rejections(isLasting)
}

// kindOfHost stands for all the hosts that would boot the same guest.
type kindOfHost struct {
	*host
	members []*host
}

func alike(a, b *host) bool {
	return a.CPU.Identical(&b.CPU.CPU) && a.CPU.Catalog == b.CPU.Catalog &&
		a.defaultCPU == b.defaultCPU && a.Status().GetAccelerator() == b.Status().GetAccelerator() &&
		slices.Equal(a.Status().GetMachineTypes(), b.Status().GetMachineTypes()) && samePlatform(a.Status().GetPlatform(), b.Status().GetPlatform())
}

// kinds groups the hosts that the lasting rules admit a VM with no host to, however full, cordoned
// or silent they are now.
func (v *subject) kinds() []kindOfHost {
	p := v.profile
	if p.kinds != nil {
		return p.kinds
	}
	roaming := v.roaming()
	for _, h := range v.fleet.hosts {
		if roaming.firstBroken(h, isLasting) != nil {
			continue
		}
		i := slices.IndexFunc(p.kinds, func(kind kindOfHost) bool { return alike(kind.host, h) })
		if i < 0 {
			i, p.kinds = len(p.kinds), append(p.kinds, kindOfHost{host: h})
		}
		p.kinds[i].members = append(p.kinds[i].members, h)
	}
	return p.kinds
}

// peers returns the kinds of host that a guest booted on h should be able to reach one day.
func (v *subject) peers(h *host) (peers []kindOfHost) {
	for _, kind := range v.kinds() {
		if kind.CPU.SameMake(&h.CPU.CPU) && compatible(kind.Status().GetAccelerator(), h.Status().GetAccelerator()) {
			peers = append(peers, kind)
		}
	}
	return peers
}

// reach rates each host by how many others the guest could migrate to if it booted there.
func (v *subject) reach() []int64 {
	if v.profile.reach != nil {
		return v.profile.reach
	}
	targets := map[*host]int64{}
	for _, kind := range v.kinds() {
		wanted, n := v.wantedOn(kind.host), 0
		guest := wanted.Plan(&kind.CPU, nil, v.state.Fallback(), 0)
		guest.Masked = wanted.Hidden(kind.CPU.Features)
		for _, peer := range v.peers(kind.host) {
			if wanted.Mode == cpu.Baseline || cpu.Compare(&guest, &peer.CPU.CPU) == 0 {
				n += len(peer.members)
			}
		}
		for _, h := range kind.members {
			targets[h] = int64(n - 1)
		}
	}
	if ratings := v.perHostOnce(&v.profile.reach, func(h *host) int64 { return targets[h] }); len(ratings) > 0 {
		stretch(ratings)
	}
	return v.profile.reach
}

func takesHostsCPU(v *subject) bool {
	return !v.migrating() && (v.wanted.Mode == cpu.HostModel || v.wanted.Mode == cpu.Passthrough) && len(v.kinds()) > 1 && len(v.reach()) > 0
}

func rateMobility(v *subject, hosts []*host, ratings []int64) {
	reach := v.reach()
	for i, h := range hosts {
		ratings[i] = reach[h.index]
	}
}
