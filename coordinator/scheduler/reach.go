package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Mobility is the score that boots a guest with its host's CPU where it keeps the most targets.
const Mobility Rule = "mobility"

// Reach returns the other hosts that a running VM could migrate to if they were ready, uncordoned
// and empty.
func (f *Fleet) Reach(vm *droverv1.VirtualMachine) (names []string) {
	v := f.newcomer(vm)
	for _, h := range f.hosts {
		if v.firstBroken(h, isLasting) == nil {
			names = append(names, h.Name)
		}
	}
	return names
}

// CanReach reports whether Reach would return any.
func (f *Fleet) CanReach(vm *droverv1.VirtualMachine) bool {
	v := f.newcomer(vm)
	return slices.ContainsFunc(f.hosts, func(h *host) bool { return v.firstBroken(h, isLasting) == nil })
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
	x, y := &a.CPU, &b.CPU
	return x.Model == y.Model && x.Catalog == y.Catalog && x.Vendor == y.Vendor && x.Architecture == y.Architecture &&
		x.AddressBits == y.AddressBits && x.Signature == y.Signature && x.Microcode == y.Microcode && x.Features.Equal(y.Features) &&
		a.defaultCPU == b.defaultCPU && a.Status().GetAccelerator() == b.Status().GetAccelerator() &&
		slices.Equal(a.Status().GetMachineTypes(), b.Status().GetMachineTypes())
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

// reach counts, for each host, the others that the guest could migrate to if it booted there.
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
	return v.perHostOnce(&v.profile.reach, func(h *host) int64 { return targets[h] })
}

func takesHostsCPU(v *subject) bool {
	return !v.migrating() && (v.wanted.Mode == cpu.HostModel || v.wanted.Mode == cpu.Passthrough) && len(v.kinds()) > 1 && len(v.reach()) > 0
}

func rateMobility(v *subject, hosts []*host, ratings []int64) { rateBy(v.reach(), hosts, ratings) }
