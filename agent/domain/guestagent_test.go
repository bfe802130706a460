package domain_test

import (
	"strings"
	"testing"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/version"
)

func TestWhichVMsGetAnAgentsChannelAndEntropy(t *testing.T) {
	for name, c := range map[string]struct {
		level  version.Level
		wanted *bool
		want   bool
	}{
		"a new one":              {level: version.Operations, want: true},
		"a new one that refuses": {level: version.Operations, wanted: new(false)},
		"an older one":           {level: version.Platform},
		"an older one that asks": {level: version.Platform, wanted: new(true), want: true},
	} {
		vm := assignment(nil)
		vm.HardwareLevel, vm.Spec.GuestAgent, vm.Spec.Entropy = uint32(c.level), c.wanted, c.wanted
		definition := define(t, vm, site())
		if strings.Contains(definition, hypervisor.AgentChannel) != c.want || strings.Contains(definition, "<rng") != c.want {
			t.Errorf("%s should have them: %t, and is\n%s", name, c.want, definition)
		}
	}
}
