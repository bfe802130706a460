package domain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/utils/cpuset"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// HostCPUs says on which CPUs a host runs the guests that share theirs.
type HostCPUs struct {
	// Split is set if those are not simply all of its CPUs. Shared has them by NUMA node.
	Split  bool
	Shared map[uint32]cpuset.CPUSet
}

// pinsOf returns the CPUs of each vCPU that a VM can come to have, and those of QEMU's other threads. It returns none for a VM that runs
// anywhere. A vCPU that has no dedicated CPU yet shares the VM's others, so that it never runs on another guest's.
func pinsOf(vm *nodev1.Assignment, vcpuCount int, host HostCPUs) (vcpus []cpuset.CPUSet, emulator cpuset.CPUSet) {
	nodes := vm.GetPinning().GetNodes()
	if len(nodes) == 0 {
		if !host.Split || hasOwnPins(vm) {
			return nil, emulator
		}
		emulator = emulator.Union(slices.Collect(maps.Values(host.Shared))...)
		return slices.Repeat([]cpuset.CPUSet{emulator}, vcpuCount), emulator
	}
	vcpus = make([]cpuset.CPUSet, object.MaxVCPUs(vm.GetSpec()))
	for cell, node := range nodes {
		var own []int
		for _, cpu := range node.GetCpus() {
			own = append(own, int(cpu))
		}
		all := cpuset.New(own...)
		if all.IsEmpty() {
			all = host.Shared[node.GetNode()]
		}
		for i, vcpu := range vcpusIn(vm.GetSpec(), uint32(cell)) {
			vcpus[vcpu] = all
			if i < len(own) {
				vcpus[vcpu] = cpuset.New(own[i])
			}
		}
		emulator = emulator.Union(all)
	}
	return vcpus[:min(vcpuCount, len(vcpus))], emulator
}

// hasOwnPins reports whether a VM was adopted with a pinning, which it keeps wherever it goes.
func hasOwnPins(vm *nodev1.Assignment) bool {
	if vm.GetAdoption() == nil {
		return false
	}
	d, err := parse(vm.GetAdoption().GetDefinition())
	if err != nil {
		return true
	}
	cpus, nodes := pinning(d)
	return cpus+nodes > 0 || d.VCPU.Placement == "auto"
}

// unpin takes from a domain what Drover has chosen for it on a host, and reports whether there was any. split is that host's.
// Where Drover chooses nothing, it leaves what an operator has pinned through libvirt.
func unpin(d *libvirtxml.Domain, vm *nodev1.Assignment, split bool) (changed bool) {
	bound := object.NUMANodes(vm.GetSpec()) > 0
	if hasOwnPins(vm) || !bound && !split && d.VCPU.CPUSet == "" {
		return false
	}
	d.VCPU.CPUSet = ""
	if d.CPUTune != nil && (bound || split) {
		d.CPUTune.VCPUPin, d.CPUTune.EmulatorPin = nil, nil
	}
	if bound {
		d.NUMATune = nil
	}
	return true
}

// Unpinned returns a running domain's XML without the CPUs and nodes that Drover has chosen for it on this host. Those mean
// nothing on another.
func Unpinned(definition string, vm *nodev1.Assignment, split bool) (string, error) {
	d, err := parse(definition)
	if err != nil || !unpin(d, vm, split) {
		return definition, err
	}
	return d.Marshal()
}

// pin gives a domain the CPUs and nodes that the VM has on a host, in place of any from another.
func pin(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) {
	unpin(d, vm, site.CPUs.Split)
	allocatePagesPlainly(d, vm, site)
	vcpus, emulator := pinsOf(vm, int(d.VCPU.Value), site.CPUs)
	nodes := vm.GetPinning().GetNodes()
	if len(nodes) == 0 {
		d.VCPU.CPUSet = cmp.Or(emulator.String(), d.VCPU.CPUSet)
		return
	}
	d.CPUTune = cmp.Or(d.CPUTune, new(libvirtxml.DomainCPUTune))
	d.CPUTune.EmulatorPin = &libvirtxml.DomainCPUTuneEmulatorPin{CPUSet: emulator.String()}
	for vcpu, cpus := range vcpus {
		d.CPUTune.VCPUPin = append(d.CPUTune.VCPUPin, libvirtxml.DomainCPUTuneVCPUPin{VCPU: uint(vcpu), CPUSet: cpus.String()})
	}
	var all []int
	d.NUMATune = new(libvirtxml.DomainNUMATune)
	for cell, node := range nodes {
		all = append(all, int(node.GetNode()))
		if d.CPU != nil && d.CPU.Numa != nil {
			d.NUMATune.MemNodes = append(d.NUMATune.MemNodes,
				libvirtxml.DomainNUMATuneMemNode{CellID: uint(cell), Mode: "strict", Nodeset: fmt.Sprint(node.GetNode())})
		}
	}
	d.NUMATune.Memory = &libvirtxml.DomainNUMATuneMemory{Mode: "strict", Nodeset: cpuset.New(all...).String()}
}

// allocatePagesPlainly keeps libvirt from having QEMU touch a node's huge pages from that node's CPUs, on a host where QEMU would then
// fail to start. The pages are bound to their node either way.
func allocatePagesPlainly(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) {
	if vm.GetSpec().GetHugePages() == "" || vm.GetAdoption() != nil {
		return
	}
	d.QEMUCapabilities = nil
	if site.HidesNodeCPUs {
		d.QEMUCapabilities = &libvirtxml.DomainQEMUCapabilities{Del: []libvirtxml.DomainQEMUCapabilitiesEntry{{Name: "thread-context"}}}
	}
}

// PinsToChange returns the CPUs for each vCPU of a running domain and for its other threads, or none if it has those already.
func PinsToChange(live string, vm *nodev1.Assignment, host HostCPUs) (vcpus []cpuset.CPUSet, emulator cpuset.CPUSet, err error) {
	d, err := parse(live)
	if err != nil {
		return nil, emulator, err
	}
	vcpus, emulator = pinsOf(vm, int(d.VCPU.Value), host)
	tune := cmp.Or(d.CPUTune, new(libvirtxml.DomainCPUTune))
	has := slices.Repeat([]string{d.VCPU.CPUSet}, int(d.VCPU.Value))
	for _, pinned := range tune.VCPUPin {
		has[pinned.VCPU] = pinned.CPUSet
	}
	if slices.EqualFunc(vcpus, has, func(wanted cpuset.CPUSet, has string) bool { return wanted.String() == has }) {
		return nil, emulator, nil
	}
	return vcpus, emulator, nil
}

// PageBank is the huge pages of one size in one of a host's nodes.
type PageBank struct {
	Node uint32
	Size quantity.Bytes
}

// ReservedPages returns the huge pages that a running domain has out of those that the leader has reserved for it.
func ReservedPages(live string) map[PageBank]int {
	described, _ := Recall(live) // a domain without a mark has none
	pinned, pages := described.GetStatus().GetPinning(), map[PageBank]int{}
	if d, err := parse(live); err == nil && pinned.GetPageSize() > 0 {
		size := quantity.Bytes(pinned.GetPageSize())
		for _, node := range pinned.GetNodes() {
			pages[PageBank{node.GetNode(), size}] = int(memoryOf(d)/size) / len(pinned.GetNodes())
		}
	}
	return pages
}
