package domain

import (
	"errors"
	"fmt"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// memoryModule is a DIMM, an NVDIMM or the like. It can migrate unless a file of the host's backs it.
var memoryModule = device{
	name:      "memory module",
	hotPlug:   true,
	migration: depends,
	boundTo: func(d *libvirtxml.Domain, _ HostNames) []string {
		inFile := func(m libvirtxml.DomainMemorydev) bool { return m.Source != nil && m.Source.Path != "" }
		return obstacleIf(slices.ContainsFunc(d.Devices.Memorydevs, inFile), "memory in a file of the host's")
	},
}

// MissingModules returns the DIMMs that would bring each NUMA node of a running domain to its share of a spec's memory.
// libvirt gives them the pages and the host's node that their node has.
func MissingModules(live string, spec *droverv1.VirtualMachineSpec) (devices []string, err error) {
	d, err := parse(live)
	if err != nil {
		return nil, err
	}
	if d.MaximumMemory == nil || d.CPU == nil || d.CPU.Numa == nil {
		return nil, errors.New("the guest has no slots for memory")
	}
	share := uint(object.Memory(spec)/quantity.KiB) / uint(len(d.CPU.Numa.Cell))
	for node, cell := range d.CPU.Numa.Cell {
		has := cell.Memory
		for _, module := range d.Devices.Memorydevs {
			if target := module.Target; target != nil && target.Node != nil && target.Size != nil && target.Node.Value == uint(node) {
				has += target.Size.Value
			}
		}
		if has >= share {
			continue
		}
		device, err := (&libvirtxml.DomainMemorydev{
			Model: "dimm", Alias: &libvirtxml.DomainAlias{Name: fmt.Sprintf("ua-drover-node%d-%d", node, has)},
			Target: &libvirtxml.DomainMemorydevTarget{
				Size: &libvirtxml.DomainMemorydevTargetSize{Value: share - has, Unit: "KiB"},
				Node: &libvirtxml.DomainMemorydevTargetNode{Value: uint(node)},
			},
		}).Marshal()
		if err != nil {
			return nil, err
		}
		devices = append(devices, device)
	}
	if slots := int(d.MaximumMemory.Slots); len(d.Devices.Memorydevs)+len(devices) > slots {
		return nil, fmt.Errorf("the guest has used up its %d slots for memory", slots)
	}
	return devices, nil
}
