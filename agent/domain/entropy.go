package domain

import (
	"libvirt.org/go/libvirtxml"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const entropySlot = 0x13

// entropy is a source of random numbers, which keeps a guest from waiting for them when it boots.
var entropy = device{
	name:      "entropy source",
	field:     "entropy",
	hotPlug:   true,
	migration: always,
	define: func(d *libvirtxml.Domain, vm *nodev1.Assignment, site *Site) error {
		if getsHelper(vm, vm.GetSpec().Entropy) {
			d.Devices.RNGs = []libvirtxml.DomainRNG{{Model: "virtio", Backend: hostsEntropy(), Address: site.slot(entropySlot)}}
		}
		return nil
	},
}

// hostsEntropy never blocks, and a guest cannot use it up.
func hostsEntropy() *libvirtxml.DomainRNGBackend {
	return &libvirtxml.DomainRNGBackend{Random: &libvirtxml.DomainRNGBackendRandom{Device: "/dev/urandom"}}
}
