package domain_test

import (
	"strings"
	"testing"

	"github.com/drover-kvm/drover/pkg/version"
)

func TestWhichVMsGetABalloon(t *testing.T) {
	for name, c := range map[string]struct {
		level      version.Level
		oldLibvirt bool
		pciDevices []string
		want       bool
	}{
		"a new one":                  {level: version.Operations, want: true},
		"one of an earlier level":    {level: version.Platform},
		"one on too old a libvirt":   {level: version.Operations, oldLibvirt: true},
		"one whose memory is pinned": {level: version.Operations, pciDevices: []string{"0000:3b:00.1"}},
	} {
		vm, here := assignment(nil), site()
		vm.HardwareLevel, vm.Spec.PciDevices = uint32(c.level), c.pciDevices
		here.CanReportFreePages = !c.oldLibvirt
		definition := define(t, vm, here)
		has, lacks := strings.Contains(definition, `freePageReporting="on"`), strings.Contains(definition, `<memballoon model="none"`)
		if has != c.want || lacks == c.want {
			t.Errorf("%s should have a balloon: %t, and is\n%s", name, c.want, definition)
		}
	}
}
