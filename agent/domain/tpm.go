package domain

import (
	"errors"
	"slices"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/pkg/cpu"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// tpm is a Trusted Platform Module. It can migrate if it is emulated. Package tpm keeps the state of Drover's own in a pool.
var tpm = device{
	name:      "TPM",
	field:     "tpm",
	migration: depends,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) error {
		if !vm.GetSpec().GetTpm() {
			return nil
		}
		// libvirt would otherwise delete the state with the transient domain, before its last change had been saved.
		emulator := &libvirtxml.DomainTPMBackendEmulator{Version: "2.0", PersistentState: "yes"}
		d.Devices.TPMs = []libvirtxml.DomainTPM{{Model: "tpm-crb", Backend: &libvirtxml.DomainTPMBackend{Emulator: emulator}}}
		if site.CPU.Architecture != cpu.X86 {
			d.Devices.TPMs[0].Model = "tpm-tis"
		}
		return nil
	},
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
