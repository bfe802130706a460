package pinning

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Pin chooses the parts for a demand. It returns nil if the demand is nil or does not fit.
//
// It prefers the nodes that have the guest's devices. After that, dedicated CPUs and huge pages go to the fullest node that has room,
// which keeps the others for larger guests. A guest that shares its CPUs and has ordinary memory goes to the emptiest.
func (r *Room) Pin(d *Demand) *droverv1.Pinning {
	if d == nil || !r.Fits(d) {
		return nil
	}
	nodes := slices.DeleteFunc(slices.Clone(r.nodes), func(n nodeRoom) bool { return !n.takes(d) })
	slices.SortStableFunc(nodes, func(a, b nodeRoom) int {
		return cmp.Or(cmp.Compare(r.devicesAt(d, b.whole.id), r.devicesAt(d, a.whole.id)), cmp.Compare(a.rank(d), b.rank(d)))
	})
	nodes = nodes[:d.Nodes]
	slices.SortFunc(nodes, func(a, b nodeRoom) int { return cmp.Compare(a.whole.id, b.whole.id) })

	p := &droverv1.Pinning{PageSize: uint64(d.PageSize)}
	for _, n := range nodes {
		pinned := &droverv1.PinnedNode{Node: n.whole.id, Memory: uint64(d.Memory)}
		if d.Dedicated {
			pinned.Cpus = chooseCPUs(r.freeCores(n.whole), d.VCPUs, d.Threads)
		}
		p.Nodes = append(p.Nodes, pinned)
	}
	p.PciDevices = r.chooseDevices(d, p)
	return p
}

// rank is lowest for the node to choose first.
func (n *nodeRoom) rank(d *Demand) int64 {
	switch {
	case d.Dedicated:
		return int64(n.cpus)
	case d.PageSize > 0:
		return int64(n.memory(d.PageSize))
	default:
		return -int64(n.memory(0))
	}
}

// devicesAt counts those of a guest's devices that a node could supply.
func (r *Room) devicesAt(d *Demand, node uint32) (found int) {
	for _, wanted := range d.Devices {
		if slices.ContainsFunc(r.devices, func(device *droverv1.PCIDevice) bool {
			return device.GetNode() == node && (device.GetId() == wanted || device.GetAddress() == wanted)
		}) {
			found++
		}
	}
	return found
}

// chooseCPUs takes some CPUs from cores that have enough in all. The threads of a guest's core go to one core of the host's where they
// can. Cores that are partly taken are filled first, so that whole ones are left.
func chooseCPUs(cores [][]uint32, count, threads int) (chosen []uint32) {
	for len(chosen) < count {
		wanted, best := min(threads-len(chosen)%threads, count-len(chosen)), -1
		for i, core := range cores {
			if len(core) >= wanted && (best < 0 || len(core) < len(cores[best])) {
				best = i
			}
		}
		if best < 0 {
			wanted, best = 1, slices.IndexFunc(cores, func(core []uint32) bool { return len(core) > 0 })
		}
		chosen, cores[best] = append(chosen, cores[best][:wanted]...), cores[best][wanted:]
	}
	return chosen
}

func (r *Room) chooseDevices(d *Demand, p *droverv1.Pinning) (chosen []string) {
	isNear := func(device *droverv1.PCIDevice) bool {
		return slices.ContainsFunc(p.GetNodes(), func(n *droverv1.PinnedNode) bool { return n.GetNode() == device.GetNode() })
	}
	for _, wanted := range d.Devices {
		if object.IsPCIAddress(wanted) {
			chosen = append(chosen, wanted)
			continue
		}
		free := slices.DeleteFunc(slices.Clone(r.devices), func(device *droverv1.PCIDevice) bool {
			return device.GetId() != wanted || slices.Contains(chosen, device.GetAddress()) || slices.Contains(d.Devices, device.GetAddress())
		})
		chosen = append(chosen, free[max(slices.IndexFunc(free, isNear), 0)].GetAddress())
	}
	return chosen
}

// Resize returns a running guest's pinning for another size, or says what its nodes lack for that. The guest keeps its nodes, and
// each vCPU its CPU. The room must be what is left beside the old pinning.
func (r *Room) Resize(old *droverv1.Pinning, d *Demand) (_ *droverv1.Pinning, lack string) {
	p := proto.CloneOf(old)
	var clauses []string
	for _, pinned := range p.GetNodes() {
		more := *d
		more.VCPUs, more.Memory = max(d.VCPUs-len(pinned.GetCpus()), 0), max(d.Memory-quantity.Bytes(pinned.GetMemory()), 0)
		n := nodeRoom{whole: &node{id: pinned.GetNode()}}
		if i := slices.IndexFunc(r.nodes, func(n nodeRoom) bool { return n.whole.id == pinned.GetNode() }); i >= 0 {
			n = r.nodes[i]
		}
		if !n.takes(&more) {
			clauses = append(clauses, "its "+n.lacks(&more))
			continue
		}
		pinned.Memory = uint64(d.Memory)
		if d.Dedicated {
			pinned.Cpus = append(pinned.Cpus, chooseCPUs(r.freeCores(n.whole), more.VCPUs, d.Threads)...)[:d.VCPUs]
		}
	}
	if clauses != nil {
		return nil, strings.Join(clauses, ", and ")
	}
	return p, ""
}
