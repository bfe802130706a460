package domain

import (
	"k8s.io/utils/cpuset"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// arrange gives a new domain its topology, its NUMA nodes and huge pages, and its room to grow.
func arrange(d *libvirtxml.Domain, spec *droverv1.VirtualMachineSpec) {
	if most := object.MaxVCPUs(spec); most > spec.GetVcpus() {
		d.VCPU = &libvirtxml.DomainVCPU{Value: uint(most), Current: uint(spec.GetVcpus())}
	}
	if t := object.CPUTopology(spec); spec.GetCpu().GetTopology() != nil {
		d.CPU.Topology = &libvirtxml.DomainCPUTopology{Sockets: int(t.GetSockets()), Cores: int(t.GetCores()), Threads: int(t.GetThreads())}
	}
	if size := object.BytesOf(spec.GetHugePages()); size > 0 {
		pages := []libvirtxml.DomainMemoryHugepage{{Size: uint(size / quantity.KiB), Unit: "KiB"}}
		d.MemoryBacking = &libvirtxml.DomainMemoryBacking{MemoryHugePages: &libvirtxml.DomainMemoryHugepages{Hugepages: pages}}
	}
	grows := object.MaxMemory(spec) > object.Memory(spec)
	if grows {
		d.MaximumMemory = &libvirtxml.DomainMaxMemory{Value: uint(object.MaxMemory(spec).WholeMiB()), Unit: "MiB", Slots: object.MemorySlots}
	}
	// A module of memory is always plugged into a node.
	if cells := max(object.NUMANodes(spec), 1); cells > 1 || grows {
		d.CPU.Numa = new(libvirtxml.DomainNuma)
		for cell := range cells {
			d.CPU.Numa.Cell = append(d.CPU.Numa.Cell, libvirtxml.DomainCell{
				ID: new(uint(cell)), CPUs: cpuset.New(vcpusIn(spec, cell)...).String(),
				Memory: uint(object.Memory(spec).WholeMiB()) / uint(cells), Unit: "MiB",
			})
		}
	}
}

// vcpusIn returns all the vCPUs that one of a guest's NUMA nodes can come to have, in order. The sockets go to the nodes in turn,
// because libvirt plugs vCPUs in by their numbers, and the nodes have to grow alike.
func vcpusIn(spec *droverv1.VirtualMachineSpec, cell uint32) (vcpus []int) {
	t, cells := object.CPUTopology(spec), max(object.NUMANodes(spec), 1)
	for vcpu := range object.MaxVCPUs(spec) {
		if socket := vcpu / (t.GetCores() * t.GetThreads()); socket%cells == cell {
			vcpus = append(vcpus, int(vcpu))
		}
	}
	return vcpus
}
