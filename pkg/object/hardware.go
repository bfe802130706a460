package object

import (
	"cmp"
	"strings"

	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The functions here take a valid spec that has its size.

// MemorySlots is how many modules of memory a guest with a maxMemory can be given between two boots.
const MemorySlots = 16

// MaxAddresses is the most IP addresses that are kept of a guest.
const MaxAddresses = 16

// MaxVCPUs returns the most vCPUs that a guest can come to have without a restart.
func MaxVCPUs(spec *droverv1.VirtualMachineSpec) uint32 {
	return max(spec.GetVcpus(), spec.GetMaxVcpus())
}

// Memory returns a guest's memory, in whole MiB.
func Memory(spec *droverv1.VirtualMachineSpec) quantity.Bytes { return wholeMiB(spec.GetMemory()) }

// MaxMemory returns the most memory that a guest can come to have without a restart.
func MaxMemory(spec *droverv1.VirtualMachineSpec) quantity.Bytes {
	return max(Memory(spec), wholeMiB(spec.GetMaxMemory()))
}

func wholeMiB(text string) quantity.Bytes {
	return quantity.Bytes(BytesOf(text).WholeMiB()) * quantity.MiB
}

// BytesOf reads a size that has been validated. One that is left out is 0.
func BytesOf(text string) (size quantity.Bytes) {
	if text != "" {
		size, _ = quantity.ParseBytes(text)
	}
	return size
}

// NUMANodes returns how many nodes of its host a guest is bound to, or 0 if it may use all of them.
func NUMANodes(spec *droverv1.VirtualMachineSpec) uint32 {
	if spec.GetNuma() == nil && (spec.GetCpu().GetDedicated() || spec.GetHugePages() != "") {
		return 1
	}
	return spec.GetNuma().GetNodes()
}

// CPUTopology returns the whole topology of a guest, with the sockets for all the vCPUs that it can come to have.
func CPUTopology(spec *droverv1.VirtualMachineSpec) *droverv1.CPUTopology {
	given, vcpus := spec.GetCpu().GetTopology(), MaxVCPUs(spec)
	cores, threads := given.GetCores(), cmp.Or(given.GetThreads(), 1)
	if cores == 0 && given.GetSockets() > 0 {
		cores = vcpus / (given.GetSockets() * threads)
	}
	cores = max(cores, 1)
	return &droverv1.CPUTopology{Sockets: vcpus / (cores * threads), Cores: cores, Threads: threads}
}

// IsPCIAddress reports whether an entry of pciDevices is an address, and not VENDOR:DEVICE.
func IsPCIAddress(device string) bool { return strings.Contains(device, ".") }
