package inprocess

import (
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
)

// Upgrade gives a host another QEMU, which lacks some CPU features, and waits until the cluster knows.
func (h *Host) Upgrade(qemuVersion string, loses ...string) {
	h.cluster.Tell("%s is upgraded to QEMU %s", h, qemuVersion)
	h.libvirt.Upgrade(func(facts *hypervisor.Facts) {
		facts.QEMUVersion = qemuVersion
		facts.CPU.Features = facts.CPU.Features.Minus(cpu.NewSet(loses...))
	})
	h.cluster.Await(h.Name+" has reported its upgrade", func() bool { return h.Status().GetQemuVersion() == qemuVersion })
}
