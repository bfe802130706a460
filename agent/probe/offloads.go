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

// From linux/vhost.h and linux/virtio_config.h.
const (
	vhostGetFeatures = 0x8008af00
	ringResetFeature = 1 << 40
)

// resetsRings reports whether the network back end can reset a virtqueue, or returns nil if that is unknown. Under KVM, libvirt
// uses vhost-net if it is there. QEMU's own back end always can.
func resetsRings(qemu QEMU) *bool {
	if qemu.Emulates {
		return new(true)
	}
	vhost, err := unix.Open("/dev/vhost-net", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) {
		return new(true)
	} else if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(vhost) }() // nothing was written
	features, err := unix.IoctlGetInt(vhost, vhostGetFeatures)
	if err != nil {
		return nil
	}
	return new(features&ringResetFeature != 0)
}

// offloads reports which UDP offloads the kernel supports. Like QEMU, it tries them on a tap device, which exists for a moment and
// is never up. The answer holds until the host reboots.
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
