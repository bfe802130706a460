package domain

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// FrozenPlatform returns what a domain has got from the host that it has just booted on, and that cannot be read from the domain
// later. The files in the result are firmware that the host does not list. The caller fills in their sizes.
func FrozenPlatform(live string, spec *droverv1.VirtualMachineSpec, host *droverv1.HostStatus) (*droverv1.GuestPlatform, error) {
	d, err := parse(live)
	if err != nil {
		return nil, err
	}
	given := host.GetPlatform()
	frozen := &droverv1.GuestPlatform{
		LibvirtVersion: host.GetLibvirtVersion(), CpuCatalog: host.GetCpuCatalog(), Mtus: map[string]uint32{}, Roms: map[string]uint32{},
	}
	for _, element := range d.Devices.Interfaces {
		i := slices.IndexFunc(spec.GetInterfaces(), func(other *droverv1.Interface) bool { return other.GetMac() == macOf(&element) })
		if i < 0 {
			continue
		}
		network := spec.GetInterfaces()[i].GetNetwork()
		mtu := given.GetMtus()[network]
		if element.MTU != nil {
			mtu = min(uint32(element.MTU.Size), cmp.Or(mtu, uint32(element.MTU.Size)))
		}
		frozen.Mtus[network] = max(frozen.Mtus[network], mtu)
		if modelOf(&element) == "virtio" {
			offloads := hazard.OffloadsOn(host, d.OS.Type.Machine)
			if element.Driver != nil && element.Driver.Name == "qemu" { // this driver never uses vhost-net
				offloads.RingReset = hazard.NotOffered
			}
			offloads.AddTo(frozen)
		}
	}
	names, paths := romsOf(d)
	for _, name := range names {
		frozen.Roms[name] = given.GetRoms()[name]
	}
	isLoader := func(image *droverv1.FirmwareImage) bool { return image.GetPath() == loaderOf(d) }
	if i := slices.IndexFunc(given.GetFirmware(), isLoader); i >= 0 {
		frozen.Firmware = given.GetFirmware()[i]
	} else if loaderOf(d) != "" {
		paths = append(paths, loaderOf(d))
	}
	for _, path := range paths {
		frozen.Files = append(frozen.Files, &droverv1.File{Use: droverv1.FileUse_FILE_USE_FIRMWARE, Path: path})
	}
	return frozen, nil
}

// Needs returns what a domain needs of a host now: what was frozen at its boot, and what its XML shows. For the files that it
// adds, it fills in only the path and the use.
func Needs(frozen *droverv1.GuestPlatform, details hypervisor.Details) (*droverv1.GuestPlatform, error) {
	d, err := parse(details.XML)
	if err != nil {
		return nil, err
	}
	needs := &droverv1.GuestPlatform{
		LibvirtVersion: frozen.GetLibvirtVersion(), CpuCatalog: frozen.GetCpuCatalog(), Mtus: frozen.GetMtus(), Roms: frozen.GetRoms(),
		UdpSegmentation: frozen.GetUdpSegmentation(), UdpTunnels: frozen.GetUdpTunnels(), RingReset: frozen.GetRingReset(),
		OffloadsGuessed: frozen.GetOffloadsGuessed(), Firmware: frozen.GetFirmware(),

		DisabledCpuFeatures: disabledFeatures(d, details.MigratableXML),
		RequiredCpuFeatures: requiredOfPassthrough(d),
		SecurityDriver:      cmp.Or(securityDriverOf(d), droverv1.SecurityDriver_SECURITY_DRIVER_NONE),
		Tpm:                 hasEmulatedTPM(d),
		DeviceModels:        deviceModels(d),
		HugePages:           hugePages(d),
		Hyperv:              enlightenmentsOf(d),
		TscKhz:              fixedTSC(d),
		LocalTime:           showsLocalTime(d),
	}
	if d.CPU != nil && d.CPU.Topology != nil {
		t := d.CPU.Topology
		needs.MultiCore = max(t.Dies, t.Clusters, t.Cores, t.Threads) > 1
	}
	needs.HostCpus, needs.NumaNodes = pinning(d)
	for _, file := range frozen.GetFiles() {
		if file.GetUse() == droverv1.FileUse_FILE_USE_FIRMWARE {
			needs.Files = append(needs.Files, file)
		}
	}
	needs.Files = append(needs.Files, filesRead(d)...)
	return proto.CloneOf(needs), nil
}

