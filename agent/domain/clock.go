package domain

import (
	"cmp"
	"slices"

	"libvirt.org/go/libvirtxml"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const localTime = "localtime"

func clockOf(spec *droverv1.VirtualMachineSpec) *libvirtxml.DomainClock {
	if spec.GetClock() == droverv1.Clock_CLOCK_LOCAL_TIME {
		return &libvirtxml.DomainClock{Offset: localTime}
	}
	return &libvirtxml.DomainClock{Offset: "utc"}
}

func showsLocalTime(d *libvirtxml.Domain) bool {
	return d.Clock != nil && (d.Clock.Offset == localTime || d.Clock.Basis == localTime)
}

// fixTSC makes a guest's TSC run at one frequency on every host. A guest that relies on the frequency migrates only then.
func fixTSC(d *libvirtxml.Domain, kHz uint32) {
	d.Clock.Timer = append(slices.DeleteFunc(d.Clock.Timer, isTSC), libvirtxml.DomainTimer{Name: "tsc", Frequency: uint64(kHz) * 1000})
}

func isTSC(t libvirtxml.DomainTimer) bool { return t.Name == "tsc" }

// fixedTSC returns that frequency in kHz, or 0.
func fixedTSC(d *libvirtxml.Domain) uint32 {
	for _, timer := range cmp.Or(d.Clock, new(libvirtxml.DomainClock)).Timer {
		if isTSC(timer) {
			return uint32(timer.Frequency / 1000)
		}
	}
	return 0
}
