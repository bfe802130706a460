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

// reasons returns what ties a VM to one host.
func (v *subject) pinReasons() []string {
	reasons := slices.Clone(v.status.GetAdoption().GetObstacles())
	if devices := v.hardware.GetPciDevices(); v.migrating() && len(devices) > 0 {
		reasons = append(reasons, "it has the PCI device "+strings.Join(devices, " and ")+" assigned to it")
	}
	if c := object.Condition(v.vm, internalSnapshots); c != nil && v.migrating() {
		reasons = append(reasons, c.GetMessage())
	}
	if object.HostBound(v.vm) {
		reasons = append(reasons, "a drive has been pointed at a file outside its pool")
	}
	return reasons
}

// pinnedTo returns the one host that a VM can be on, or "" if it is free.
func (v *subject) pinnedTo() string {
	switch {
	case len(v.pinReasons()) == 0:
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
	applies: func(v *subject) bool { return v.pinnedTo() != "" },
	passes:  func(v *subject, h *host) bool { return h.Name == v.pinnedTo() },
	reasons: func(v *subject, _ *host) (reasons []string) {
		for _, reason := range v.pinReasons() {
			reasons = append(reasons, "the VM cannot leave "+v.pinnedTo()+", as "+reason)
		}
		return reasons
	},
	brief: func(v *subject, _ *host) string { return "are not " + v.pinnedTo() + " (which it cannot leave)" },
}

func (v *subject) needsUEFI() bool {
	return v.hardware.GetBoot().GetFirmware() == droverv1.Firmware_FIRMWARE_UEFI && v.status.GetAdoption() == nil
}

var firmwareFilter = filter{
	rule:    Firmware,
	lasting: true,
	static:  true,
	applies: (*subject).needsUEFI,
	passes: func(v *subject, h *host) bool {
		images := h.Status().GetPlatform().GetFirmware()
		return !h.Reported() || h.Status().GetUefi() && (!v.hardware.GetBoot().GetSecureBoot() || slices.ContainsFunc(images, v.suits))
	},
	reasons: func(_ *subject, h *host) []string {
		if h.Status().GetUefi() {
			return one("it has no UEFI firmware with Secure Boot and enrolled keys; install such a build of OVMF")
		}
		return one("it has no UEFI firmware for guests; install OVMF")
	},
	brief: briefly("lack UEFI firmware"),
}

// suits reports whether the VM's first boot can use some firmware.
func (v *subject) suits(image *droverv1.FirmwareImage) bool {
	secure := v.hardware.GetBoot().GetSecureBoot()
	return image.GetSecureBoot() == secure && (!secure || image.GetEnrolledKeys())
}
