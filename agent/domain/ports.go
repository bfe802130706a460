package domain

import (
	"fmt"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// sparePorts is how many devices can be plugged into a guest between two boots.
const sparePorts = 6

// addPorts gives a domain a PCIe port for each of its devices, and some to spare. Ports cannot be added to a running guest, and
// libvirt by itself leaves only one free. VMs from before feature level Operations keep the hardware that they had.
func addPorts(d *libvirtxml.Domain, vm *nodev1.Assignment) {
	if version.Level(vm.GetHardwareLevel()) < version.Operations {
		return
	}
	ports := sparePorts + len(d.Devices.Interfaces) + len(d.Devices.Hostdevs)
	for _, element := range d.Devices.Disks {
		if element.Target.Bus == "virtio" {
			ports++
		}
	}
	for _, controller := range d.Devices.Controllers {
		if controller.Model != "none" && controller.Address == nil {
			ports++
		}
	}
	d.Devices.Controllers = append(d.Devices.Controllers, libvirtxml.DomainController{Type: "pci", Model: "pcie-root"})
	for range ports {
		d.Devices.Controllers = append(d.Devices.Controllers, libvirtxml.DomainController{Type: "pci", Model: "pcie-root-port"})
	}
}

// ExplainPlugError adds the way out to libvirt's error for a guest whose ports are all taken. It returns any other error as it is.
func ExplainPlugError(err error) error {
	if err != nil && strings.Contains(err.Error(), "PCI slots") {
		return fmt.Errorf("the guest has no free PCIe port, and gets more when it is stopped and started (%w)", err)
	}
	return err
}
