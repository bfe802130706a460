package watchdog_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/watchdog"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// device rounds a timeout up to 16 s.
type device struct {
	running, open, busy bool
	timeout             time.Duration
	feeds               int
}

func (d *device) Running() (bool, error)          { return d.running, nil }
func (d *device) SetTimeout(time.Duration)        { d.timeout = 16 * time.Second }
func (d *device) Timeout() (time.Duration, error) { return d.timeout, nil }
func (d *device) Feed() error                     { d.feeds++; return nil }
func (d *device) Stop() error                     { d.running, d.open = false, false; return nil }

func (d *device) Open() error {
	if d.busy {
		return errors.New("it is busy")
	}
	d.running, d.open = true, true
	return nil
}

type rig struct {
	*testing.T
	*watchdog.Keeper
	device *device
	now    time.Time
}

func start(t *testing.T, d *device) *rig {
	r := &rig{T: t, device: d, now: time.Unix(0, 0)}
	r.Keeper = watchdog.New(watchdog.Config{
		Settings: watchdog.Settings{Device: d, Timeout: watchdog.DefaultTimeout, Lease: watchdog.DefaultLease},
		Now:      func() time.Time { return r.now }, Logger: hclog.NewNullLogger(), Changed: func() {},
	})
	return r
}

func (r *rig) renew(needed bool, recorded *droverv1.Watchdog) {
	r.Take(&nodev1.Lease{Request: r.Ask(), Needed: needed, Recorded: recorded})
}

func (r *rig) is(phase string, open bool) {
	r.Helper()
	if got := spelling.Of(r.Status().GetPhase()); got != phase || r.device.open != open {
		r.Fatalf("it reports %q, and open is %t; want %q and %t", got, r.device.open, phase, open)
	}
}

func (r *rig) feedsAfter(d time.Duration) bool {
	r.now = r.now.Add(d)
	before := r.device.feeds
	r.Feed()
	return r.device.feeds > before
}

func TestItIsArmedOnlyWhenNeededWithTheDevicesOwnTimeout(t *testing.T) {
	r := start(t, new(device))
	r.renew(false, nil)
	r.is("Disarmed", false)
	r.renew(true, r.Status())
	r.is("Armed", true)
	if got := r.Status().GetTimeout().AsDuration(); got != 16*time.Second {
		t.Errorf("it reports a timeout of %s", got)
	}
}

func TestALeaseCountsFromItsRequest(t *testing.T) {
	r := start(t, new(device))
	request := r.Ask()
	r.now = r.now.Add(25 * time.Second)
	r.Take(&nodev1.Lease{Request: request, Needed: true})
	if !r.feedsAfter(4*time.Second) || r.feedsAfter(time.Second) {
		t.Error("the lease has not ended 30 s after its request")
	}
	r.Take(&nodev1.Lease{Request: request, Needed: true})
	if r.feedsAfter(0) {
		t.Error("the same answer has served twice")
	}
	r.renew(true, r.Status())
	if !r.feedsAfter(0) {
		t.Error("a new lease has not saved the host")
	}
}

func TestItStopsOnlyOnceThisArmingIsRecordedAsDisarmed(t *testing.T) {
	r := start(t, new(device))
	before := r.Status()
	r.renew(true, before)
	arming := r.Status()
	if r.BeginDisarming() {
		t.Fatal("it has stopped by itself")
	}
	// The report of the arming may still be on its way into the log.
	for _, stale := range []*droverv1.Watchdog{nil, before, arming} {
		r.renew(true, stale)
		r.is("Disarmed", true)
	}
	r.renew(true, r.Status())
	r.is("Disarmed", false)
	r.renew(true, r.Status())
	r.is("Disarmed", false)
}

func TestAfterACrashItKeepsToWhatTheLogHas(t *testing.T) {
	r := start(t, &device{running: true, timeout: 6 * time.Second})
	recorded := &droverv1.Watchdog{Phase: droverv1.WatchdogPhase_WATCHDOG_PHASE_ARMED, Lease: durationpb.New(25 * time.Second)}
	late := r.Ask()
	r.now = r.now.Add(26 * time.Second)
	r.Take(&nodev1.Lease{Request: late, Needed: true, Recorded: recorded})
	r.is("", false)

	r.renew(true, recorded)
	r.is("Armed", true)
	if r.device.timeout != 6*time.Second || r.feedsAfter(25*time.Second) {
		t.Errorf("it has outlasted the recorded lease, or changed the timeout to %s", r.device.timeout)
	}
}

func TestADeviceThatAnotherProgramFeedsIsNeverArmed(t *testing.T) {
	r := start(t, &device{running: true, busy: true})
	r.renew(true, nil)
	r.is("Unusable", false)
}

func TestWhatSysfsSaysOfADevice(t *testing.T) {
	dev := t.TempDir()
	for _, name := range []string{"watchdog", "watchdog1", "watchdog2", "null"} {
		if err := os.WriteFile(filepath.Join(dev, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	sys := fstest.MapFS{}
	for name, facts := range map[string][2]string{
		"watchdog0": {"0", "active"}, "watchdog1": {"0", "inactive"}, "watchdog2": {"1", "inactive"},
	} {
		sys["class/watchdog/"+name+"/nowayout"] = &fstest.MapFile{Data: []byte(facts[0] + "\n")}
		sys["class/watchdog/"+name+"/state"] = &fstest.MapFile{Data: []byte(facts[1] + "\n")}
	}
	for _, test := range []struct {
		name, problem string
		running       bool
	}{
		{"watchdog", "", true}, {"watchdog1", "", false}, {"watchdog2", "nowayout=0", false},
		{"null", "is not a watchdog", false}, {"watchdog3", "load the driver", false},
	} {
		running, err := (&watchdog.KernelDevice{Path: filepath.Join(dev, test.name), Sys: sys}).Running()
		if running != test.running || (err == nil) != (test.problem == "") || err != nil && !strings.Contains(err.Error(), test.problem) {
			t.Errorf("%s: got %t, %v", test.name, running, err)
		}
	}
}
