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

// limitCPU leaves the rest of an adopted domain's tuning as it is.
func limitCPU(d *libvirtxml.Domain, spec *droverv1.VirtualMachineSpec) {
	if limit := limits(spec).CPU; limit != 0 {
		d.CPUTune = cmp.Or(d.CPUTune, new(libvirtxml.DomainCPUTune))
		d.CPUTune.GlobalPeriod = &libvirtxml.DomainCPUTunePeriod{Value: cpuPeriod}
		d.CPUTune.GlobalQuota = &libvirtxml.DomainCPUTuneQuota{Value: int64(limit * cpuPeriod / quantity.CPU)}
	}
}

// MemoryLimit returns the most that a VM's QEMU may take, or 0. It is set on the paused domain and
// kept out of the XML, where libvirt would also take it for leave to lock that much into RAM.
func MemoryLimit(spec *droverv1.VirtualMachineSpec) quantity.Bytes {
	if limits(spec).Memory == 0 {
		return 0
	}
	memory, _ := quantity.ParseBytes(spec.GetMemory())
	limit := limits(spec).Memory + quantity.Overhead(spec.GetVcpus(), memory)
	return quantity.Bytes(limit.WholeMiB()) * quantity.MiB
}
