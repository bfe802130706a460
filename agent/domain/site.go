package domain

import (
	"fmt"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Site is what one host has for one VM.
type Site struct {
	Accelerator droverv1.Accelerator
	CPU         *cpu.Host
	// These are paths, or "".
	Kernel, Initrd, Variables, ConsoleLog string
	// Sources is by the target of the drive, and Bridges by the MAC address of the interface.
	Sources map[string]Source
	Bridges map[string]string
	// Firmware is nil if the domain keeps the UEFI image that it names, or leaves the choice to libvirt.
	Firmware *droverv1.FirmwareImage
	// CanKeepVariablesOwner is set if libvirt can be told to leave the owner of the variables alone, as from version 8.5.
	CanKeepVariablesOwner bool
	SecurityDriver  droverv1.SecurityDriver
	// AdoptedElsewhere is set for an adopted domain on another host than it was found on.
	AdoptedElsewhere bool
}

// settle gives a domain a host's paths and bridges. It returns the devices that the VM does not account for.
func (site *Site) settle(d *libvirtxml.Domain) (strange []string) {
	d.Devices.Emulator = ""
	if site.Kernel != "" {
		d.OS.Kernel = site.Kernel
	}
	if site.Initrd != "" {
		d.OS.Initrd = site.Initrd
	}
	site.settleFirmware(d.OS)
	site.dropForeignLabels(d)
	if site.AdoptedElsewhere {
		untie(d)
	}
	for i := range d.Devices.Disks {
		disk := &d.Devices.Disks[i]
		if source, ok := site.Sources[disk.Target.Dev]; ok && !ejected(disk) {
			source.attach(disk)
		} else if disk.ReadOnly == nil {
			strange = append(strange, "the disk "+disk.Target.Dev)
		}
	}
	for i := range d.Devices.Interfaces {
		nic := &d.Devices.Interfaces[i]
		if bridge, ok := site.Bridges[macOf(nic)]; ok {
			nic.Source = &libvirtxml.DomainInterfaceSource{Bridge: &libvirtxml.DomainInterfaceSourceBridge{Bridge: bridge}}
		} else if nic.Source == nil || nic.Source.User == nil {
			strange = append(strange, "the interface "+macOf(nic))
		}
	}
	return strange
}

// Rehome returns the XML of a migrating domain with the target's paths and bridges for the source's.
func Rehome(definition string, vm *nodev1.Assignment, site *Site) (string, error) {
	d, err := parse(definition)
	if err != nil {
		return "", err
	}
	if d.UUID != vm.GetUid() || d.Name != vm.GetName() {
		return "", fmt.Errorf("the source offers the domain %s (%s), and this migration is of %s (%s)", d.Name, d.UUID, vm.GetName(), vm.GetUid())
	}
	if vm.GetAdoption() == nil {
		d.MemoryTune = nil // see MemoryLimit
	}
	if strange := site.settle(d); strange != nil {
		return "", fmt.Errorf("the domain has %s, which the VM does not; detach what was attached through libvirt", strings.Join(strange, " and "))
	}
	return d.Marshal()
}
