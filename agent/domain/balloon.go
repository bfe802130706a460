package domain

import (
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const (
	balloonSlot = 0x11
	// balloonPeriod is how often QEMU asks the guest for its memory statistics, in seconds. Each answer also shows that the guest's
	// kernel lives, so this decides how soon a guest is known to have survived a migration.
	balloonPeriod = 1
)

// balloon is a memory balloon. Drover never inflates it. The guest reports its free pages through it, and QEMU discards them,
// so a migration finds zeros in place of data that nobody needs.
var balloon = device{
	name:      "memory balloon",
	migration: always,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) error {
		if getsBalloon(vm, site) {
			d.Devices.MemBalloon = &libvirtxml.DomainMemBalloon{
				Model: "virtio", FreePageReporting: "on",
				Stats:   &libvirtxml.DomainMemBalloonStats{Period: balloonPeriod},
				Address: rootBusSlot(balloonSlot),
			}
		}
		return nil
	},
}

// getsBalloon leaves out a VM with a host device, because VFIO pins all of its memory and it never migrates, and one with
// huge pages, which must stay its own.
// VMs from before feature level Operations keep the hardware that they had.
func getsBalloon(vm *nodev1.Assignment, site *Site) bool {
	return version.Level(vm.GetHardwareLevel()) >= version.Operations && site.CanReportFreePages &&
		site.CPU.Architecture == cpu.X86 && len(vm.GetSpec().GetPciDevices()) == 0 && vm.GetSpec().GetHugePages() == ""
}
