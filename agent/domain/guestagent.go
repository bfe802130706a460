package domain

import (
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const agentSlot = 0x12

// guestAgent is the channel to QEMU's agent inside the guest. libvirt chooses its socket on each host.
var guestAgent = device{
	name:      "guest agent's channel",
	field:     "guest_agent",
	migration: always,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) error {
		if !getsHelper(vm, vm.GetSpec().GuestAgent) {
			return nil
		}
		d.Devices.Controllers = append(d.Devices.Controllers, libvirtxml.DomainController{Type: "virtio-serial", Address: site.slot(agentSlot)})
		d.Devices.Channels = append(d.Devices.Channels, libvirtxml.DomainChannel{
			Source: &libvirtxml.DomainChardevSource{UNIX: &libvirtxml.DomainChardevSourceUNIX{Mode: "bind"}},
			Target: &libvirtxml.DomainChannelTarget{VirtIO: &libvirtxml.DomainChannelTargetVirtIO{Name: hypervisor.AgentChannel}},
		})
		return nil
	},
}

// getsHelper reports whether a VM gets a device that costs a guest nothing if it is not used. wanted is nil if the spec does not say.
// VMs from before feature level Operations then keep the hardware that they had.
func getsHelper(vm *nodev1.Assignment, wanted *bool) bool {
	if wanted != nil {
		return *wanted
	}
	return version.Level(vm.GetHardwareLevel()) >= version.Operations
}

// AgentListens reports whether something in a running guest has the channel open.
func AgentListens(live string) bool {
	d, err := parse(live)
	return err == nil && slices.ContainsFunc(d.Devices.Channels, func(channel libvirtxml.DomainChannel) bool {
		target := channel.Target
		return target != nil && target.VirtIO != nil && target.VirtIO.Name == hypervisor.AgentChannel && target.VirtIO.State == "connected"
	})
}
