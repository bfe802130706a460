package meter_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/meter"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// machine has a guest that uses half a CPU and writes 1000 bytes a second, and one that hangs. The first's QEMU is too
// busy to be asked in the second half minute, and is another process in the third minute.
type machine struct{ began time.Time }

func (m machine) HostCounters() (hypervisor.HostCounters, error) {
	return hypervisor.HostCounters{CPU: 2 * time.Since(m.began)}, nil
}

func (m machine) GuestCounters(ctx context.Context, uid string) (hypervisor.GuestCounters, error) {
	if uid == "hung" {
		<-ctx.Done()
		return hypervisor.GuestCounters{}, ctx.Err()
	}
	age, process := time.Since(m.began), 1
	if age > 2*time.Minute {
		age, process = time.Hour+age, 2
	}
	counters := hypervisor.GuestCounters{Process: process, CPU: age / 2}
	if age < 30*time.Second || age > time.Minute {
		counters.Disks = &hypervisor.DiskCounters{Written: uint64(age.Milliseconds())}
	}
	return counters, nil
}

func TestRatesHoldAcrossAHungGuestABusyQEMUAndANewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &meter.Meter{
			Source: machine{time.Now()}, Logger: hclog.NewNullLogger(),
			Guests: func() map[string]string { return map[string]string{"web": "web", "hung": "hung"} },
		}
		go m.Run(t.Context())
		seen := map[*nodev1.LoadSample]bool{}
		for range 180 {
			time.Sleep(time.Second)
			if sample := m.Sample(); sample != nil {
				seen[sample] = true
			}
		}
		writing, without := 0, 0
		for sample := range seen {
			if sample.GetCpu() != 2000 || len(sample.GetGuests()) > 1 {
				t.Fatalf("got %v", sample)
			} else if len(sample.GetGuests()) == 0 {
				without++
				continue
			}
			guest := sample.GetGuests()[0]
			if written := guest.GetTraffic().GetDiskWrite(); guest.GetCpu() != 500 || written != 0 && written != 1000 {
				t.Errorf("got %v", guest)
			} else if written != 0 {
				writing++
			}
		}
		if writing < 10 || without != 1 {
			t.Errorf("%d samples have the disk, and %d lack the guest", writing, without)
		}
	})
}
