package domain

import (
	"cmp"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// cpuPeriod is the kernel's default, in microseconds.
const cpuPeriod = 100_000

func limits(spec *droverv1.VirtualMachineSpec) quantity.Resources {
	return quantity.Read(spec.GetResources().GetLimits(), quantity.Resources{})
}

// limitCPU applies a VM's CPU limit. It leaves the rest of an adopted domain's tuning as it is.
func limitCPU(d *libvirtxml.Domain, spec *droverv1.VirtualMachineSpec) {
	if limit := limits(spec).CPU; limit != 0 {
		d.CPUTune = cmp.Or(d.CPUTune, new(libvirtxml.DomainCPUTune))
		d.CPUTune.GlobalPeriod = &libvirtxml.DomainCPUTunePeriod{Value: cpuPeriod}
		d.CPUTune.GlobalQuota = &libvirtxml.DomainCPUTuneQuota{Value: int64(limit * cpuPeriod / quantity.CPU)}
	}
}

// MemoryLimit returns the most memory that a VM's QEMU may use, or 0. The limit is applied to the paused domain and kept out of
// the XML, where libvirt would also read it as permission to lock that much into RAM.
func MemoryLimit(spec *droverv1.VirtualMachineSpec) quantity.Bytes {
	if limits(spec).Memory == 0 {
		return 0
	}
	memory, _ := quantity.ParseBytes(spec.GetMemory())
	limit := limits(spec).Memory + quantity.Overhead(spec.GetVcpus(), memory)
	return quantity.Bytes(limit.WholeMiB()) * quantity.MiB
}
