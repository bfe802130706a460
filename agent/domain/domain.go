// Package domain turns a VM into libvirt's XML, and reads back what libvirt made of it.
//
// It does no I/O: the caller says where this host keeps the VM's volumes and networks. All XML is
// built by an encoder, so nothing that a user wrote can become markup.
//
// Each kind of device has a file, which says how it is defined and adopted, and whether it can be hot-plugged and can migrate.
// device.go lists them.
package domain

import (
	"fmt"

	"google.golang.org/protobuf/proto"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// Define returns the XML of a VM's domain.
func Define(vm *nodev1.Assignment, site *Site) (string, error) {
	element, err := Mark(vm)
	if err != nil {
		return "", err
	}
	d, err := define(vm, site)
	if err != nil {
		return "", err
	}
	setMark(d, element)
	return d.Marshal()
}

// DefineUnmarked returns the XML with which libvirt alone can boot a VM.
func DefineUnmarked(vm *nodev1.Assignment, site *Site) (string, error) {
	d, err := define(vm, site)
	if err != nil {
		return "", err
	}
	setMark(d, "")
	return d.Marshal()
}

func define(vm *nodev1.Assignment, site *Site) (d *libvirtxml.Domain, err error) {
	spec, adoption := vm.GetSpec(), vm.GetAdoption()
	if adoption != nil {
		d, err = parse(adoption.GetDefinition())
	} else {
		d, err = newDomain(vm, site)
	}
	if err != nil {
		return nil, err
	}
	memory, err := quantity.ParseBytes(spec.GetMemory())
	if err != nil {
		return nil, fmt.Errorf("memory: %w", err)
	}
	if memoryOf(d).WholeMiB() != memory.WholeMiB() {
		d.Memory, d.CurrentMemory = &libvirtxml.DomainMemory{Value: uint(memory.WholeMiB()), Unit: "MiB"}, nil
	}
	if vcpusOf(d) != spec.GetVcpus() {
		d.VCPU = &libvirtxml.DomainVCPU{Value: uint(spec.GetVcpus())}
		if d.CPU != nil {
			d.CPU.Topology = nil
		}
	}
	limitCPU(d, spec)
	if own := d.CPU; adoption == nil || vm.GetCpu() != nil && !proto.Equal(adoption.GetCpu(), spec.GetCpu()) {
		if err := setCPU(d, vm, site); err != nil {
			return nil, err
		}
		if own != nil {
			d.CPU.Topology, d.CPU.Numa = own.Topology, own.Numa
		}
	}
	if adoption == nil {
		arrange(d, spec)
	}
	pin(d, vm, site)
	dropUnnamed(d, vm, site.CPU)
	announceMTUs(d, vm)
	site.localize(d) // an adopted domain keeps the devices that its spec does not list
	return d, nil
}

// newDomain returns the domain of a VM that was not adopted. It still lacks its size, its CPU and its host's paths.
func newDomain(vm *nodev1.Assignment, site *Site) (*libvirtxml.Domain, error) {
	boot := vm.GetSpec().GetBoot()
	d := &libvirtxml.Domain{
		Type: hypervisor.DomainType(site.Accelerator), Name: vm.GetName(), UUID: vm.GetUid(),
		Memory: new(libvirtxml.DomainMemory), VCPU: new(libvirtxml.DomainVCPU),
		OS: &libvirtxml.DomainOS{
			Type:    &libvirtxml.DomainOSType{Type: "hvm", Arch: string(site.CPU.Architecture), Machine: vm.GetMachineType()},
			Cmdline: boot.GetCmdline(),
		},
		Clock:   clockOf(vm.GetSpec()),
		OnCrash: "destroy",
		// libvirt would add these two unless told not to.
		Devices: &libvirtxml.DomainDeviceList{
			Controllers: []libvirtxml.DomainController{{Type: "usb", Model: "none"}},
			MemBalloon:  &libvirtxml.DomainMemBalloon{Model: "none"},
		},
	}
	if site.CPU.Architecture == cpu.X86 {
		d.Features = &libvirtxml.DomainFeatureList{ACPI: new(libvirtxml.DomainFeature), APIC: new(libvirtxml.DomainFeatureAPIC)}
		d.Devices.Panics = []libvirtxml.DomainPanic{{Model: "isa"}}
	}
	defineFirmware(d, vm.GetSpec())
	if err := enlighten(d, vm.GetSpec().GetHyperv(), site); err != nil {
		return nil, err
	}
	for _, dev := range devices {
		if dev.define == nil {
			continue
		}
		if err := dev.define(d, vm, site); err != nil {
			return nil, err
		}
	}
	addPorts(d, vm)
	return d, nil
}
