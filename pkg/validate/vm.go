package validate

import (
	"net"
	"slices"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	leastMemory = 16 * quantity.MiB
	leastDisk   = quantity.MiB
	// leastCPULimit is the kernel's least quota in its default period.
	leastCPULimit = quantity.CPU / 100
)

func (vs *Violations) vmSpec(spec *droverv1.VirtualMachineSpec) {
	if spec == nil {
		return
	}
	vs.size(spec)
	vs.placement(spec)
	vs.features(spec.GetCpu().GetFeatures())
	vs.volume("spec.boot.kernel", spec.GetBoot().GetKernel())
	vs.volume("spec.boot.initrd", spec.GetBoot().GetInitrd())

	vs.devices(spec)
	*vs = append(*vs, Arrangement(spec)...)

	var volumes, macs []string
	for _, file := range object.Written(spec)[len(spec.GetDisks()):] {
		volumes = append(volumes, object.VolumeName(file))
	}
	for i, disk := range spec.GetDisks() {
		at, volume := item("spec.disks", i), disk.GetPool()+"/"+disk.GetVolume()
		vs.volume(at, disk)
		vs.bytes(at+".size", disk.GetSize(), leastDisk)
		vs.rate(at+".limits.bytes", disk.GetLimits().GetBytes())
		vs.rate(at+".limits.readBytes", disk.GetLimits().GetReadBytes())
		vs.rate(at+".limits.writeBytes", disk.GetLimits().GetWriteBytes())
		if slices.Contains(volumes, volume) {
			vs.add(at, "%s is already a disk of this VM", volume)
		}
		volumes = append(volumes, volume)
	}
	for i, nic := range spec.GetInterfaces() {
		at := item("spec.interfaces", i)
		vs.name(at+".network", nic.GetNetwork())
		vs.rate(at+".limits.inbound", nic.GetLimits().GetInbound())
		vs.rate(at+".limits.outbound", nic.GetLimits().GetOutbound())
		if nic.GetMac() == "" {
			continue
		}
		mac, err := net.ParseMAC(nic.GetMac())
		switch {
		case err != nil || len(mac) != 6 || mac[0]&1 != 0 || slices.Max(mac) == 0:
			vs.add(at+".mac", "%q is not a unicast MAC address such as 52:54:00:12:34:56", nic.GetMac())
		case slices.Contains(macs, mac.String()):
			vs.add(at+".mac", "%s is already an address of this VM", mac)
		}
		macs = append(macs, mac.String())
	}
}

func (vs *Violations) size(spec *droverv1.VirtualMachineSpec) {
	check := func(field string, given bool) {
		if given && spec.GetFlavor() != "" {
			vs.add(field, "comes from the flavor; give a flavor, or vcpus and memory")
		} else if !given && spec.GetFlavor() == "" {
			vs.add(field, "is missing or zero; give vcpus and memory, or a flavor")
		}
	}
	check("spec.vcpus", spec.GetVcpus() != 0)
	check("spec.memory", spec.GetMemory() != "")
	vs.bytes("spec.memory", spec.GetMemory(), leastMemory)
	*vs = slices.Concat(*vs, Resources("spec.resources.requests", spec.GetResources().GetRequests()), Limits(spec))
}

// Limits checks a VM's limits against its requests and, if the spec has it, its memory.
func Limits(spec *droverv1.VirtualMachineSpec) Violations {
	const field = "spec.resources.limits"
	given := spec.GetResources().GetLimits()
	vs := Resources(field, given)
	if len(vs) > 0 {
		return vs
	}
	limits := quantity.Read(given, quantity.Resources{})
	requests := quantity.Read(spec.GetResources().GetRequests(), quantity.Resources{})
	if least := max(requests.CPU, leastCPULimit); given.GetCpu() != "" && limits.CPU < least {
		vs.add(field+".cpu", "must be at least the request, and at least %s", leastCPULimit)
	}
	if memory, _ := quantity.ParseBytes(spec.GetMemory()); given.GetMemory() != "" && limits.Memory < max(memory, requests.Memory) {
		vs.add(field+".memory", "must be at least the request and the guest's memory, or the host would kill the guest for using it")
	}
	return vs
}

type volumeName interface {
	GetPool() string
	GetVolume() string
}

func (vs *Violations) volume(field string, v volumeName) {
	vs.name(field+".pool", v.GetPool())
	vs.name(field+".volume", v.GetVolume())
}

func (vs *Violations) name(field, name string) {
	if name != "" && !object.IsPlainName(name) {
		vs.add(field, "%q must be a name and not a path: up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit", name)
	}
}
