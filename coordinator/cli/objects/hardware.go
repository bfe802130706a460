package objects

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// changes shows what a guest has yet to get of its spec, beside its drives.
func (s *sheet) changes(vm *droverv1.VirtualMachine) {
	plug := vm.GetStatus().GetHotPlug()
	var pending []string
	for _, change := range plug.GetPending() {
		pending = append(pending, hardware.Describe(change))
	}
	if plug.GetMessage() != "" {
		pending = append(pending, plug.GetMessage())
	}
	s.Line("Hot-plug", pending...)
	s.Line("Restart due for", strings.Join(vm.GetStatus().GetRestartDue(), ", "))
}

func (s *sheet) hardware(spec *droverv1.VirtualMachineSpec, pinned *droverv1.Pinning) {
	shown := &droverv1.VirtualMachineSpec{
		MaxVcpus: spec.GetMaxVcpus(), MaxMemory: spec.GetMaxMemory(), HugePages: spec.GetHugePages(), Numa: spec.GetNuma(),
		Display: spec.GetDisplay(), Tpm: spec.GetTpm(), Clock: spec.GetClock(), PciDevices: spec.GetPciDevices(),
		Cpu:  env.UnlessEmpty(&droverv1.CPUSpec{Topology: spec.GetCpu().GetTopology(), Dedicated: spec.GetCpu().GetDedicated()}),
		Boot: env.UnlessEmpty(&droverv1.Boot{SecureBoot: spec.GetBoot().GetSecureBoot(), Order: spec.GetBoot().GetOrder()}),
	}
	s.YAML("Hardware", shown)
	s.Line("Hyper-V", strings.Join(spec.GetHyperv(), ", "))
	var parts []string
	for _, node := range pinned.GetNodes() {
		part := fmt.Sprintf("node %d: %s", node.GetNode(), quantity.Bytes(node.GetMemory()))
		if cpus := node.GetCpus(); len(cpus) > 0 {
			part += ", and the CPUs " + strings.Trim(fmt.Sprint(cpus), "[]")
		}
		parts = append(parts, part)
	}
	for _, address := range pinned.GetPciDevices() {
		parts = append(parts, "PCI device "+address)
	}
	s.Line("Pinned to", parts...)
}

func (s *sheet) topology(topology *droverv1.HostTopology) {
	var nodes, devices []string
	for _, node := range topology.GetNodes() {
		parts := []string{node.GetMemory(), "shared CPUs " + cmp.Or(node.GetSharedCpus(), "none")}
		if node.GetDedicatedCpus() != "" {
			parts = append(parts, "dedicated CPUs "+node.GetDedicatedCpus())
		}
		for _, size := range slices.Sorted(maps.Keys(node.GetHugePages())) {
			parts = append(parts, spelling.Count(int(node.GetHugePages()[size]), "huge page")+" of "+size)
		}
		nodes = append(nodes, fmt.Sprintf("%d: %s", node.GetId(), strings.Join(parts, "; ")))
	}
	for _, device := range topology.GetPciDevices() {
		devices = append(devices, fmt.Sprintf("%s at %s, on node %d", device.GetId(), device.GetAddress(), device.GetNode()))
	}
	s.Line("NUMA nodes", nodes...)
	s.Line("PCI devices", devices...)
}
