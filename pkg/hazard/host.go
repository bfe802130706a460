package hazard

import (
	"maps"
	"slices"
	"strconv"

	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func checkSecurityDriver(m *Move) result {
	switch guest, target := m.Guest.GetSecurityDriver(), m.Target.platform().GetSecurityDriver(); {
	case guest == droverv1.SecurityDriver_SECURITY_DRIVER_NONE || guest == 0 && !m.Live:
		return safe
	case guest == 0 || target == 0:
		return unknown
	case guest != target:
		return found("its security driver is %s, and the guest has a label of %s", spelling.Of(target), spelling.Of(guest))
	}
	return safe
}

func checkTPM(m *Move) result {
	return require(m.Guest.GetTpm(), m.Target.platform().Tpm, "it cannot emulate a TPM, and the guest has one")
}

func checkLibtpms(m *Move) result {
	switch source, target := m.Source.platform().GetLibtpmsVersion(), m.Target.platform().GetLibtpmsVersion(); {
	case !m.Guest.GetTpm():
		return safe
	case source == "" || target == "":
		return unknown
	case ParseVersion(target).release() < ParseVersion(source).release():
		return found("its libtpms %s may not read the state of a TPM from the source's %s", target, source)
	}
	return safe
}

// count returns the number in one of a host's hardware labels, and whether the host has any labels to go by.
func (h *Host) count(label string) (n uint32, known bool) {
	parsed, _ := strconv.ParseUint(h.Status.GetHardware()["hardware.drover/"+label], 10, 32) // none is left out
	return uint32(parsed), len(h.Status.GetHardware()) > 0
}

func checkHugePages(m *Move) (all result) {
	for _, size := range slices.Sorted(maps.Keys(m.Guest.GetHugePages())) {
		needed := m.Guest.GetHugePages()[size]
		if n, known := m.Target.count("hugepages-" + size); !known {
			all = all.and(unknown)
		} else if n < needed {
			all = all.and(found("it has %d huge pages of %s and the guest needs %d", n, size, needed))
		}
	}
	return all
}

func checkPinning(m *Move) (all result) {
	if needed := m.Guest.GetHostCpus(); needed > 0 {
		if capacity, err := quantity.ParseCPU(m.Target.Status.GetCapacity().GetCpu()); err != nil {
			all = unknown
		} else if n := uint32(capacity / quantity.CPU); n < needed {
			all = found("it has %s and the guest is pinned to CPU %d", spelling.Count(int(n), "CPU"), needed-1)
		}
	}
	if needed := m.Guest.GetNumaNodes(); needed > 1 {
		if n, known := m.Target.count("numa-nodes"); !known {
			all = all.and(unknown)
		} else if n < needed {
			all = all.and(found("it has %s and the guest is bound to node %d", spelling.Count(int(n), "NUMA node"), needed-1))
		}
	}
	return all
}

func checkOlderQEMU(m *Move) result {
	switch source, target := m.Source.qemu(), m.Target.qemu(); {
	case source == 0 || target == 0:
		return unknown
	case target.release() < source.release():
		return found("its QEMU %s is older than the source's %s, so the move may fail",
			m.Target.Status.GetQemuVersion(), m.Source.Status.GetQemuVersion())
	}
	return safe
}

func checkDiskTLS(m *Move) result {
	switch {
	case !m.CopiesDisks:
		return safe
	case m.Source.libvirt() == 0:
		return unknown
	case m.Source.libvirt() < V(8, 2, 0):
		return found("the source's libvirt %s may refuse its certificate for the copying of disks", m.Source.Status.GetLibvirtVersion())
	}
	return safe
}

// FencesItself reports whether a host has a watchdog that its agent can use.
func FencesItself(host *droverv1.HostStatus) bool {
	return host.GetWatchdog() != nil && host.GetWatchdog().GetPhase() != droverv1.WatchdogPhase_WATCHDOG_PHASE_UNUSABLE
}

func checkWatchdog(m *Move) result {
	if m.HighlyAvailable && FencesItself(m.Source.Status) && !FencesItself(m.Target.Status) {
		return found("it cannot fence itself as the source does, and the VM is highly available")
	}
	return safe
}