// disabledFeatures returns the CPU features that a domain turns off. It leaves out the sub-features of vmx that libvirt has
// disabled by itself, because libvirt does not send those to a target.
func disabledFeatures(d *libvirtxml.Domain, portable string) []string {
	var names []string
	for _, feature := range cmp.Or(d.CPU, new(libvirtxml.DomainCPU)).Features {
		sent := !strings.HasPrefix(feature.Name, "vmx-") || strings.Contains(portable, "'"+feature.Name+"'")
		if sent && (feature.Policy == "disable" || feature.Policy == "forbid") {
			names = append(names, feature.Name)
		}
	}
	return cpu.NewSet(names...).Names()
}

// requiredOfPassthrough returns the features that a passthrough CPU names. In other modes the frozen CPU has all that are named.
func requiredOfPassthrough(d *libvirtxml.Domain) []string {
	if d.CPU == nil || d.CPU.Mode != "host-passthrough" && d.CPU.Mode != "maximum" {
		return nil
	}
	var names []string
	for _, feature := range d.CPU.Features {
		if feature.Policy != "disable" && feature.Policy != "forbid" {
			names = append(names, feature.Name)
		}
	}
	return cpu.NewSet(names...).Names()
}

// hugePages returns how many huge pages a domain needs, by their size. Pages of no stated size count as 2 MiB, as on x86. If the
// guest's NUMA nodes differ in their pages, it asks only for one page of each size.
func hugePages(d *libvirtxml.Domain) map[string]uint32 {
	if d.MemoryBacking == nil || d.MemoryBacking.MemoryHugePages == nil {
		return nil
	}
	size := 2 * quantity.MiB
	pages := d.MemoryBacking.MemoryHugePages.Hugepages
	if len(pages) > 1 || len(pages) == 1 && (pages[0].Nodeset != "" || pages[0].Size == 0) {
		needed := map[string]uint32{}
		for _, page := range pages {
			needed[cmp.Or(quantity.Bytes(page.Size)*quantity.KiB, size).String()] = 1
		}
		return needed
	} else if len(pages) == 1 {
		size = quantity.Bytes(pages[0].Size) * quantity.KiB // libvirt writes KiB
	}
	return map[string]uint32{size.String(): uint32((memoryOf(d) + size - 1) / size)}
}

// setMember matches a number in one of libvirt's sets, such as "0-3,^2,8", with the sign that excludes it.
var setMember = regexp.MustCompile(`\^?\d+`)

// pinning returns how many CPUs and NUMA nodes a host must have for the numbers that a domain is pinned to.
func pinning(d *libvirtxml.Domain) (cpus, nodes uint32) {
	cpuSets, nodeSets := []string{d.VCPU.CPUSet}, []string{}
	if tune := d.CPUTune; tune != nil {
		for _, pin := range tune.VCPUPin {
			cpuSets = append(cpuSets, pin.CPUSet)
		}
		for _, pin := range tune.IOThreadPin {
			cpuSets = append(cpuSets, pin.CPUSet)
		}
		if tune.EmulatorPin != nil {
			cpuSets = append(cpuSets, tune.EmulatorPin.CPUSet)
		}
	}
	if tune := d.NUMATune; tune != nil {
		for _, node := range tune.MemNodes {
			nodeSets = append(nodeSets, node.Nodeset)
		}
		if tune.Memory != nil {
			nodeSets = append(nodeSets, tune.Memory.Nodeset)
		}
	}
	count := func(sets []string) (n uint32) {
		for _, member := range setMember.FindAllString(strings.Join(sets, ","), -1) {
			if number, err := strconv.ParseUint(member, 10, 31); err == nil {
				n = max(n, uint32(number)+1)
			}
		}
		return n
	}
	return count(cpuSets), count(nodeSets)
}

// hostFile is something that a domain needs at a path on its host. A disc must have the same content there.
// Anything else only has to exist.
type hostFile struct {
	path string
	disc bool
}

// filesRead returns the discs in a domain's drives, followed by whatever else must be at the same path on another host.
func filesRead(d *libvirtxml.Domain) (files []*droverv1.File) {
	all := []hostFile{{path: d.OS.Kernel}, {path: d.OS.Initrd}, {path: d.OS.DTB}}
	for _, dev := range devices {
		if dev.hostFiles != nil {
			all = append(all, dev.hostFiles(d)...)
		}
	}
	others := map[string]bool{}
	for _, file := range all {
		if file.disc {
			files = append(files, &droverv1.File{Use: droverv1.FileUse_FILE_USE_DISC, Path: file.path})
		} else if filepath.IsAbs(file.path) {
			others[file.path] = true
		}
	}
	for _, path := range slices.Sorted(maps.Keys(others)) {
		files = append(files, &droverv1.File{Use: droverv1.FileUse_FILE_USE_OTHER, Path: path})
	}
	return files
}
