package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/integration/lab/guest"
)

const card = "eth0"

func boot() error {
	for dir, filesystem := range map[string]string{"/dev": "devtmpfs", "/proc": "proc", "/sys": "sysfs"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(filesystem, dir, filesystem, 0, ""); err != nil {
			return fmt.Errorf("mount %s: %w", dir, err)
		}
	}
	if err := loadModules(func(name string) bool { return !isPanicDriver(name) }); err != nil {
		return err
	}
	// The kernel hands init the parameters that it does not know as environment variables.
	if address := os.Getenv(guest.AddressParameter); address != "" {
		if err := joinNetwork(address); err != nil {
			return fmt.Errorf("give %s the address %s: %w", card, address, err)
		}
	}
	return nil
}

// isPanicDriver picks the modules that are loaded only on request, because with them libvirt ends a guest that panics.
func isPanicDriver(name string) bool { return strings.Contains(name, "pvpanic") }

func loadModules(wanted func(name string) bool) error {
	const dir = "/modules"
	modules, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, module := range modules {
		if !wanted(module.Name()) {
			continue
		}
		object, err := os.ReadFile(filepath.Join(dir, module.Name()))
		if err != nil {
			return err
		}
		if err := unix.InitModule(object, ""); err != nil {
			return fmt.Errorf("load %s: %w", module.Name(), err)
		}
	}
	return nil
}

func joinNetwork(cidr string) error {
	ip, subnet, err := net.ParseCIDR(cidr)
	if err != nil {
		return err
	}
	// An earlier guest may have had this address with another MAC, so announce it on coming up.
	if err := os.WriteFile("/proc/sys/net/ipv4/conf/all/arp_notify", []byte("1"), 0); err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq(card)
	if err != nil {
		return err
	}
	set := func(what uint, value []byte) error {
		if err := request.SetInet4Addr(value); err != nil {
			return err
		}
		return unix.IoctlIfreq(socket, what, request)
	}
	if err := errors.Join(set(unix.SIOCSIFADDR, ip.To4()), set(unix.SIOCSIFNETMASK, subnet.Mask)); err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
