package pinning

import (
	"fmt"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Room is what a host has left. It never changes, and Fits reads it without allocating.
type Room struct {
	nodes []nodeRoom
	// devices has those that are offered and free.
	devices []*droverv1.PCIDevice
	used    Amounts
}

// nodeRoom has what is free of a node: a count of dedicated CPUs, and the banks.
type nodeRoom struct {
	cpus, shared int
	banks        []bank
	whole        *node
}

// Room returns what is left once some amounts are taken.
func (l *Layout) Room(used Amounts) *Room {
	r := &Room{used: used}
	if l == nil {
		return r
	}
	r.nodes = make([]nodeRoom, len(l.nodes))
	for i := range l.nodes {
		n := nodeRoom{shared: l.nodes[i].shared, banks: slices.Clone(l.nodes[i].banks), whole: &l.nodes[i]}
		for _, core := range r.freeCores(n.whole) {
			n.cpus += len(core)
		}
		for j, b := range n.banks {
			n.banks[j].bytes = max(b.bytes-quantity.Bytes(used[b.name]), 0)
		}
		r.nodes[i] = n
	}
	r.devices = slices.DeleteFunc(slices.Clone(l.devices), func(d *droverv1.PCIDevice) bool { return used[deviceName(d.GetAddress())] > 0 })
	return r
}

// freeCores returns the free threads of each of a node's cores.
func (r *Room) freeCores(n *node) [][]uint32 {
	cores := slices.Clone(n.cores)
	for i, core := range cores {
		if len(r.used) > 0 {
			cores[i] = slices.DeleteFunc(slices.Clone(core), func(cpu uint32) bool { return r.used[cpuName(cpu)] > 0 })
		}
	}
	return cores
}

func (n *nodeRoom) memory(pageSize quantity.Bytes) quantity.Bytes {
	for i := range n.banks {
		if n.banks[i].pageSize == pageSize {
			return n.banks[i].bytes
		}
	}
	return 0
}

func (n *nodeRoom) hasCPUs(d *Demand) bool {
	return d.Dedicated && n.cpus >= d.VCPUs || !d.Dedicated && n.shared >= d.VCPUs
}

func (n *nodeRoom) takes(d *Demand) bool { return n.hasCPUs(d) && n.memory(d.PageSize) >= d.Memory }

func (r *Room) hasNodes(d *Demand) bool {
	found := 0
	for i := range r.nodes {
		if r.nodes[i].takes(d) {
			found++
		}
	}
	return found >= d.Nodes
}

// freeOf returns how many devices that match an entry of Demand.Devices the guest could get.
func (r *Room) freeOf(d *Demand, wanted string) (free int) {
	if object.IsPCIAddress(wanted) {
		return max(1-int(r.used[deviceName(wanted)]), 0)
	}
	for _, device := range r.devices {
		if device.GetId() == wanted && !slices.Contains(d.Devices, device.GetAddress()) {
			free++
		}
	}
	return free
}

func (d *Demand) count(wanted string) (n int) {
	for _, device := range d.Devices {
		if device == wanted {
			n++
		}
	}
	if object.IsPCIAddress(wanted) {
		return 1 // libvirt names the fault of one that is listed twice
	}
	return n
}

// Fits reports whether the host can meet a demand.
func (r *Room) Fits(d *Demand) bool {
	return r.hasNodes(d) && !slices.ContainsFunc(d.Devices, func(wanted string) bool { return r.freeOf(d, wanted) < d.count(wanted) })
}

// NodesLack says what each node lacks, in a clause about the host. It returns "" if the host has the nodes for a demand.
func (r *Room) NodesLack(d *Demand) string {
	if r.hasNodes(d) {
		return ""
	} else if len(r.nodes) < d.Nodes {
		return fmt.Sprintf("it has %s and the VM needs %d", spelling.Count(len(r.nodes), "NUMA node"), d.Nodes)
	}
	var clauses []string
	for i := range r.nodes {
		if n := &r.nodes[i]; !n.takes(d) {
			clauses = append(clauses, n.lacks(d))
		}
	}
	if d.Nodes > 1 {
		return fmt.Sprintf("the VM needs %d NUMA nodes, and its %s", d.Nodes, strings.Join(clauses, ", and its "))
	}
	return "its " + strings.Join(clauses, ", and its ")
}

// lacks describes a node that cannot take one of a guest's.
func (n *nodeRoom) lacks(d *Demand) string {
	var has []string
	switch {
	case n.hasCPUs(d):
	case !d.Dedicated:
		has = append(has, fmt.Sprintf("%s (%d needed)", spelling.Count(n.shared, "shared CPU"), d.VCPUs))
	case len(n.whole.cores) == 0:
		has = append(has, fmt.Sprintf("no dedicated CPUs in the agent's configuration (%d needed)", d.VCPUs))
	default:
		has = append(has, fmt.Sprintf("%s free (%d needed)", spelling.Count(n.cpus, "dedicated CPU"), d.VCPUs))
	}
	switch free := n.memory(d.PageSize); {
	case free >= d.Memory:
	case d.PageSize == 0:
		has = append(has, fmt.Sprintf("%s of memory free (%s needed)", free, d.Memory))
	default:
		pages := spelling.Count(int(free/d.PageSize), "huge page")
		has = append(has, fmt.Sprintf("%s of %s free (%d needed)", pages, d.PageSize, d.Memory/d.PageSize))
	}
	return fmt.Sprintf("node %d has %s", n.whole.id, strings.Join(has, " and "))
}

// DevicesLack returns a clause about the host for each kind of device that it has too few of.
func (r *Room) DevicesLack(d *Demand) (clauses []string) {
	for _, wanted := range slices.Compact(slices.Sorted(slices.Values(d.Devices))) {
		switch free := r.freeOf(d, wanted); {
		case free >= d.count(wanted):
		case object.IsPCIAddress(wanted):
			clauses = append(clauses, "another VM has its PCI device "+wanted)
		default:
			clauses = append(clauses, fmt.Sprintf("it offers %s %s and the VM needs %d",
				spelling.Count(free, "free PCI device"), wanted, d.count(wanted)))
		}
	}
	return clauses
}
