package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/agent/daemon"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/watchdog"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/spelling"
)

// platform says what the kernel and QEMU can give guests.
func (c *checklist) platform(facts *hypervisor.Facts) {
	p := facts.Platform
	if p == nil {
		return
	}
	c.item("kernel", p.GetKernelVersion()+", with the security driver "+spelling.Of(p.GetSecurityDriver()), nil, "")
	if size, listed := p.GetRoms()[hazard.BIOS]; listed && size == 0 {
		c.item("BIOS", "", errors.New("QEMU has no "+hazard.BIOS), "install seabios")
	}
	if image := hazard.Firmware(nil, p, false); image != nil {
		c.item("UEFI", fmt.Sprintf("%s, of %d bytes", image.GetPath(), image.GetSize()), nil, "")
	} else if !facts.UEFI {
		c.warn("UEFI", "there is no firmware for guests that ask for it", "install ovmf or, on Arm, qemu-efi-aarch64")
	}
	switch {
	case !p.GetUserfaultfd():
		c.warn("post-copy", "QEMU may not use userfaultfd, so migrations to this host do without post-copy",
			"echo vm.unprivileged_userfaultfd=1 >/etc/sysctl.d/60-qemu-postcopy.conf, and sysctl --system; "+
				"that opens the call to every user of the host")
	case hazard.CrashesOnResume(facts.LibvirtVersion):
		c.warn("post-copy", "libvirt "+facts.LibvirtVersion+" cannot resume a post-copy to this host whose link breaks",
			"upgrade libvirt to 11.4 or later")
	default:
		c.item("post-copy", "QEMU may use userfaultfd", nil, "")
	}
}

// pools proves that a guest could use a new volume in each pool.
func (c *checklist) pools(ctx context.Context, config *daemon.Config, facts *hypervisor.Facts) {
	for _, name := range slices.Sorted(maps.Keys(config.Pools)) {
		pool := config.Pools[name]
		id, err := storage.WithTimeout(ctx, func(ctx context.Context) (string, error) { return config.KnownPools().Check(ctx, name, pool) })
		if err != nil {
			c.item("pool "+name, "", err,
				"make or mount its directory; for Ceph, try rbd ls; for storage that was replaced on purpose, run drover pool accept")
			continue
		}
		diagnosis, err := storage.WithTimeout(ctx, func(ctx context.Context) (storage.Diagnosis, error) { return tryPool(ctx, pool, facts) })
		tried := ", which QEMU's user can use"
		if facts.Platform == nil {
			tried = "; without libvirt, it was tried only as root"
		}
		found := "storage " + cmp.Or(id, "that the agent has yet to see") + tried
		c.item("pool "+name, found, err, cmp.Or(diagnosis.Remedy, "mend its server, or the link to it"))
		if err != nil {
			continue
		}
		for _, warning := range diagnosis.Warnings {
			c.warn("pool "+name, warning.Problem, warning.Remedy)
		}
	}
}

// tryPool returns a pool's diagnosis, and an error if a guest could not use the pool.
func tryPool(ctx context.Context, pool storage.Pool, facts *hypervisor.Facts) (storage.Diagnosis, error) {
	diagnosis := pool.Diagnose(*cmp.Or(facts.QEMUUser, new(hypervisor.User)), facts.Platform.GetSecurityDriver())
	if diagnosis.Problem != nil {
		return diagnosis, diagnosis.Problem
	}
	return diagnosis, pool.Try(ctx, facts.QEMUUser)
}

// watchdog does not open the device, as that would start it.
func (c *checklist) watchdog(w *watchdog.Settings) {
	if w != nil {
		_, err := w.Device.Running()
		c.item("watchdog", w.Name+"; "+w.Warning(), err, "do that, or remove watchdog from the configuration")
	}
}
