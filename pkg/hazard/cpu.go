package hazard

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/cpu"
)

// unnamed returns those of some features that a host's libvirt is known to have no names for.
func (h *Host) unnamed(features cpu.Set) cpu.Set {
	switch {
	case h.CPU.Catalog.Complete():
		return features.Minus(h.CPU.Names())
	case h.libvirt().before(V(9, 1, 0)):
		return features.Common(cpu.Recent()).Minus(h.CPU.Features)
	default:
		return cpu.Set{}
	}
}

func checkFeatureNames(m *Move) result {
	sameLibvirt := m.Source.Status.GetCpuCatalog() != "" && m.Source.Status.GetCpuCatalog() == m.Target.Status.GetCpuCatalog()
	if sameLibvirt || !m.CPU.Architecture.HasModels() {
		return safe
	}
	named := cpu.NewSet(m.Guest.GetDisabledCpuFeatures()...).Plus(cpu.NewSet(m.Guest.GetRequiredCpuFeatures()...))
	if m.CPU.Mode != cpu.Passthrough {
		named = named.Plus(cpu.Needs(m.CPU.Features))
	} else if named.Empty() {
		return safe
	}
	if unnamed := m.Target.unnamed(named); !unnamed.Empty() {
		return found("its libvirt %s has no name for %s, which the guest's definition mentions", m.Target.Status.GetLibvirtVersion(), unnamed)
	}
	compared := m.Guest.GetLibvirtVersion() != "" && m.Target.CPU.Catalog.Complete()
	if source := m.Source.libvirt(); compared || source != 0 && m.Target.libvirt() >= source {
		return safe
	}
	return unknown
}

// PassthroughCPU returns a host-passthrough guest's CPU in the names of a target's libvirt. A feature that
// only one libvirt has a name for is no difference between hosts with the same silicon and microcode.
// booted describes the libvirt under which the guest's CPU was recorded.
func PassthroughCPU(guest cpu.CPU, booted, target *Host) cpu.CPU {
	if !passesThroughTwin(&guest, target) {
		return guest
	}
	surplus := target.CPU.Features.Minus(guest.Features).Minus(guest.Masked)
	lacking := guest.Features.Minus(target.CPU.Features)
	guest.Features = guest.Features.Plus(booted.invisible(surplus, target)).Minus(target.invisible(lacking, booted))
	return guest
}

// passesThroughTwin reports whether a guest is host-passthrough, and a host has the silicon and microcode that it booted on.
func passesThroughTwin(guest *cpu.CPU, host *Host) bool {
	return guest.Mode == cpu.Passthrough && guest.Signature != "" && guest.Signature == host.CPU.Signature &&
		guest.Microcode == host.CPU.Microcode
}

// invisible returns those of another host's features that this one's libvirt could not report if it had them.
func (h *Host) invisible(features cpu.Set, other *Host) cpu.Set {
	if !h.CPU.Catalog.Complete() && h.libvirt().before(other.libvirt()) {
		return features.Common(cpu.Recent())
	}
	return h.unnamed(features)
}

// checkPassthroughFeatures leaves out the sub-features of vmx, which QEMU had for years before libvirt named them.
func checkPassthroughFeatures(m *Move) result {
	if !passesThroughTwin(&m.CPU, &m.Target) {
		return safe
	}
	names := m.Target.invisible(m.CPU.Features.Minus(m.Target.CPU.Features), &m.Source).Names()
	doubtful := cpu.NewSet(slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "vmx-") })...)
	switch source, target := m.Source.qemu().release(), m.Target.qemu().release(); {
	case doubtful.Empty():
		return safe
	case source == 0 || target == 0:
		return unknown
	case target < source:
		return found("it does not report %s, which the guest has had since it booted, and its QEMU %s is older",
			doubtful, m.Target.Status.GetQemuVersion())
	}
	return safe
}

func checkPassthroughKernel(m *Move) result {
	switch source, target := m.Source.platform().GetKernelVersion(), m.Target.platform().GetKernelVersion(); {
	case m.CPU.Mode != cpu.Passthrough:
		return safe
	case source == "" || target == "":
		return unknown
	case source != target:
		return found("its kernel is %s and the source's is %s, which a host-passthrough guest may notice", target, source)
	}
	return safe
}

func checkPKULeak(m *Move) result {
	switch {
	case !m.Source.CPU.Features.Has("pku") || m.CPU.Features.Has("pku"):
		return safe
	case m.Source.kernel() == 0:
		return unknown
	case m.Source.kernel() < V(5, 17, 0):
		return found("the source's kernel %s may have leaked the state of PKU into the guest, which could then hang",
			m.Source.platform().GetKernelVersion())
	}
	return safe
}

func checkAPICvTimer(m *Move) result {
	switch {
	case m.Target.kernel() == 0 && m.Target.CPU.Vendor == "Intel":
		return unknown
	case m.Target.platform().GetApicv() && m.Target.kernel().within(V(6, 3, 0), V(6, 5, 13)):
		return found("its kernel %s may lose a timer interrupt of the guest's under APICv", m.Target.platform().GetKernelVersion())
	}
	return safe
}

func checkAddressWidth(m *Move) result {
	const widest = 48 // such machine types give no more
	switch guest, target := min(m.Source.CPU.AddressBits, widest), m.Target.CPU.AddressBits; {
	case !strings.Contains(m.MachineType, "-rhel") && !strings.HasSuffix(m.MachineType, "-hpb"):
		return safe
	case guest == 0 || target == 0:
		return unknown
	case target < guest:
		return found("it has %d physical address bits, and the machine type %s may have given the guest %d", target, m.MachineType, guest)
	}
	return safe
}

func checkNestedVMX(m *Move) result {
	first, fixed := V(9, 10, 0), V(10, 2, 0)
	switch source, target := m.Source.libvirt(), m.Target.libvirt(); {
	case !m.CPU.Features.Has("vmx") || m.CPU.Mode == cpu.Passthrough:
		return safe
	case source == 0 || target == 0:
		return unknown
	case target.within(first, fixed) && !source.within(first, fixed), source.within(first, fixed) && target < first:
		return found("its libvirt %s and the source's %s disagree on the sub-features of the guest's vmx",
			m.Target.Status.GetLibvirtVersion(), m.Source.Status.GetLibvirtVersion())
	}
	return safe
}

func checkHT(m *Move) result {
	switch source, target := m.Source.qemu(), m.Target.qemu(); {
	case !m.Guest.GetMultiCore() || m.CPU.Mode == cpu.Passthrough || m.Target.libvirt() >= V(11, 10, 0):
		return safe
	case source == 0 || target == 0:
		return unknown
	case (source < V(10, 0, 0)) != (target < V(10, 0, 0)):
		return found("its QEMU %s and the source's %s disagree on the feature ht for a guest with several cores",
			m.Target.Status.GetQemuVersion(), m.Source.Status.GetQemuVersion())
	}
	return safe
}

func checkPDCM(m *Move) result {
	// Under 10.1.0 the guest may lack both, and gain one on the target.
	concerned := cmp.Or(m.CPU.Features.Has("pdcm"), m.CPU.Features.Has("arch-capabilities"), m.Source.qemu() == V(10, 1, 0))
	switch source, target := m.Source.qemu(), m.Target.qemu(); {
	case !concerned:
		return safe
	case source == 0 || target == 0:
		return unknown
	case (source == V(10, 1, 0)) != (target == V(10, 1, 0)):
		return found("its QEMU %s and the source's %s may disagree on pdcm and arch-capabilities",
			m.Target.Status.GetQemuVersion(), m.Source.Status.GetQemuVersion())
	}
	return safe
}
