package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/integration/lab/guest"
)

// deaths has the ways in which the guest can be made to fail.
var deaths = map[guest.Death]func() error{
	guest.Panic:  panicKernel,
	guest.Reboot: func() error { return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) },
	guest.Halt:   func() error { return unix.Reboot(unix.LINUX_REBOOT_CMD_HALT) },
}

// panicKernel panics, and keeps the kernel from rebooting afterwards.
func panicKernel() error {
	return errors.Join(os.WriteFile("/proc/sys/kernel/panic", []byte("0"), 0), os.WriteFile("/proc/sysrq-trigger", []byte("c"), 0))
}

// doom makes the guest fail as soon as it has migrated.
func doom(r *http.Request) ([]byte, error) {
	how := guest.Death(r.URL.Query().Get("how"))
	die := deaths[how]
	if die == nil {
		return nil, badRequest(fmt.Sprintf("how must be panic, reboot or halt, not %q", how))
	}
	// After a migration, QEMU has the network card announce itself, and the kernel tells that as a change of the link.
	links, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(links, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		return nil, errors.Join(err, unix.Close(links))
	}
	changes := os.NewFile(uintptr(links), "changes of links")
	go func() {
		err := awaitAnnouncement(changes)
		if err == nil {
			err = die()
		}
		fmt.Fprintln(os.Stderr, "drover-lab-guest: fail on purpose:", err)
	}()
	return nil, nil
}

func awaitAnnouncement(changes io.Reader) error {
	const notifyPeers = 4 // IFLA_EVENT_NOTIFY_PEERS of linux/if_link.h
	isAnnouncement := func(a syscall.NetlinkRouteAttr) bool {
		return a.Attr.Type == unix.IFLA_EVENT && binary.NativeEndian.Uint32(a.Value) == notifyPeers
	}
	for buffer := make([]byte, 2*pageSize); ; {
		n, err := changes.Read(buffer)
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for _, message := range messages {
			if attributes, _ := syscall.ParseNetlinkRouteAttr(&message); slices.ContainsFunc(attributes, isAnnouncement) {
				return nil
			}
		}
	}
}
