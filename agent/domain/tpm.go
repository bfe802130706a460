package domain

import (
	"errors"
	"slices"

	"libvirt.org/go/libvirtxml"
)

// tpm is a Trusted Platform Module. It can migrate if it is emulated.
var tpm = device{
	name:      "TPM",
	migration: depends,
	boundTo: func(d *libvirtxml.Domain, _ HostNames) []string {
		physical := func(t libvirtxml.DomainTPM) bool { return t.Backend != nil && t.Backend.Emulator == nil }
		return obstacleIf(slices.ContainsFunc(d.Devices.TPMs, physical), "a TPM of the host's")
	},
	adopt: func(d *libvirtxml.Domain, into *adopter) {
		if hasEmulatedTPM(d) {
			into.warn("the state of its TPM is in no pool, so it follows a live migration but not a boot on another host")
		}
	},
}

func isEmulated(t libvirtxml.DomainTPM) bool { return t.Backend != nil && t.Backend.Emulator != nil }

func hasEmulatedTPM(d *libvirtxml.Domain) bool {
	return slices.ContainsFunc(d.Devices.TPMs, isEmulated)
}

// checkTPMState refuses a domain whose TPM would lose its state once the domain is transient.
func checkTPMState(d *libvirtxml.Domain) error {
	for _, t := range d.Devices.TPMs {
		if isEmulated(t) && t.Backend.Emulator.PersistentState != "yes" {
			return errors.New("libvirt would delete the state of its emulated TPM when it next stops; " +
				"give the TPM's backend persistent_state='yes', and restart the domain")
		}
	}
	return nil
}
