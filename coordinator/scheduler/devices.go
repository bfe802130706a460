package scheduler

import (
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The rules about a guest's devices.
const (
	Devices  Rule = "devices"
	Firmware Rule = "firmware"
)

// moorings returns what ties a VM to one host.
func (v *subject) moorings() []string {
	moorings := slices.Clone(v.status.GetAdoption().GetObstacles())
	if devices := v.hardware.GetPciDevices(); v.migrating() && len(devices) > 0 {
		moorings = append(moorings, "it has the PCI device "+strings.Join(devices, " and ")+" assigned to it")
	}
	if c := object.Condition(v.vm, internalSnapshots); c != nil && v.migrating() {
		moorings = append(moorings, c.GetMessage())
	}
	if object.HostBound(v.vm) {
		moorings = append(moorings, "a drive has been pointed at a file outside its pool")
	}
	return moorings
}

// mooredTo returns the one host that a VM can be on, or "" if it is free.
func (v *subject) mooredTo() string {
	switch {
	case len(v.moorings()) == 0:
		return ""
	case v.migrating():
		return v.source.Name
	case object.HostBound(v.vm):
		return v.status.GetLastHost()
	default:
		return v.status.GetAdoption().GetHost()
	}
}

var devicesFilter = filter{
	rule:    Devices,
	lasting: true,
	static:  true,
	applies: func(v *subject) bool { return v.mooredTo() != "" },
	passes:  func(v *subject, h *host) bool { return h.Name == v.mooredTo() },
	reasons: func(v *subject, _ *host) (reasons []string) {
		for _, mooring := range v.moorings() {
			reasons = append(reasons, "the VM cannot leave "+v.mooredTo()+", as "+mooring)
		}
		return reasons
	},
	brief: func(v *subject, _ *host) string { return "are not " + v.mooredTo() + " (which it cannot leave)" },
}

func (v *subject) needsUEFI() bool {
	return v.hardware.GetBoot().GetFirmware() == droverv1.Firmware_FIRMWARE_UEFI && v.status.GetAdoption() == nil
}

var firmwareFilter = filter{
	rule:    Firmware,
	lasting: true,
	static:  true,
	applies: (*subject).needsUEFI,
	passes:  func(_ *subject, h *host) bool { return h.Status().GetUefi() || !h.Reported() },
	reasons: because("it has no UEFI firmware for guests; install OVMF"),
	brief:   briefly("lack UEFI firmware"),
}
