package lab

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
)

func TestGuestAddressesAreStableAndDistinct(t *testing.T) {
	const names, callers = 300, 4
	l := &Lab{dir: layout(t.TempDir())}
	touch(t, l.dir.path(guestsFile))

	var seen [callers][names]string
	var calls sync.WaitGroup
	for caller := range callers {
		calls.Go(func() {
			for i := range names {
				n := (i + caller*names/callers) % names
				vm, err := l.Guest(fmt.Sprintf("vm-%d", n))
				seen[caller][n] = vm.GetMetadata().GetAnnotations()[AddressAnnotation]
				if err != nil || !strings.HasSuffix(vm.GetSpec().GetBoot().GetCmdline(), "="+seen[caller][n]+"/16") {
					t.Errorf("got %v, %v; want a guest that boots with its annotation's address", vm, err)
				}
			}
		})
	}
	calls.Wait()

	distinct := map[string]bool{}
	for _, addresses := range seen {
		if addresses != seen[0] {
			t.Error("two callers got different addresses for one name")
		}
		for _, address := range addresses {
			distinct[address] = true
		}
	}
	if len(distinct) != names {
		t.Errorf("%d names share %d addresses", names, len(distinct))
	}
}

func TestGuestRefusesBadInput(t *testing.T) {
	l := &Lab{dir: layout(t.TempDir())}
	for name, memory := range map[string]string{"two words": "1Gi", "../up": "1Gi", "": "1Gi", "tiny": "192", "vague": "lots"} {
		if _, err := l.Guest(name, WithMemory(memory)); !errors.As(err, new(UsageError)) {
			t.Errorf("Guest(%q) with %s: got %v, want a usage error", name, memory, err)
		}
	}
}
