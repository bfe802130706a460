// Package probe finds out what a host's kernel and QEMU can give guests, where libvirt does not say.
//
// It asks the kernel or reads the files that QEMU would, as distributions backport too much for
// version numbers to tell. A fact that it cannot find out is left unknown.
package probe

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/hazard"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// QEMU is what libvirt says of the host's QEMU.
type QEMU struct {
	Program, Version, LibvirtVersion string
	Architecture                     cpu.Architecture
	MachineType                      string
	RunsAsRoot, Emulates             bool
	SecurityDriver                   droverv1.SecurityDriver
}

// Prober caches the answers that can change only with QEMU's version. The zero value is ready to use.
type Prober struct {
	mu       sync.Mutex
	version  string
	dataDirs []string
}

// Platform describes the host, except for its networks and whether it can emulate a TPM.
func (p *Prober) Platform(ctx context.Context, qemu QEMU) *droverv1.HostPlatform {
	platform := ReadFiles(os.DirFS("/"), qemu, p.findDataDirs(ctx, qemu))
	platform.UdpSegmentation, platform.UdpTunnels = offloads()
	platform.RingReset = resetsRings(qemu)
	return platform
}

// ReadFiles returns the part of Platform that can be read from the files under root. dataDirs is where QEMU looks for its ROMs.
func ReadFiles(root fs.FS, qemu QEMU, dataDirs []string) *droverv1.HostPlatform {
	return &droverv1.HostPlatform{
		KernelVersion:  read(root, "proc/sys/kernel/osrelease"),
		SecurityDriver: qemu.SecurityDriver,
		Userfaultfd:    new(mayUseUserfaultfd(root, qemu)),
		Firmware:       firmware(root, qemu),
		Roms:           roms(root, qemu, dataDirs),
		LibtpmsVersion: libtpmsVersion(root),
		TimeZone:       timeZone(root),
		Apicv:          read(root, "sys/module/kvm_intel/parameters/enable_apicv") == "Y",
	}
}

func (p *Prober) findDataDirs(ctx context.Context, qemu QEMU) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.version != qemu.Version {
		output, err := exec.CommandContext(ctx, qemu.Program, "-L", "help").Output()
		if err != nil {
			return nil
		}
		p.version, p.dataDirs = qemu.Version, strings.Split(strings.TrimSpace(string(output)), "\n")
	}
	return p.dataDirs
}

// mayUseUserfaultfd reports whether QEMU can get a userfaultfd, which post-copy needs. There are three ways.
func mayUseUserfaultfd(root fs.FS, qemu QEMU) bool {
	unprivileged := read(root, "proc/sys/vm/unprivileged_userfaultfd")
	_, noDevice := fs.Stat(root, "dev/userfaultfd")
	switch {
	case unprivileged == "1":
		return true
	case noDevice == nil && hazard.ParseVersion(qemu.LibvirtVersion) >= hazard.V(10, 1, 0) &&
		hazard.ParseVersion(qemu.Version) >= hazard.V(8, 0, 0):
		return true // libvirt gives each QEMU the device
	default:
		// Root needs CAP_SYS_PTRACE, which a security driver takes away. A kernel without the sysctl has no userfaultfd.
		return unprivileged != "" && qemu.RunsAsRoot && qemu.SecurityDriver == droverv1.SecurityDriver_SECURITY_DRIVER_NONE
	}
}

func timeZone(root fs.FS) string {
	file, _ := fs.ReadLink(root, "etc/localtime") // a copy of the file does not tell its zone
	_, zone, _ := strings.Cut(file, "zoneinfo/")
	return strings.TrimPrefix(zone, "Etc/")
}

func libtpmsVersion(root fs.FS) string {
	const name = "libtpms.so."
	for _, pattern := range []string{"usr/lib/*-linux-gnu/", "usr/lib64/"} {
		if found, _ := fs.Glob(root, pattern+name+"*.*.*"); len(found) > 0 { // it fails only for a bad pattern
			return strings.TrimPrefix(filepath.Base(found[0]), name)
		}
	}
	return ""
}

// read returns "" for a file that cannot be read.
func read(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return strings.TrimSpace(string(data))
}

// size returns the size of the file at an absolute path, or 0 if there is none.
func size(root fs.FS, path string) uint32 {
	info, err := fs.Stat(root, strings.TrimPrefix(filepath.Clean(path), "/"))
	if err != nil {
		return 0
	}
	return uint32(info.Size())
}
