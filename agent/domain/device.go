package domain

import (
	"fmt"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// devices lists every kind of device that Drover knows. Each is described in a file of its own. Defining, migrating and
// adopting a domain all go through this list, so a new kind needs only its file and an entry here.
var devices = []device{
	disk, cdrom, seed, nic, hostDevice, filesystem, sharedMemory, memoryModule, input, smartcard, video, tpm, characterDevice, display,
	balloon, guestAgent, entropy,
}

// device describes one kind of device. Any of its functions may be nil.
type device struct {
	name string
	// field is the field of VirtualMachineSpec that gives a VM such devices, or "" if only an adopted domain can have one.
	field string
	// hotPlug is set if libvirt can attach such a device to a running guest. For a kind that Drover defines, it is about that model.
	hotPlug   bool
	migration mobility

	// define adds the VM's devices of this kind to a new domain.
	define func(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) error
	// localize points the domain's devices at this host's paths and bridges. It returns those that the VM does not list.
	localize func(d *libvirtxml.Domain, site *Site) (unlisted []string)
	// hostFiles returns what another host must have at the same paths.
	hostFiles func(d *libvirtxml.Domain) []hostFile

	// boundTo describes each of the domain's devices that ties it to its host. It is nil if, and only if, migration is always.
	boundTo func(d *libvirtxml.Domain, names HostNames) []string
	// adopt adds the domain's devices to the VM that it becomes, and warns of what will differ on another host.
	adopt func(d *libvirtxml.Domain, into *adopter)
}

// mobility says whether a guest with some kind of device can leave its host.
type mobility string

const (
	always mobility = "yes"
	// depends means that it depends on what the device is connected to.
	depends mobility = "depends"
	never   mobility = "no"
)

// rootBusSlot returns a fixed PCI address. libvirt fills the root bus from its first slot, so a device in a high one leaves the others
// the addresses that they would have without it.
func rootBusSlot(slot uint) *libvirtxml.DomainAddress {
	var zero uint
	return &libvirtxml.DomainAddress{PCI: &libvirtxml.DomainAddressPCI{Domain: &zero, Bus: &zero, Slot: &slot, Function: &zero}}
}

// slot is rootBusSlot on x86. Elsewhere it leaves the address to libvirt.
func (site *Site) slot(number uint) *libvirtxml.DomainAddress {
	if site.CPU.Architecture != cpu.X86 {
		return nil
	}
	return rootBusSlot(number)
}

// obstacleIf returns the one obstacle "it has WHAT" if has is set, for the boundTo of a simple device.
func obstacleIf(has bool, what string) []string {
	if !has {
		return nil
	}
	return []string{fmt.Sprintf("it has %s", what)}
}
