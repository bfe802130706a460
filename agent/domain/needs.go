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

// FrozenPlatform returns what a domain that has just booted on a host has got from it, and cannot be read
// from the domain later. Its files are those of firmware that the host does not list, and have yet to be measured.
func FrozenPlatform(live string, spec *droverv1.VirtualMachineSpec, host *droverv1.HostStatus) (*droverv1.GuestPlatform, error) {
	d, err := parse(live)
	if err != nil {
		return nil, err
	}
	given := host.GetPlatform()
	frozen := &droverv1.GuestPlatform{LibvirtVersion: host.GetLibvirtVersion(), CpuCatalog: host.GetCpuCatalog(), Mtus: map[string]uint32{}, Roms: map[string]uint32{}}
	for _, nic := range d.Devices.Interfaces {
		i := slices.IndexFunc(spec.GetInterfaces(), func(other *droverv1.Interface) bool { return other.GetMac() == macOf(&nic) })
		if i < 0 {
			continue
		}
		network := spec.GetInterfaces()[i].GetNetwork()
		mtu := given.GetMtus()[network]
		if nic.MTU != nil {
			mtu = min(uint32(nic.MTU.Size), cmp.Or(mtu, uint32(nic.MTU.Size)))
		}
		frozen.Mtus[network] = max(frozen.Mtus[network], mtu)
		if modelOf(&nic) == "virtio" {
			offloads := hazard.OffloadsOn(host, d.OS.Type.Machine)
			if nic.Driver != nil && nic.Driver.Name == "qemu" { // which does without vhost-net on any host
				offloads.RingReset = hazard.NotOffered
			}
			offloads.AddTo(frozen)
		}
	}
	names, paths := romsOf(d)
	for _, name := range names {
		frozen.Roms[name] = given.GetRoms()[name]
	}
	if i := slices.IndexFunc(given.GetFirmware(), func(image *droverv1.FirmwareImage) bool { return image.GetPath() == loaderOf(d) }); i >= 0 {
		frozen.Firmware = given.GetFirmware()[i]
	} else if loaderOf(d) != "" {
		paths = append(paths, loaderOf(d))
	}
	for _, path := range paths {
		frozen.Files = append(frozen.Files, &droverv1.File{Use: droverv1.FileUse_FILE_USE_FIRMWARE, Path: path})
	}
	return frozen, nil
}

// Needs returns what a domain needs of a host now: what was frozen, and what its XML shows. The files that
// it adds have only paths.
func Needs(frozen *droverv1.GuestPlatform, details hypervisor.Details) (*droverv1.GuestPlatform, error) {
	d, err := parse(details.XML)
	if err != nil {
		return nil, err
	}
	needs := &droverv1.GuestPlatform{
		LibvirtVersion: frozen.GetLibvirtVersion(), CpuCatalog: frozen.GetCpuCatalog(), Mtus: frozen.GetMtus(), Roms: frozen.GetRoms(),
		UdpSegmentation: frozen.GetUdpSegmentation(), UdpTunnels: frozen.GetUdpTunnels(), RingReset: frozen.GetRingReset(),
		OffloadsGuessed: frozen.GetOffloadsGuessed(), Firmware: frozen.GetFirmware(),

		DisabledCpuFeatures: disabledFeatures(d, details.Portable),
		RequiredCpuFeatures: requiredOfPassthrough(d),
		SecurityDriver:      cmp.Or(securityDriverOf(d), droverv1.SecurityDriver_SECURITY_DRIVER_NONE),
		Tpm:                 slices.ContainsFunc(d.Devices.TPMs, func(tpm libvirtxml.DomainTPM) bool { return tpm.Backend != nil && tpm.Backend.Emulator != nil }),
		HugePages:           hugePages(d),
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

// disabledFeatures leaves out the sub-features of vmx that libvirt has disabled by itself, as it does not send those to a target.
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

// SecurityDriver returns the driver whose label a domain has, or 0 if it has none or cannot be read.
func SecurityDriver(definition string) droverv1.SecurityDriver {
	d, err := parse(definition)
	if err != nil {
		return 0
	}
	return securityDriverOf(d)
}

func securityDriverOf(d *libvirtxml.Domain) (driver droverv1.SecurityDriver) {
	for _, label := range d.SecLabel {
		if label.Type != "none" {
			driver = cmp.Or(driver, hypervisor.SecurityDriver(label.Model))
		}
	}
	return driver
}

// hugePages takes pages of no given size for x86's default. It counts none if guest nodes differ in their pages.
func hugePages(d *libvirtxml.Domain) map[string]uint32 {
	if d.MemoryBacking == nil || d.MemoryBacking.MemoryHugePages == nil {
		return nil
	}
	size := 2 * quantity.MiB
	if pages := d.MemoryBacking.MemoryHugePages.Hugepages; len(pages) > 1 || len(pages) == 1 && (pages[0].Nodeset != "" || pages[0].Size == 0) {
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

// pinning returns one more than the highest CPU and NUMA node of the host's that a domain names.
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

// libvirtsOwn matches the directories that libvirt makes on any host.
var libvirtsOwn = regexp.MustCompile(`^(/var)?/(lib|log|run)/libvirt/qemu(/|$)`)

// filesRead returns the discs that are in a domain's drives, and what else has to be at the same path on another host.
// A disc in Ceph has the path POOL/IMAGE.
func filesRead(d *libvirtxml.Domain) (files []*droverv1.File) {
	for _, disk := range d.Devices.Disks {
		if source := sourceOf(disk.Source); disk.ReadOnly != nil && source.Path != "" && (filepath.IsAbs(source.Path) || source.Ceph != nil) {
			files = append(files, &droverv1.File{Use: droverv1.FileUse_FILE_USE_DISC, Path: source.Path})
		}
	}
	others := map[string]bool{d.OS.Kernel: true, d.OS.Initrd: true, d.OS.DTB: true}
	for _, nic := range d.Devices.Interfaces {
		if nic.FilterRef != nil {
			others["/etc/libvirt/nwfilter/"+nic.FilterRef.Filter+".xml"] = true
		}
	}
	for _, device := range characterDevices(d.Devices) {
		for _, path := range device.pathsMade() {
			if dir := filepath.Dir(path); !libvirtsOwn.MatchString(dir) {
				others[dir] = true
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(others)) {
		if filepath.IsAbs(path) {
			files = append(files, &droverv1.File{Use: droverv1.FileUse_FILE_USE_OTHER, Path: path})
		}
	}
	return files
}
