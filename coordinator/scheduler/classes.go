package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	"github.com/drover-kvm/drover/pkg/cpu"
)

// Mobility is the score that boots a guest which takes its host's CPU where it will have the most targets.
const Mobility Rule = "mobility"

// hostClass stands for hosts that would all boot the same guest. It embeds the first of them.
type hostClass struct {
	*host
	members []*host
}

// hostClasses groups the hosts on which the lasting rules would let a VM run that has yet to boot. It does not matter
// whether they are full, cordoned or silent now.
func (v *subject) hostClasses() []hostClass {
	f, p := v.fleet, v.profile
	if p.classes != nil {
		return p.classes
	}
	running := v.onceRunning()
	p.admittedLater.Update(f.index, func(h *host) bool { return running.firstBroken(h, isLasting) == nil })
	numbers, count := f.classes.Numbers(f.index)
	positions := slices.Repeat([]int{-1}, count)
	for _, h := range p.admittedLater.Hosts {
		at := &positions[numbers[h.Index]]
		if *at < 0 {
			*at, p.classes = len(p.classes), append(p.classes, hostClass{host: h})
		}
		p.classes[*at].members = append(p.classes[*at].members, h)
	}
	return p.classes
}

// peers returns the classes of host that a guest booted on h should be able to migrate to.
func (v *subject) peers(h *host) (peers []hostClass) {
	for _, class := range v.hostClasses() {
		if class.CPU.SameMake(&h.CPU.CPU) && compatible(class.Status().GetAccelerator(), h.Status().GetAccelerator()) {
			peers = append(peers, class)
		}
	}
	return peers
}

// reach rates each host by how many others the guest could migrate to if it booted there. It is empty if there are none.
func (v *subject) reach() []int64 {
	if v.profile.reach != nil {
		return v.profile.reach
	}
	targets := make([]int64, len(v.fleet.index.Hosts))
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
			targets[h.Index] = int64(n - 1)
		}
	}
	v.profile.reach = []int64{}
	if !index.AllZero(targets) {
		stretch(targets)
		v.profile.reach = targets
	}
	return v.profile.reach
}

func takesHostsCPU(v *subject) bool {
	hostsCPU := v.bootCPU.Mode == cpu.HostModel || v.bootCPU.Mode == cpu.Passthrough
	return hostsCPU && !v.migrating() && len(v.hostClasses()) > 1 && len(v.reach()) > 0
}

func rateMobility(v *subject, hosts []*host, ratings []int64) {
	reach := v.reach()
	for i, h := range hosts {
		ratings[i] = reach[h.Index]
	}
}
