package domain

import (
	"cmp"
	"fmt"
	"net"
	"path/filepath"
	"slices"

	"github.com/google/uuid"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The memory of a canary, in MiB. UEFI needs more than a BIOS does.
const biosCanaryMemory, otherCanaryMemory = 64, 256

// CanaryName returns the name of the domain of a rehearsal's canary.
func CanaryName(rehearsal uuid.UUID) string { return "drover-canary-" + rehearsal.String() }

// CanaryUUID returns the UUID of that domain, which no VM has.
func CanaryUUID(rehearsal uuid.UUID) uuid.UUID { return uuid.NewSHA1(rehearsal, []byte("canary")) }

// CanarySite says where one host keeps a canary's files.
type CanarySite struct {
	// Dir is for its disks and its UEFI variables.
	Dir        string
	ConsoleLog string
	// Firmware is as in Site.
	Firmware *droverv1.FirmwareImage
}

// Canary is the definition of a throw-away guest.
type Canary struct {
	XML string
	// Disks has the paths of the files that the caller must create. It boots from the first, whose target name is BootDrive.
	Disks     []string
	BootDrive string
	// HasBIOS is set if it starts a PC's boot sector, and the port that such a program writes to is recorded in the console log.
	HasBIOS bool
}

// DefineCanary returns a tiny guest with the CPU, machine type, firmware and device models of a domain.
//
// It copies only what it knows, so nothing that leads to the real guest's data, networks or identity can slip through. Given
// a canary, it returns the same machine at another site. That is how a target makes sure that what it is offered is harmless.
func DefineCanary(definition string, rehearsal uuid.UUID, site CanarySite) (Canary, error) {
	guest, err := parse(definition)
	if err != nil {
		return Canary{}, err
	}
	id := CanaryUUID(rehearsal)
	d := &libvirtxml.Domain{
		Type: guest.Type, Name: CanaryName(rehearsal), UUID: id.String(),
		Memory: &libvirtxml.DomainMemory{Value: otherCanaryMemory, Unit: "MiB"},
		VCPU:   &libvirtxml.DomainVCPU{Value: guest.VCPU.Value, Current: guest.VCPU.Current}, VCPUs: guest.VCPUs,
		IOThreads: guest.IOThreads, IOThreadIDs: guest.IOThreadIDs,
		OS:       &libvirtxml.DomainOS{Type: guest.OS.Type, Firmware: guest.OS.Firmware, FirmwareInfo: guest.OS.FirmwareInfo},
		Features: guest.Features, CPU: guest.CPU, Clock: guest.Clock, PM: guest.PM, OnCrash: "destroy",
		Devices: emulatedDevices(guest.Devices),
	}
	if d.CPU != nil {
		d.CPU.Numa = nil
	}
	if guest.GenID != nil {
		d.GenID = &libvirtxml.DomainGenID{Value: id.String()}
	}
	if backing := guest.MemoryBacking; backing != nil && (backing.MemorySource != nil || backing.MemoryAccess != nil) {
		d.MemoryBacking = &libvirtxml.DomainMemoryBacking{MemorySource: backing.MemorySource, MemoryAccess: backing.MemoryAccess}
	}
	canaryFirmware(d.OS, guest.OS, site)
	d.Devices.Interfaces = unpluggedInterfaces(guest.Devices.Interfaces, id)
	silentPorts(d.Devices, guest.Devices)

	var canary Canary
	canary.Disks, canary.BootDrive = scratchDisks(d.Devices, guest.Devices.Disks, site.Dir)
	if cpu.ParseArchitecture(d.OS.Type.Arch) == cpu.X86 && d.OS.Firmware != "efi" && (d.OS.Loader == nil || d.OS.Loader.Type == "rom") {
		// UEFI may reset the machine on its first boot. A BIOS does not, so there a reset is a death.
		d.Memory.Value, d.OnReboot = biosCanaryMemory, "destroy"
		canary.HasBIOS = recordFirstPort(d.Devices, site.ConsoleLog)
	}
	if err := markAsRehearsal(d, rehearsal); err != nil {
		return Canary{}, err
	}
	canary.XML, err = d.Marshal()
	return canary, err
}

// canaryFirmware has libvirt make fresh variables from the firmware's template.
func canaryFirmware(os, guest *libvirtxml.DomainOS, site CanarySite) {
	os.Loader = guest.Loader
	at := Site{Firmware: site.Firmware}
	if nvram := guest.NVRam; nvram != nil {
		os.NVRam = &libvirtxml.DomainNVRam{Template: nvram.Template, Format: nvram.Format, TemplateFormat: nvram.TemplateFormat}
		at.Variables = filepath.Join(site.Dir, "variables")
	}
	at.localizeFirmware(os)
}

// emulatedDevices returns the devices that need nothing of the host, or can be given a backend that needs nothing.
func emulatedDevices(guest *libvirtxml.DomainDeviceList) *libvirtxml.DomainDeviceList {
	list := &libvirtxml.DomainDeviceList{
		Controllers: guest.Controllers, Videos: guest.Videos, Hubs: guest.Hubs, MemBalloon: guest.MemBalloon, Panics: guest.Panics,
		Watchdogs: guest.Watchdogs, IOMMU: guest.IOMMU, IOMMUs: guest.IOMMUs, Sounds: guest.Sounds, VSock: guest.VSock, RNGs: guest.RNGs,
		Inputs: slices.DeleteFunc(guest.Inputs, func(i libvirtxml.DomainInput) bool { return i.Source != nil }),
		TPMs:   slices.DeleteFunc(guest.TPMs, func(t libvirtxml.DomainTPM) bool { return !isEmulated(t) }),
	}
	for _, controller := range list.Controllers {
		if controller.PCI != nil && controller.PCI.Target != nil {
			controller.PCI.Target.NUMANode = nil
		}
	}
	// Its state is named after the canary's UUID, and libvirt deletes it with the domain.
	for _, tpm := range list.TPMs {
		own := tpm.Backend.Emulator
		tpm.Backend.Emulator = &libvirtxml.DomainTPMBackendEmulator{Version: own.Version, ActivePCRBanks: own.ActivePCRBanks}
	}
	for i := range list.RNGs {
		list.RNGs[i].Backend = hostsEntropy()
	}
	if list.VSock != nil {
		list.VSock.CID = &libvirtxml.DomainVSockCID{Auto: "yes"}
	}
	for _, audio := range guest.Audios {
		list.Audios = append(list.Audios, libvirtxml.DomainAudio{ID: audio.ID, None: new(libvirtxml.DomainAudioNone)})
	}
	nowhere := []libvirtxml.DomainGraphicListener{{}}
	for _, graphics := range guest.Graphics {
		if graphics.VNC != nil {
			list.Graphics = append(list.Graphics, libvirtxml.DomainGraphic{VNC: &libvirtxml.DomainGraphicVNC{Listeners: nowhere}})
		} else if graphics.Spice != nil {
			list.Graphics = append(list.Graphics, libvirtxml.DomainGraphic{Spice: &libvirtxml.DomainGraphicSpice{Listeners: nowhere}})
		}
	}
	return list
}

// unpluggedInterfaces returns interfaces of the same models, with addresses of their own, on tap devices that belong to no bridge.
func unpluggedInterfaces(guest []libvirtxml.DomainInterface, id uuid.UUID) (interfaces []libvirtxml.DomainInterface) {
	for i, nic := range guest {
		mac := net.HardwareAddr{0x02, id[0], id[1], id[2], id[3], byte(i)}
		interfaces = append(interfaces, libvirtxml.DomainInterface{
			MAC:    &libvirtxml.DomainInterfaceMAC{Address: mac.String()},
			Source: &libvirtxml.DomainInterfaceSource{Ethernet: new(libvirtxml.DomainInterfaceSourceEthernet)},
			Link:   &libvirtxml.DomainInterfaceLink{State: "down"},
			Model:  nic.Model, Driver: nic.Driver, MTU: nic.MTU, ROM: nic.ROM, ACPI: nic.ACPI, Address: nic.Address,
		})
	}
	return interfaces
}

// silentPorts adds the guest's character devices, connected to nothing.
func silentPorts(list, guest *libvirtxml.DomainDeviceList) {
	for _, port := range guest.Serials {
		list.Serials = append(list.Serials, libvirtxml.DomainSerial{Source: silent(port.Source), Target: port.Target, Address: port.Address})
	}
	for _, port := range guest.Parallels {
		list.Parallels = append(list.Parallels, libvirtxml.DomainParallel{Source: silent(port.Source), Target: port.Target})
	}
	for _, port := range guest.Consoles {
		if port.Target != nil && port.Target.Type == "virtio" {
			list.Consoles = append(list.Consoles, libvirtxml.DomainConsole{Source: silent(port.Source), Target: port.Target, Address: port.Address})
		}
	}
	for _, port := range guest.Channels {
		if port.Target != nil && port.Target.VirtIO != nil {
			port.Target.VirtIO.State = ""
			list.Channels = append(list.Channels, libvirtxml.DomainChannel{Source: silent(port.Source), Target: port.Target, Address: port.Address})
		}
	}
	for _, port := range guest.RedirDevs {
		list.RedirDevs = append(list.RedirDevs, libvirtxml.DomainRedirDev{Bus: port.Bus, Source: silent(port.Source), Address: port.Address})
	}
}

// silent keeps a backend that is inside QEMU, and replaces any other with one that discards what it gets.
func silent(source *libvirtxml.DomainChardevSource) *libvirtxml.DomainChardevSource {
	if source != nil && (source.SpiceVMC != nil || source.SpicePort != nil) {
		return source
	}
	return &libvirtxml.DomainChardevSource{Null: new(libvirtxml.DomainChardevSourceNull)}
}

// recordFirstPort has the PC's first serial port logged. It reports false if the domain's first port is another.
func recordFirstPort(list *libvirtxml.DomainDeviceList, log string) bool {
	if len(list.Serials) == 0 {
		list.Serials = []libvirtxml.DomainSerial{{Source: silent(nil)}}
	}
	first := &list.Serials[0]
	target := cmp.Or(first.Target, new(libvirtxml.DomainSerialTarget))
	if cmp.Or(target.Type, "isa-serial") != "isa-serial" || target.Port != nil && *target.Port != 0 {
		return false
	}
	first.Log = &libvirtxml.DomainChardevLog{File: log, Append: "on"}
	return true
}

// scratchDisks adds the guest's drives, with a file in dir for each disk and nothing in any CD-ROM drive. A guest that has no disk to
// write to gets one more. It returns the files, and the drive of the first.
func scratchDisks(list *libvirtxml.DomainDeviceList, guest []libvirtxml.DomainDisk, dir string) (paths []string, boot string) {
	isDisk := func(drive libvirtxml.DomainDisk) bool { return cmp.Or(drive.Device, "disk") == "disk" }
	bootable := func(drive libvirtxml.DomainDisk) bool { return isDisk(drive) && drive.ReadOnly == nil }
	if !slices.ContainsFunc(guest, bootable) {
		guest = append(guest, libvirtxml.DomainDisk{Device: "disk", Target: &libvirtxml.DomainDiskTarget{Dev: "vdzz", Bus: "virtio"}})
	}
	first := slices.IndexFunc(guest, bootable)
	for i, own := range guest {
		driver := cmp.Or(own.Driver, new(libvirtxml.DomainDiskDriver))
		drive := libvirtxml.DomainDisk{
			Device: own.Device, Model: own.Model, Target: own.Target, ReadOnly: own.ReadOnly, Address: own.Address,
			Driver: &libvirtxml.DomainDiskDriver{
				Name: "qemu", Type: "raw", Discard: driver.Discard, IOThread: driver.IOThread, Queues: driver.Queues, QueueSize: driver.QueueSize,
				EventIDX: driver.EventIDX, Packed: driver.Packed, IOMMU: driver.IOMMU,
			},
		}
		if isDisk(own) {
			path := filepath.Join(dir, fmt.Sprintf("%x.raw", own.Target.Dev))
			drive.Source = &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: path}}
			paths = append(paths, path)
		}
		if i == first {
			drive.Boot, boot = &libvirtxml.DomainDeviceBoot{Order: 1}, own.Target.Dev
			paths[0], paths[len(paths)-1] = paths[len(paths)-1], paths[0]
		}
		list.Disks = append(list.Disks, drive)
	}
	return paths, boot
}
