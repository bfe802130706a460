package libvirt

import (
	"testing"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

func TestZstdIsUsedOnlyWhereLibvirtTakesIt(t *testing.T) {
	for name, c := range map[string]struct {
		mode    hypervisor.Mode
		version uint64
		want    bool
	}{
		"asked for":         {hypervisor.Mode{Zstd: true, Connections: 2}, 9_004_000, true},
		"not asked for":     {hypervisor.Mode{Connections: 2}, 11_003_000, false},
		"on one connection": {hypervisor.Mode{Zstd: true, Connections: 1}, 11_003_000, false},
		"on libvirt 9.0":    {hypervisor.Mode{Zstd: true, Connections: 2}, 9_000_000, false},
	} {
		if got := usesZstd(c.mode, c.version); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
