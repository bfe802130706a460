package control_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func armedHost(t *testing.T) *cluster {
	c := newCluster(t)
	c.join("a", "Nehalem", "4Gi")
	c.refresh("a", func(status *droverv1.HostStatus) {
		status.Watchdog = &droverv1.Watchdog{
			Phase: droverv1.WatchdogPhase_WATCHDOG_PHASE_ARMED, Lease: durationpb.New(30 * time.Second), Timeout: durationpb.New(10 * time.Second),
		}
	})
	return c
}

// watchdogWait has an operator fence the host, and returns the wait for its watchdog.
func (c *cluster) watchdogWait() time.Duration {
	c.silence("a")
	_, err := call(c, hostctl.Fence, &droverv1.FenceRequest{Host: "a"})
	c.ok(err)
	return c.fenceOf("a").GetWatchdogWait().AsDuration()
}

func TestOnlyABootWhoseArmingIsOnRecordIsFencedByItsWatchdog(t *testing.T) {
	reports := func(boot string, watchdog *droverv1.Watchdog) func(*cluster) {
		return func(c *cluster) {
			c.refresh("a", func(status *droverv1.HostStatus) { status.BootId, status.Watchdog = boot, watchdog })
		}
	}
	restored := func(c *cluster) {
		var err error
		c.state, err = restore.Restore(c.save(), c.state, "test", c.now, [32]byte{})
		c.ok(err)
	}
	for name, test := range map[string]struct {
		then func(*cluster)
		want time.Duration
	}{
		"nothing":                           {func(*cluster) {}, 65 * time.Second},
		"a crash of the agent":              {reports("1", new(droverv1.Watchdog)), 65 * time.Second},
		"a reboot, with the device running": {reports("2", new(droverv1.Watchdog)), 0},
		"an agent without a watchdog":       {reports("1", nil), 0},
		"a disarming":                       {reports("1", &droverv1.Watchdog{Phase: droverv1.WatchdogPhase_WATCHDOG_PHASE_DISARMED}), 0},
		"a restore":                         {restored, 0},
	} {
		c := armedHost(t)
		test.then(c)
		if got := c.watchdogWait(); got != test.want {
			t.Errorf("after %s, the wait is %s", name, got)
		}
	}
}

func TestALeaseIsForOneBootAndEndsWithItsFence(t *testing.T) {
	c := armedHost(t)
	if lease := hostctl.Lease(c.state, "a", "1", 7); lease.GetRequest() != 7 || lease.GetNeeded() {
		t.Errorf("got %v", lease)
	}
	if lease := hostctl.Lease(c.state, "a", "2", 7); lease != nil {
		t.Errorf("another boot gets %v", lease)
	}
	c.refused(c.remove(state.KindHost, "a"), apierror.WrongPhase, "its watchdog is still armed")
	c.run("web", "1Gi", "highlyAvailable: true", "a")
	if !hostctl.Lease(c.state, "a", "1", 8).GetNeeded() {
		t.Error("a highly available VM needs no watchdog")
	}
	c.watchdogWait()
	if lease := hostctl.Lease(c.state, "a", "1", 9); lease != nil {
		t.Errorf("a host that is being fenced gets %v", lease)
	}
}
