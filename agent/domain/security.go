package domain

import (
	"cmp"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// dropForeignLabels removes the security labels for which this host has no driver.
// The scheduler's rule security-driver has already decided whether the guest may come to such a host.
func (site *Site) dropForeignLabels(d *libvirtxml.Domain) {
	d.SecLabel = slices.DeleteFunc(d.SecLabel, func(label libvirtxml.DomainSecLabel) bool {
		driver := hypervisor.SecurityDriver(label.Model)
		return driver != 0 && site.SecurityDriver != 0 && driver != site.SecurityDriver
	})
}

// HasStaticLabel reports whether a definition has a security label of its own, instead of one that libvirt generates.
func HasStaticLabel(definition string) bool {
	d, err := parse(definition)
	return err == nil && slices.ContainsFunc(d.SecLabel, func(label libvirtxml.DomainSecLabel) bool {
		return label.Type == "static" && hypervisor.SecurityDriver(label.Model) != 0
	})
}

// SecurityDriver returns the driver whose label a domain has, or 0 if it has none or cannot be read.
func SecurityDriver(definition string) droverv1.SecurityDriver {
	d, err := parse(definition)
	if err != nil {
		return 0
	}
	return securityDriverOf(d)
}

func securityDriverOf(d *libvirtxml.Domain) (driver droverv1.SecurityDriver) {
	for _, label := range d.SecLabel {
		if label.Type != "none" {
			driver = cmp.Or(driver, hypervisor.SecurityDriver(label.Model))
		}
	}
	return driver
}
