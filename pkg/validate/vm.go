package validate

import (
	"fmt"
	"net"
	"regexp"
	"slices"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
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

	var volumes, macs []string
	if variables := object.Variables(spec); variables != nil {
		volumes = append(volumes, variables.GetPool()+"/"+variables.GetVolume())
	}
	for i, disk := range spec.GetDisks() {
		at, volume := fmt.Sprintf("spec.disks[%d]", i), disk.GetPool()+"/"+disk.GetVolume()
		vs.volume(at, disk)
		vs.bytes(at+".size", disk.GetSize(), leastDisk)
		if slices.Contains(volumes, volume) {
			vs.add(at, "%s is already a disk of this VM", volume)
		}
		volumes = append(volumes, volume)
	}
	for i, nic := range spec.GetInterfaces() {
		at := fmt.Sprintf("spec.interfaces[%d]", i)
		vs.name(at+".network", nic.GetNetwork())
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

var pciAddress = regexp.MustCompile(`^[[:xdigit:]]{4}:[[:xdigit:]]{2}:[01][[:xdigit:]]\.[0-7]$`)

func (vs *Violations) devices(spec *droverv1.VirtualMachineSpec) {
	vs.volume("spec.boot.variables", spec.GetBoot().GetVariables())
	if spec.GetBoot().GetFirmware() == droverv1.Firmware_FIRMWARE_UEFI && object.Variables(spec) == nil {
		vs.add("spec.boot.variables", "UEFI needs a volume for them, and the VM has no disk to keep it beside")
	}
	for i, cdrom := range spec.GetCdroms() {
		vs.volume(fmt.Sprintf("spec.cdroms[%d]", i), cdrom)
	}
	for i, address := range spec.GetPciDevices() {
		if !pciAddress.MatchString(address) {
			vs.add(fmt.Sprintf("spec.pciDevices[%d]", i), "%q is not a PCI address such as 0000:3b:00.1", address)
		}
	}
	if len(spec.GetPciDevices()) > 0 && spec.GetNodeSelector()["kubernetes.io/hostname"] == "" {
		vs.add("spec.pciDevices", "an address means something on one host only; name that in nodeSelector, by kubernetes.io/hostname")
	}
}

// MigrationSettings checks what the message's own rules cannot.
func MigrationSettings(field string, settings *droverv1.MigrationSettings) (vs Violations) {
	if text := settings.GetBandwidth(); text != "" {
		// A megabyte will do for a mebibyte, as the limit is rounded up.
		if bandwidth, err := quantity.ParseBytes(text); err != nil {
			vs.add(field+".bandwidth", "%v", err)
		} else if bandwidth != 0 && bandwidth < 1e6 || bandwidth > quantity.TiB {
			vs.add(field+".bandwidth", "%s is not between 1Mi and 1Ti, in bytes a second, or 0 for no limit", text)
		}
	}
	return vs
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
	limits, requests := quantity.Read(given, quantity.Resources{}), quantity.Read(spec.GetResources().GetRequests(), quantity.Resources{})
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

func (vs *Violations) features(features []string) {
	wanted := map[string]bool{}
	for i, text := range features {
		at := fmt.Sprintf("spec.cpu.features[%d]", i)
		name, add, err := cpu.ParseFeature(text)
		if err != nil {
			vs.add(at, "%v", err)
		} else if before, again := wanted[name]; again && before != add {
			vs.add(at, "%s is both added and taken away", name)
		}
		wanted[name] = add
	}
}

// CPUNames checks that the model and features of a valid spec are in one of the catalogs or, for
// features, in extra.
func CPUNames(spec *droverv1.CPUSpec, catalogs []*cpu.Catalog, extra cpu.Set) Violations {
	var vs Violations
	if model := spec.GetModel(); model != "" && !slices.ContainsFunc(catalogs, func(c *cpu.Catalog) bool { return c.Model(model) != nil }) {
		var known []string
		for _, catalog := range catalogs {
			known = append(known, catalog.ModelNames()...)
		}
		slices.Sort(known)
		vs.add("spec.cpu.model", "unknown CPU model %q%s", model, spelling.Suggest(model, slices.Compact(known)))
	}
	for _, catalog := range catalogs {
		extra = extra.Plus(catalog.Features())
	}
	for i, text := range spec.GetFeatures() {
		if name, _, err := cpu.ParseFeature(text); err == nil && !extra.Has(name) {
			vs.add(fmt.Sprintf("spec.cpu.features[%d]", i), "unknown CPU feature %q%s", name, spelling.Suggest(name, extra.Names()))
		}
	}
	return vs
}
