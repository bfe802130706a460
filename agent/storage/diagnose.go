package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Diagnosis is what a pool can tell about its own set-up, for drover-agent check.
type Diagnosis struct {
	// Problem is set if guests are known to be unable to use the pool.
	Problem error
	// Remedy is the fix for Problem or, without one, the likely fix if Try fails.
	Remedy   string
	Warnings []Warning
}

// Warning is a risk that does not keep guests from using a pool.
type Warning struct{ Problem, Remedy string }

// Diagnose implements Pool.
func (r RBD) Diagnose(_ hypervisor.User, driver droverv1.SecurityDriver) Diagnosis {
	diagnosis := Diagnosis{Remedy: "put the key in a libvirt secret, and give its UUID as the pool's rbd.secret"}
	if r.Secret == "" && driver == droverv1.SecurityDriver_SECURITY_DRIVER_APPARMOR {
		diagnosis.Problem = errors.New("AppArmor keeps QEMU from Ceph's keyring")
	}
	return diagnosis
}

// Diagnose implements Pool.
func (d Directory) Diagnose(qemu hypervisor.User, driver droverv1.SecurityDriver) Diagnosis {
	if !d.Remote() {
		return Diagnosis{Remedy: "make its directory writable by root, and run chmod o+x on it and its parents"}
	}
	if driver == droverv1.SecurityDriver_SECURITY_DRIVER_SELINUX {
		if allowed, err := os.ReadFile("/sys/fs/selinux/booleans/virt_use_nfs"); err == nil && strings.HasPrefix(string(allowed), "0") {
			return Diagnosis{Problem: errors.New("SELinux keeps QEMU from NFS"), Remedy: "setsebool -P virt_use_nfs on"}
		}
	}
	return Diagnosis{
		Remedy: fmt.Sprintf("on the server, run chown %d:%d and chmod o+x on the exported directory, and export it rw; "+
			"QEMU's user needs the same IDs on every host", qemu.UID, qemu.GID),
		Warnings: nfsWarnings(d.mount()),
	}
}

// mount returns the mount that holds the pool, or an empty one if that cannot be found.
func (d Directory) mount() *procfs.MountInfo {
	found := new(procfs.MountInfo)
	path, errPath := filepath.EvalSymlinks(d.Path)
	mounts, err := procfs.GetMounts()
	if err != nil || errPath != nil {
		return found
	}
	for _, m := range mounts {
		if strings.HasPrefix(path+"/", strings.TrimSuffix(m.MountPoint, "/")+"/") && len(m.MountPoint) >= len(found.MountPoint) {
			found = m
		}
	}
	return found
}

// nfsWarnings lists the mount options that weaken QEMU's lock on a disk, or that lose writes.
func nfsWarnings(mount *procfs.MountInfo) (warnings []Warning) {
	if !strings.HasPrefix(mount.FSType, "nfs") {
		return nil
	}
	has := func(option string) bool {
		_, set := mount.SuperOptions[option]
		return set
	}
	if locks := mount.SuperOptions["local_lock"]; has("nolock") || locks == "all" || locks == "posix" {
		warnings = append(warnings, Warning{
			"its locks do not reach the server, so QEMU cannot tell that another host has a disk open", "mount it without nolock and local_lock",
		})
	} else if mount.SuperOptions["vers"] == "3" {
		warnings = append(warnings, Warning{
			"NFSv3 keeps a dead host's locks until it is back, so its VMs cannot fail over", "mount it with vers=4.2",
		})
	}
	if has("soft") || has("softerr") {
		warnings = append(warnings, Warning{"a soft mount gives guests I/O errors whenever the server is slow", "mount it with hard"})
	}
	return warnings
}
