package probe

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// The flags of TUNSETOFFLOAD, from linux/if_tun.h.
const (
	checksums       = 0x01
	tcpSegmentation = 0x02 | 0x04
	udpSegmentation = 0x20 | 0x40
	udpTunnels      = 0x80 | 0x100
)

// offloads asks the kernel as QEMU does, on a tap device that lasts for a moment and is never up.
// It asks once, as the answer holds until the host reboots.
var offloads = sync.OnceValues(func() (segmentation, tunnels *bool) {
	tap, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil
	}
	defer func() { _ = unix.Close(tap) }() // nothing was written
	request, err := unix.NewIfreq("drover-probe%d")
	if err != nil {
		return nil, nil
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if unix.IoctlIfreq(tap, unix.TUNSETIFF, request) != nil {
		return nil, nil
	}
	accepts := func(flags int) *bool {
		err := unix.IoctlSetInt(tap, unix.TUNSETOFFLOAD, checksums|flags)
		if err != nil && !errors.Is(err, unix.EINVAL) {
			return nil
		}
		return new(err == nil)
	}
	return accepts(udpSegmentation), accepts(tcpSegmentation | udpTunnels)
})
