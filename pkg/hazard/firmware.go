package hazard

import (
	"maps"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// BIOS is the file of QEMU's that an x86 guest without UEFI starts from.
const BIOS = "bios-256k.bin"

// Firmware returns the image of a host's with which a guest can go on, or nil. A running guest needs code
// of the same size, and one that boots needs code that fits its variables. The guest's own path is preferred.
func Firmware(guest *droverv1.FirmwareImage, host *droverv1.HostPlatform, live bool) (best *droverv1.FirmwareImage) {
	for _, image := range host.GetFirmware() {
		fits := image.GetSize() == guest.GetSize()
		if !live {
			fits = image.GetVariablesSize() == guest.GetVariablesSize() || guest.GetVariablesSize() == 0
		}
		if fits && image.GetSecureBoot() == guest.GetSecureBoot() && (best == nil || image.GetPath() == guest.GetPath()) {
			best = image
		}
	}
	return best
}

func checkFirmware(m *Move) result {
	guest, images := m.Guest.GetFirmware(), m.Target.platform().GetFirmware()
	switch {
	case guest == nil:
		return safe
	case m.Live && guest.GetSize() == 0:
		return unknown
	case len(images) == 0 && (m.Target.Status.GetUefi() || m.Target.Status.GetAgentVersion() == "" || m.Target.Status.GetPlatform() == nil):
		return unknown
	case Firmware(guest, m.Target.platform(), m.Live) != nil:
		return safe
	case !m.Live:
		return found("it has no UEFI firmware that fits the guest's variables of %d bytes, as %s does", guest.GetVariablesSize(), guest.GetPath())
	}
	if i := slices.IndexFunc(images, func(image *droverv1.FirmwareImage) bool { return image.GetPath() == guest.GetPath() }); i >= 0 {
		return found("its firmware %s has %d bytes and the guest's has %d", guest.GetPath(), images[i].GetSize(), guest.GetSize())
	}
	return found("it has no firmware like the guest's %s, of %d bytes", guest.GetPath(), guest.GetSize())
}

func checkROMs(m *Move) (all result) {
	for _, name := range slices.Sorted(maps.Keys(m.Guest.GetRoms())) {
		guest := m.Guest.GetRoms()[name]
		switch target, reported := m.Target.platform().GetRoms()[name]; {
		case guest == 0 || !reported:
			all = all.and(unknown)
		case target == 0:
			all = all.and(found("its QEMU lacks the firmware %s", name))
		case target != guest:
			all = all.and(found("its firmware %s takes %d bytes and the guest's takes %d", name, target, guest))
		}
	}
	return all
}
