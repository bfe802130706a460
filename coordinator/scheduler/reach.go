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
	v := f.subjectAlone(vm)
	if p := v.profile; p.admitted == nil {
		p.admitted = slices.DeleteFunc(slices.Clone(f.hosts), func(h *host) bool {
			// A candidate has passed these filters already.
			return !includes(p.suitable, h) && v.firstBroken(h, func(f *filter) bool { return f.lasting && f.static }) != nil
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
	return f.subjectAlone(vm).rejections(isLasting)
}

// hostClass stands for all the hosts that would boot the same guest.
type hostClass struct {
	*host
	members []*host
}

func alike(a, b *host) bool {
	return a.CPU.Identical(&b.CPU.CPU) && a.CPU.Catalog == b.CPU.Catalog &&
		a.defaultCPU == b.defaultCPU && a.Status().GetAccelerator() == b.Status().GetAccelerator() &&
		slices.Equal(a.Status().GetMachineTypes(), b.Status().GetMachineTypes()) && samePlatform(a.Status().GetPlatform(), b.Status().GetPlatform())
}

// hostClasses groups the hosts that the lasting rules admit a VM with no host to, however full, cordoned
// or silent they are now.
func (v *subject) hostClasses() []hostClass {
	p := v.profile
	if p.classes != nil {
		return p.classes
	}
	running := v.onceRunning()
	for _, h := range v.fleet.hosts {
		if running.firstBroken(h, isLasting) != nil {
			continue
		}
		i := slices.IndexFunc(p.classes, func(class hostClass) bool { return alike(class.host, h) })
		if i < 0 {
			i, p.classes = len(p.classes), append(p.classes, hostClass{host: h})
		}
		p.classes[i].members = append(p.classes[i].members, h)
	}
	return p.classes
}

// peers returns the kinds of host that a guest booted on h should be able to reach one day.
func (v *subject) peers(h *host) (peers []hostClass) {
	for _, class := range v.hostClasses() {
		if class.CPU.SameMake(&h.CPU.CPU) && compatible(class.Status().GetAccelerator(), h.Status().GetAccelerator()) {
			peers = append(peers, class)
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
	for _, class := range v.hostClasses() {
		wanted, n := v.bootCPUOn(class.host), 0
		guest := wanted.Plan(&class.CPU, nil, v.state.Fallback(), 0)
		guest.Masked = wanted.Hidden(class.CPU.Features)
		for _, peer := range v.peers(class.host) {
			if wanted.Mode == cpu.Baseline || cpu.Compare(&guest, &peer.CPU.CPU) == 0 {
				n += len(peer.members)
			}
		}
		for _, h := range class.members {
			targets[h] = int64(n - 1)
		}
	}
	if ratings := v.perHostOnce(&v.profile.reach, func(h *host) int64 { return targets[h] }); len(ratings) > 0 {
		stretch(ratings)
	}
	return v.profile.reach
}

func takesHostsCPU(v *subject) bool {
	return !v.migrating() && (v.bootCPU.Mode == cpu.HostModel || v.bootCPU.Mode == cpu.Passthrough) && len(v.hostClasses()) > 1 && len(v.reach()) > 0
}

func rateMobility(v *subject, hosts []*host, ratings []int64) {
	reach := v.reach()
	for i, h := range hosts {
		ratings[i] = reach[h.index]
	}
}
