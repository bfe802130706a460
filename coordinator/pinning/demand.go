package pinning

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Demand is the particular parts of a host that a guest needs.
type Demand struct {
	// Nodes is 0 for a guest that needs only devices. VCPUs and Memory are those of one node.
	Nodes, VCPUs int
	Memory       quantity.Bytes
	// PageSize is 0 for ordinary memory.
	PageSize quantity.Bytes
	// Threads is how many vCPUs make a core of the guest's.
	Threads   int
	Dedicated bool
	// Devices has an address or VENDOR:DEVICE for each, in lower case.
	Devices []string
}

// DemandOf returns the demand of a valid spec that has its size, or nil if any part of a host will do.
func DemandOf(spec *droverv1.VirtualMachineSpec) *Demand {
	nodes := int(object.NUMANodes(spec))
	if nodes == 0 && len(spec.GetPciDevices()) == 0 {
		return nil
	}
	d := &Demand{
		Nodes: nodes, VCPUs: int(spec.GetVcpus()) / max(nodes, 1), Memory: object.Memory(spec) / quantity.Bytes(max(nodes, 1)),
		PageSize: object.BytesOf(spec.GetHugePages()), Threads: int(object.CPUTopology(spec).GetThreads()),
		Dedicated: spec.GetCpu().GetDedicated(),
	}
	for _, device := range spec.GetPciDevices() {
		d.Devices = append(d.Devices, strings.ToLower(device))
	}
	return d
}

// NeedsLayout reports whether the demand can be met only by a host that has stated its topology.
func (d *Demand) NeedsLayout() bool {
	return d != nil && (d.Nodes > 0 || slices.ContainsFunc(d.Devices, func(device string) bool { return !object.IsPCIAddress(device) }))
}

// LargestFirst orders demands so that a host which meets them one by one is likely to meet them all.
func LargestFirst(a, b *Demand) int {
	return cmp.Or(cmp.Compare(b.dedicatedCPUs(), a.dedicatedCPUs()), cmp.Compare(b.Memory, a.Memory), cmp.Compare(b.Nodes, a.Nodes))
}

func (d *Demand) dedicatedCPUs() int {
	if d.Dedicated {
		return d.VCPUs
	}
	return 0
}

// Pages returns the memory that the guest has in huge pages.
func (d *Demand) Pages() quantity.Bytes {
	if d == nil || d.PageSize == 0 {
		return 0
	}
	return d.Memory * quantity.Bytes(d.Nodes)
}

// Totals returns the demand summed over the guest's nodes, by names that only Room.Total knows. A guest that fits a host takes that much
// of the host's totals, so a planner can rule out packings by them.
func (d *Demand) Totals() Amounts {
	if d == nil {
		return nil
	}
	totals := Amounts{}
	if d.Dedicated {
		totals[totalCPUs] = int64(d.Nodes * d.VCPUs)
		totals[inUnits(totalCPUs, int64(d.VCPUs))] = int64(d.Nodes)
	}
	if d.Nodes > 0 {
		totals[totalMemory(d.PageSize)] = int64(d.Nodes) * int64(d.Memory)
		totals[inUnits(totalMemory(d.PageSize), int64(d.Memory))] = int64(d.Nodes)
	}
	for _, device := range d.Devices {
		if !object.IsPCIAddress(device) {
			totals[totalDevices(device)]++
		}
	}
	return totals
}

const totalCPUs = cpuPrefix + "all"

func totalMemory(pageSize quantity.Bytes) string { return pagesPrefix + "all/" + pageSize.String() }

func totalDevices(id string) string { return devicePrefix + "all/" + id }

// inUnits names how many guests' nodes of one size fit a total, given that none can span two of the host's.
func inUnits(total string, unit int64) string { return total + "*" + strconv.FormatInt(unit, 10) }

// Total returns what the host has left of one of the amounts of Demand.Totals.
func (r *Room) Total(name string) (left int64) {
	name, text, _ := strings.Cut(name, "*")
	unit, _ := strconv.ParseInt(text, 10, 64)
	unit = max(unit, 1)
	for _, n := range r.nodes {
		if name == totalCPUs {
			left += int64(n.cpus) / unit
		}
		for _, b := range n.banks {
			if name == totalMemory(b.pageSize) {
				left += int64(b.bytes) / unit
			}
		}
	}
	for _, device := range r.devices {
		if name == totalDevices(device.GetId()) {
			left++
		}
	}
	return left
}

// Named returns the amounts of the devices that a spec names by their addresses. A guest that booted before pinnings were recorded has
// those all the same.
func Named(spec *droverv1.VirtualMachineSpec) Amounts {
	if len(spec.GetPciDevices()) == 0 {
		return nil
	}
	return AmountsOf(&droverv1.Pinning{PciDevices: slices.DeleteFunc(slices.Clone(spec.GetPciDevices()), func(device string) bool {
		return !object.IsPCIAddress(device)
	})})
}
