package host

import (
	"context"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/quantity"
)

func TestVMsAreOfferedWhatTheHostAndItsRunningForeignDomainsLeave(t *testing.T) {
	const giB = 1 << 30
	store, err := storage.Open(storage.Config{Media: storage.Media(t.TempDir())})
	if err != nil {
		t.Fatal(err)
	}
	h := New(Config{
		Reserved: quantity.Resources{CPU: quantity.CPU, Memory: giB}, CPUOvercommit: 4, MemoryOvercommit: 1.5, Sys: fstest.MapFS{}, Store: store,
	})
	facts := &hypervisor.Facts{CPUs: 8, Memory: 16 * giB}
	for running, want := range map[int64]string{3 * giB: "18Gi", 20 * giB: "0"} {
		status := h.describe(t.Context(), facts, []hypervisor.ForeignDomain{{Running: true, Memory: running}, {Memory: 8 * giB}}, false)
		if got := status.GetAllocatable(); got.GetCpu() != "28" || got.GetMemory() != want {
			t.Errorf("with %d GiB in foreign use, VMs get %v, want 28 CPUs and %s", running/giB, got, want)
		}
	}
}

func TestAGuestsPortIsNotAnUplink(t *testing.T) {
	bridge, uplinks := Network{Bridge: "br0"}.mtus([]netlink.Link{
		&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0", Index: 2, MTU: 1400}},
		&netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{MasterIndex: 2, MTU: 1400}},
		&netlink.Device{LinkAttrs: netlink.LinkAttrs{MasterIndex: 2, MTU: 9000}},
		&netlink.Device{LinkAttrs: netlink.LinkAttrs{MasterIndex: 2, MTU: 8000}},
		&netlink.Device{LinkAttrs: netlink.LinkAttrs{MasterIndex: 3, MTU: 1500}},
	})
	if bridge != 1400 || uplinks != 8000 {
		t.Errorf("got %d for the bridge and %d for its uplinks", bridge, uplinks)
	}
}

// slowLibvirt describes the host at once, unless it hangs.
type slowLibvirt struct {
	hypervisor.Hypervisor
	hangs bool
}

func (l slowLibvirt) Facts(ctx context.Context) (*hypervisor.Facts, error) {
	if l.hangs {
		<-ctx.Done()
		return nil, hypervisor.ErrUnavailable
	}
	return new(hypervisor.Facts), nil
}

func TestASlowListingIsAwaitedOnlyWhileLibvirtLives(t *testing.T) {
	for _, c := range []struct {
		lockedFor, want time.Duration
		hangs, fails    bool
	}{
		{lockedFor: 100 * time.Second, want: 100 * time.Second},
		{lockedFor: time.Hour, want: 2 * time.Minute, fails: true},
		{lockedFor: time.Hour, want: time.Minute, hangs: true, fails: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			store, err := storage.Open(storage.Config{Media: storage.Media(t.TempDir())})
			if err != nil {
				t.Fatal(err)
			}
			began := time.Now()
			err = New(Config{Hypervisor: slowLibvirt{hangs: c.hangs}, Store: store}).AwaitListing(t.Context(), func(ctx context.Context) error {
				wait.Sleep(ctx, c.lockedFor-time.Since(began))
				return ctx.Err()
			})
			if took := time.Since(began); took != c.want || (err != nil) != c.fails {
				t.Errorf("%+v took %s, with the error %v", c, took, err)
			}
		})
	}
}
