package domain

import (
	"slices"

	"libvirt.org/go/libvirtxml"
)

// memoryModule is a DIMM, an NVDIMM or the like. It can migrate unless a file of the host's backs it.
var memoryModule = device{
	name:      "memory module",
	hotPlug:   true,
	migration: depends,
	boundTo: func(d *libvirtxml.Domain, _ HostNames) []string {
		inFile := func(m libvirtxml.DomainMemorydev) bool { return m.Source != nil && m.Source.Path != "" }
		return obstacleIf(slices.ContainsFunc(d.Devices.Memorydevs, inFile), "memory in a file of the host's")
	},
}
