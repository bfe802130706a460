package objects

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (s *sheet) hostPlatform(p *droverv1.HostPlatform) {
	if p == nil {
		return
	}
	s.Line("Kernel", p.GetKernelVersion())
	s.Line("Security driver", spelling.Of(p.GetSecurityDriver()))
	s.Line("MTUs", env.Wrap(counts(p.GetMtus()))...)
	s.Line("Offloads", offloads(p.GetUdpSegmentation(), p.GetUdpTunnels(), p.GetRingReset())...)
	if p.GetUserfaultfd() {
		s.Line("Post-copy", "it can be a target")
	} else {
		s.Line("Post-copy", "its QEMU may not use userfaultfd; see drover-agent check")
	}
	var images []string
	for _, image := range p.GetFirmware() {
		images = append(images, describeFirmware(image))
	}
	s.Line("UEFI", images...)
}

func (s *sheet) guestPlatform(p *droverv1.GuestPlatform) {
	s.Line("Security driver", spelling.Of(p.GetSecurityDriver()))
	s.Line("MTUs", env.Wrap(counts(p.GetMtus()))...)
	s.Line("Offloads", offloads(p.GetUdpSegmentation(), p.GetUdpTunnels(), p.GetRingReset())...)
	s.Line("Huge pages", env.Wrap(counts(p.GetHugePages()))...)
	if p.GetFirmware() != nil {
		s.Line("UEFI", describeFirmware(p.GetFirmware()))
	}
	var files []string
	for _, file := range p.GetFiles() {
		name := cmp.Or(file.GetPath(), file.GetPool()+"/"+file.GetVolume())
		if file.GetSha256() != "" {
			name += fmt.Sprintf(" (SHA-256 %.12s)", file.GetSha256())
		}
		files = append(files, name)
	}
	s.Line("Reads", files...)
}

func describeFirmware(image *droverv1.FirmwareImage) string {
	return fmt.Sprintf("%s (%d bytes)", image.GetPath(), image.GetSize())
}

func counts(byName map[string]uint32) (words []string) {
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		words = append(words, fmt.Sprintf("%s=%d", name, byName[name]))
	}
	return words
}

func offloads(segmentation, tunnels, ringReset bool) (names []string) {
	if segmentation {
		names = append(names, "UDP segmentation")
	}
	if tunnels {
		names = append(names, "UDP tunnels")
	}
	if ringReset {
		names = append(names, "ring reset")
	}
	return names
}
