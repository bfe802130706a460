package index

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Classifier gives the same number to hosts that would boot the same guest.
type Classifier struct {
	// examples has, for each number, the facts that some host had when it got that number.
	examples []*Details
	numbers  Memo[int]
}

// Numbers returns the number of each host, by its Index. All are below count.
func (c *Classifier) Numbers(x *Index) (numbers []int, count int) {
	numbers, _ = c.numbers.Values(x, c.numberOf)
	return numbers, len(c.examples)
}

func (c *Classifier) numberOf(h *Host) int {
	number := slices.IndexFunc(c.examples, func(example *Details) bool { return alike(example, h.Details) })
	if number < 0 {
		number = len(c.examples)
		c.examples = append(c.examples, &Details{Host: h.Host, DefaultCPU: h.DefaultCPU})
	}
	return number
}

func alike(a, b *Details) bool {
	sameCPU := a.CPU.Identical(&b.CPU.CPU) && a.CPU.Catalog == b.CPU.Catalog && a.DefaultCPU == b.DefaultCPU
	x, y := a.Status(), b.Status()
	return sameCPU && x.GetAccelerator() == y.GetAccelerator() && slices.Equal(x.GetMachineTypes(), y.GetMachineTypes()) &&
		samePlatform(x.GetPlatform(), y.GetPlatform())
}

// samePlatform reports whether two hosts would give a baseline the same choices.
func samePlatform(a, b *droverv1.HostPlatform) bool {
	sameImage := func(x, y *droverv1.FirmwareImage) bool { return proto.Equal(x, y) }
	if a == b || a == nil || b == nil {
		return a == b
	}
	sameOffloads := a.GetUdpSegmentation() == b.GetUdpSegmentation() && a.GetUdpTunnels() == b.GetUdpTunnels() &&
		a.GetRingReset() == b.GetRingReset()
	return sameOffloads && maps.Equal(a.GetMtus(), b.GetMtus()) && slices.EqualFunc(a.GetFirmware(), b.GetFirmware(), sameImage)
}
