package hazard

import (
	"cmp"
	"slices"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// FollowsTSC reports whether some enlightenments of Hyper-V make a guest rely on the frequency of its TSC.
func FollowsTSC(enlightenments []string) bool {
	return slices.Contains(enlightenments, "reenlightenment") || slices.Contains(enlightenments, "frequencies")
}

func checkHyperV(m *Move) result {
	offered := m.Target.platform().GetHyperv()
	missing := slices.DeleteFunc(slices.Clone(m.Guest.GetHyperv()), func(name string) bool { return slices.Contains(offered, name) })
	switch {
	case len(missing) == 0 || m.Target.Status.GetAccelerator() == droverv1.Accelerator_ACCELERATOR_EMULATION:
		return safe // the emulator takes any, and gives none
	case len(offered) == 0:
		return unknown
	default:
		return found("it lacks Hyper-V's %s", spelling.List(missing, "and"))
	}
}

func checkHyperVTSC(m *Move) result {
	guest, target := cmp.Or(m.Guest.GetTscKhz(), m.Source.CPU.TSCKHz), &m.Target.CPU
	switch {
	case !FollowsTSC(m.Guest.GetHyperv()) || m.Target.Status.GetAccelerator() == droverv1.Accelerator_ACCELERATOR_EMULATION:
		return safe
	case m.Guest.GetTscKhz() == 0 && m.Guest.GetLibvirtVersion() != "" && slices.Contains(m.Guest.GetHyperv(), "reenlightenment"):
		return found("the guest has Hyper-V's reenlightenment and no fixed frequency of its TSC, which QEMU does not migrate")
	case guest == 0 || target.TSCKHz == 0:
		return unknown
	case !target.CanRunTSCAt(guest):
		return found("its TSC runs at %d kHz and cannot be scaled, and Hyper-V's enlightenments tie the guest to %d kHz", target.TSCKHz, guest)
	}
	return safe
}

func checkTimeZone(m *Move) result {
	switch source, target := m.Source.platform().GetTimeZone(), m.Target.platform().GetTimeZone(); {
	case !m.Guest.GetLocalTime():
		return safe
	case source == "" || target == "":
		return unknown
	case source != target:
		return found("its time zone is %s and the source's is %s, and the guest's clock shows local time", target, source)
	}
	return safe
}
