package cpuxml

import (
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
)

// Custom returns the <cpu> of a domain that has a model with these changes, and no other.
func Custom(model string, require, disable cpu.Set) *libvirtxml.DomainCPU {
	return &libvirtxml.DomainCPU{
		Mode:     "custom",
		Match:    "exact",
		Model:    &libvirtxml.DomainCPUModel{Fallback: "forbid", Value: model},
		Features: Features(require, disable),
	}
}

// Features returns <feature> elements, sorted within each policy.
func Features(require, disable cpu.Set) []libvirtxml.DomainCPUFeature {
	var features []libvirtxml.DomainCPUFeature
	for _, name := range require.Names() {
		features = append(features, libvirtxml.DomainCPUFeature{Policy: "require", Name: name})
	}
	for _, name := range disable.Names() {
		features = append(features, libvirtxml.DomainCPUFeature{Policy: "disable", Name: name})
	}
	return features
}
