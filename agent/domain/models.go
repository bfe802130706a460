package domain

import (
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"
)

// deviceModels names the kinds of device whose state a migration of a domain carries, each once. The PCI controllers follow from
// the machine type, and are left out.
func deviceModels(d *libvirtxml.Domain) (models []string) {
	add := func(words ...string) { models = append(models, strings.TrimSpace(strings.Join(words, " "))) }
	list := d.Devices
	for _, drive := range list.Disks {
		add(drive.Device, drive.Target.Bus)
	}
	for _, controller := range list.Controllers {
		if controller.Type != "pci" && controller.Model != "none" {
			add("controller", controller.Type, controller.Model)
		}
	}
	for _, nic := range list.Interfaces {
		add("interface", modelOf(&nic))
	}
	for _, card := range list.Videos {
		add("video", card.Model.Type)
	}
	for _, device := range list.Inputs {
		add("input", device.Bus)
	}
	for _, card := range list.Sounds {
		add("sound", card.Model)
	}
	for _, device := range list.TPMs {
		add("tpm", device.Model)
	}
	for _, device := range list.Watchdogs {
		add("watchdog", device.Model)
	}
	if balloon := list.MemBalloon; balloon != nil && balloon.Model != "none" {
		add("balloon", balloon.Model)
	}
	for name, has := range map[string]bool{
		"rng": len(list.RNGs) > 0, "vsock": list.VSock != nil, "iommu": list.IOMMU != nil || len(list.IOMMUs) > 0,
		"redirected usb": len(list.RedirDevs) > 0,
		"spice":          slices.ContainsFunc(list.Graphics, func(g libvirtxml.DomainGraphic) bool { return g.Spice != nil }),
	} {
		if has {
			add(name)
		}
	}
	slices.Sort(models)
	return slices.Compact(models)
}
