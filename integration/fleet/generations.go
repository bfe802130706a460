package fleet

import (
	"fmt"
	"sync"

	"github.com/google/uuid"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Every host has this size, and lies in one of this many zones.
const (
	CPUs   = 64
	Memory = 256 * quantity.GiB
	Zones  = 10
)

// cpuModels has the CPU models that the hosts get in turn. Its length has no factor in common with Zones, so every zone has every CPU.
var cpuModels = []string{
	"Broadwell-noTSX-IBRS", "Skylake-Server-noTSX-IBRS", "Icelake-Server-noTSX", "Cascadelake-Server-noTSX", "EPYC-Rome",
	"Haswell-noTSX-IBRS", "EPYC-Milan",
}

// Name returns the name of a host, by its number from 0.
func Name(i int) string { return fmt.Sprintf("h%d", i+1) }

// Zone returns the zone of a host.
func Zone(i int) string { return fmt.Sprintf("z%d", i%Zones) }

// hostCatalog is the built-in models as one libvirt would expand them for its agent. The built-in table also says how
// older libvirts differ, which a host's own catalog never does. The sub-features of vmx are left out, as no host here nests.
func hostCatalog() *cpu.Catalog {
	builtin := cpu.Builtin()
	var models []cpu.Model
	for _, name := range builtin.ModelNames() {
		model := builtin.Model(name)
		models = append(models, cpu.Model{
			Name: name, Vendor: model.Vendor, OnRequest: model.OnRequest, Features: model.Features.Minus(model.Added),
		})
	}
	return cpu.NewCatalog(models, builtin.Features())
}

// generations has the CPUs of cpuModels, with the features that libvirt's definitions give them.
var generations = sync.OnceValue(func() (hosts []cpu.Host) {
	catalog := hostCatalog()
	for _, name := range cpuModels {
		model := catalog.Model(name)
		h := cpu.Host{Catalog: catalog, CPU: cpu.CPU{
			Architecture: cpu.X86, Vendor: model.Vendor, Model: name, AddressBits: 46,
			Features: model.Features.Plus(cpu.NewSet("hypervisor", "ssbd")),
		}}
		for _, other := range catalog.ModelNames() {
			if h.Features.Contains(catalog.Model(other).Features) {
				h.Usable = append(h.Usable, other)
			}
		}
		hosts = append(hosts, h)
	}
	return hosts
})

// machineTypes lists as many as a real QEMU has, because the list is much of the size of a stored host.
func machineTypes(family string) (types []string) {
	for major := 7; major >= 2; major-- {
		for minor := 2; minor >= 0; minor-- {
			types = append(types, fmt.Sprintf("pc-%s-%d.%d", family, major, minor))
		}
	}
	return types
}

// Facts describes a simulated host. Hosts of the same generation, which is any number from 0, have the same CPU.
func Facts(name string, generation int) *hypervisor.Facts {
	return &hypervisor.Facts{
		CPU: generations()[generation%len(cpuModels)], CPUs: CPUs, Memory: int64(Memory),
		MachineTypes: machineTypes("q35"), OtherMachineTypes: machineTypes("i440fx"),
		UUID: uuid.NewSHA1(uuid.NameSpaceDNS, []byte(name)).String(), LibvirtVersion: "12.0.0-simulated", QEMUVersion: "7.2.0-simulated",
		Platform: platform,
	}
}

// platform is the same for every host, and has no hazard.
var platform = &droverv1.HostPlatform{
	KernelVersion: "6.12.0-simulated", SecurityDriver: droverv1.SecurityDriver_SECURITY_DRIVER_NONE, UdpSegmentation: new(true),
	UdpTunnels: new(false),
	RingReset:  new(true), Userfaultfd: new(true), Tpm: new(false), Roms: map[string]uint32{hazard.BIOS: 256 << 10},
}
