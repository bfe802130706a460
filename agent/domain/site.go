package domain

import (
	"fmt"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Site says where one host keeps what one VM uses.
type Site struct {
	Accelerator droverv1.Accelerator
	CPU         *cpu.Host
	CPUs        HostCPUs
	// These are paths, or "".
	Kernel, Initrd, Variables, ConsoleLog string
	// Sources is keyed by the target name of the drive, and Bridges by the MAC address of the interface.
	Sources map[string]Source
	Bridges map[string]string
	// Firmware is nil if the domain keeps the UEFI image that it names, or leaves the choice to libvirt.
	Firmware *droverv1.FirmwareImage
	// CanKeepVariablesOwner is set if libvirt can be told not to change the owner of the UEFI variables, which it can from version
	// 8.5.
	CanKeepVariablesOwner bool
	// CanReportFreePages is set if a balloon can have free-page reporting, which needs libvirt 6.9 and QEMU 5.1.
	CanReportFreePages bool
	// HidesNodeCPUs is set if AppArmor keeps QEMU from reading which CPUs a NUMA node has, as older profiles of libvirt's do.
	HidesNodeCPUs  bool
	SecurityDriver droverv1.SecurityDriver
	// AdoptedElsewhere is set for a domain that was adopted on another host.
	AdoptedElsewhere bool
}

// localize gives a domain this host's paths and bridges. It returns the devices that the VM does not list, and leaves those as they are.
func (site *Site) localize(d *libvirtxml.Domain) (unlisted []string) {
	d.Devices.Emulator = ""
	if site.Kernel != "" {
		d.OS.Kernel = site.Kernel
	}
	if site.Initrd != "" {
		d.OS.Initrd = site.Initrd
	}
	site.localizeFirmware(d.OS)
	site.dropForeignLabels(d)
	for _, dev := range devices {
		if dev.localize != nil {
			unlisted = append(unlisted, dev.localize(d, site)...)
		}
	}
	return unlisted
}

// attach points a drive at its source on this host. It reports false if the drive is empty, or the VM does not list it.
func (site *Site) attach(element *libvirtxml.DomainDisk) bool {
	source, listed := site.Sources[element.Target.Dev]
	if !listed || ejected(element) {
		return false
	}
	source.attach(element)
	return true
}

// Rehome returns the XML of a migrating domain, with the source's paths, bridges and pinning replaced by the target's.
func Rehome(definition string, vm *nodev1.Assignment, site *Site) (string, error) {
	d, err := parse(definition)
	if err != nil {
		return "", err
	}
	if d.UUID != vm.GetUid() || d.Name != vm.GetName() {
		return "", fmt.Errorf("the source offers the domain %s (%s), and this migration is of %s (%s)",
			d.Name, d.UUID, vm.GetName(), vm.GetUid())
	}
	if vm.GetAdoption() == nil {
		d.MemoryTune = nil // see MemoryLimit
	}
	if unlisted := site.localize(d); unlisted != nil {
		return "", fmt.Errorf("the domain has %s, which the VM does not; detach what was attached through libvirt",
			strings.Join(unlisted, " and "))
	}
	pin(d, vm, site)
	if vm.GetPinning() != nil {
		element, err := Remark(definition, vm)
		if err != nil {
			return "", err
		}
		setMark(d, element)
	}
	return d.Marshal()
}
