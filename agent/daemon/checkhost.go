package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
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
			"echo vm.unprivileged_userfaultfd=1 >/etc/sysctl.d/60-qemu-postcopy.conf, and sysctl --system; that opens the call to every user of the host")
	case hazard.CrashesOnResume(facts.LibvirtVersion):
		c.warn("post-copy", "libvirt "+facts.LibvirtVersion+" cannot resume a post-copy to this host whose link breaks", "upgrade libvirt to 11.4 or later")
	default:
		c.item("post-copy", "QEMU may use userfaultfd", nil, "")
	}
}

// pools proves of each that a guest could use a new volume in it.
func (c *checklist) pools(ctx context.Context, config *Config, facts *hypervisor.Facts) {
	for _, name := range slices.Sorted(maps.Keys(config.Pools)) {
		pool := config.Pools[name]
		remedy := "make or mount its directory; for Ceph, try rbd ls; for storage that was replaced on purpose, run drover pool accept"
		id, err := within(ctx, func(ctx context.Context) (string, error) { return config.knownPools().Check(ctx, name, pool) })
		if err == nil {
			remedy, err = within(ctx, func(ctx context.Context) (string, error) { return tryPool(ctx, pool, facts) })
		}
		found := "storage " + cmp.Or(id, "that the agent has yet to see") + ", which QEMU's user can use"
		if facts.Platform == nil {
			found = "storage " + cmp.Or(id, "that the agent has yet to see") + "; without libvirt, it was tried only as root"
		}
		c.item("pool "+name, found, err, cmp.Or(remedy, "mend its server, or the link to it"))
		if dir, ok := pool.(storage.Directory); ok && err == nil {
			c.mount(name, dir)
		}
	}
}

// tryPool also returns what would mend a failure.
func tryPool(ctx context.Context, pool storage.Pool, facts *hypervisor.Facts) (remedy string, err error) {
	qemu, driver := cmp.Or(facts.QEMUUser, new(hypervisor.User)), facts.Platform.GetSecurityDriver()
	switch pool := pool.(type) {
	case storage.RBD:
		remedy = "put the key in a libvirt secret, and give its UUID as the pool's rbd.secret"
		if pool.Secret == "" && driver == droverv1.SecurityDriver_SECURITY_DRIVER_APPARMOR {
			return remedy, errors.New("AppArmor keeps QEMU from Ceph's keyring")
		}
	case storage.Directory:
		remedy = "make its directory writable by root, and run chmod o+x on it and its parents"
		if !pool.Remote() {
			break
		}
		remedy = fmt.Sprintf("on the server, run chown %d:%d and chmod o+x on the exported directory, and export it rw; QEMU's user needs the same IDs on every host", qemu.UID, qemu.GID)
		if allowed, err := os.ReadFile("/sys/fs/selinux/booleans/virt_use_nfs"); err == nil && driver == droverv1.SecurityDriver_SECURITY_DRIVER_SELINUX && strings.HasPrefix(string(allowed), "0") {
			return "setsebool -P virt_use_nfs on", errors.New("SELinux keeps QEMU from NFS")
		}
	}
	return remedy, pool.Try(ctx, facts.QEMUUser)
}

// mount warns of the options of NFS that weaken QEMU's lock on a disk, or lose writes.
func (c *checklist) mount(name string, dir storage.Directory) {
	path, errPath := filepath.EvalSymlinks(dir.Path)
	mounts, err := procfs.GetMounts()
	if err != nil || errPath != nil {
		return
	}
	mount := new(procfs.MountInfo)
	for _, m := range mounts {
		if strings.HasPrefix(path+"/", strings.TrimSuffix(m.MountPoint, "/")+"/") && len(m.MountPoint) >= len(mount.MountPoint) {
			mount = m
		}
	}
	if !strings.HasPrefix(mount.FSType, "nfs") {
		return
	}
	has := func(option string) bool { _, set := mount.SuperOptions[option]; return set }
	if locks := mount.SuperOptions["local_lock"]; has("nolock") || locks == "all" || locks == "posix" {
		c.warn("pool "+name, "its locks do not reach the server, so QEMU cannot tell that another host has a disk open", "mount it without nolock and local_lock")
	} else if mount.SuperOptions["vers"] == "3" {
		c.warn("pool "+name, "NFSv3 keeps a dead host's locks until it is back, so its VMs cannot fail over", "mount it with vers=4.2")
	}
	if has("soft") || has("softerr") {
		c.warn("pool "+name, "a soft mount gives guests I/O errors whenever the server is slow", "mount it with hard")
	}
}
