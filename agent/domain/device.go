package domain

import (
	"fmt"

	"libvirt.org/go/libvirtxml"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// devices lists every kind of device that Drover knows. Each is described in a file of its own. Defining, migrating and
// adopting a domain all go through this list, so a new kind needs only its file and an entry here.
var devices = []device{
	disk, cdrom, seed, nic, hostDevice, filesystem, sharedMemory, memoryModule, input, smartcard, video, tpm, characterDevice, display,
}

// device describes one kind of device. Any of its functions may be nil.
type device struct {
	name string
	// field is the field of VirtualMachineSpec that gives a VM such devices, or "" if only an adopted domain can have one.
	field string
	// hotPlug is set if QEMU can add and remove the device, as Drover defines it, while the guest runs.
	hotPlug   bool
	migration Migration

	// define adds the VM's devices of this kind to a new domain.
	define func(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) error
	// localize points the domain's devices at this host's paths and bridges. It returns those that the VM does not list.
	localize func(d *libvirtxml.Domain, site *Site) (unlisted []string)
	// hostFiles returns what another host must have at the same paths.
	hostFiles func(d *libvirtxml.Domain) []hostFile

	// boundTo describes each of the domain's devices that ties it to its host. It is nil if, and only if, migration is Always.
	boundTo func(d *libvirtxml.Domain, names HostNames) []string
	// adopt adds the domain's devices to the VM that it becomes, and warns of what will differ on another host.
	adopt func(d *libvirtxml.Domain, into *adopter)
}

// Migration says whether a guest with some kind of device can leave its host.
type Migration string

// The values of Migration.
const (
	Always Migration = "yes"
	// Depends means that it depends on what the device is connected to.
	Depends Migration = "depends"
	Never   Migration = "no"
)

// Kind is what a kind of device says about itself.
type Kind struct {
	Name string
	// Field is the field of VirtualMachineSpec that gives a VM such devices, or "".
	Field     string
	HotPlug   bool
	Migration Migration
}

// Kinds describes every kind of device.
func Kinds() (kinds []Kind) {
	for _, dev := range devices {
		kinds = append(kinds, Kind{Name: dev.name, Field: dev.field, HotPlug: dev.hotPlug, Migration: dev.migration})
	}
	return kinds
}

// obstacleIf returns the one obstacle "it has WHAT" if has is set, for the boundTo of a simple device.
func obstacleIf(has bool, what string) []string {
	if !has {
		return nil
	}
	return []string{fmt.Sprintf("it has %s", what)}
}
