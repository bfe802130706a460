package domain

import (
	"slices"

	"libvirt.org/go/libvirtxml"
)

// smartcard is a card reader. It can migrate if it passes a remote client's card through, and not the host's own.
var smartcard = device{
	name:      "smartcard",
	migration: depends,
	boundTo: func(d *libvirtxml.Domain, _ HostNames) []string {
		onHost := func(s libvirtxml.DomainSmartcard) bool { return s.Passthrough == nil }
		return obstacleIf(slices.ContainsFunc(d.Devices.Smartcards, onHost), "the host's smartcard")
	},
}
