// Package watchdog lets a host fence itself.
//
// While the host has VMs that would fail over, a Keeper runs the kernel's watchdog, and feeds it only under a lease from the leader.
// The leader can therefore revoke the lease, wait, and know that the host has reset. That rests on three rules:
//
//   - A lease is counted from when it was asked for, so an answer that is slow to arrive extends nothing.
//   - The device is reported as armed only while this process has it open, with the timeout that was read back from it.
//   - The device is stopped only after the log has recorded this arming as disarmed. An agent that dies leaves it running.
package watchdog

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The defaults let a host outlast an election and a crash of its agent, and still fail over within 90 s.
const (
	DefaultTimeout = 10 * time.Second
	DefaultLease   = 30 * time.Second
)

// feedInterval is far shorter than any timeout.
const feedInterval = 500 * time.Millisecond

const (
	inherited = droverv1.WatchdogPhase_WATCHDOG_PHASE_UNSPECIFIED
	disarmed  = droverv1.WatchdogPhase_WATCHDOG_PHASE_DISARMED
	armed     = droverv1.WatchdogPhase_WATCHDOG_PHASE_ARMED
	unusable  = droverv1.WatchdogPhase_WATCHDOG_PHASE_UNUSABLE
)

// Device is a watchdog. None of its methods waits.
type Device interface {
	// Running reports whether it is counting down, and does not feed it. It returns an error if the device cannot be relied on.
	Running() (bool, error)
	// Open starts it if it is not running. Only one process can have it open.
	Open() error
	// SetTimeout asks for a timeout, which the device may round or ignore. Timeout returns the one that it has.
	SetTimeout(time.Duration)
	Timeout() (time.Duration, error)
	Feed() error
	// Stop ends the countdown and closes the device. After an error it is still open.
	Stop() error
}

// Settings is what an agent's configuration says of its watchdog.
type Settings struct {
	Device         Device
	Name           string
	Timeout, Lease time.Duration
}

// Warning says what the host's operator has agreed to.
func (s Settings) Warning() string {
	return fmt.Sprintf("while this host runs highly available VMs, it resets itself with all of its guests "+
		"if it cannot reach a quorum of the coordinators for %s", s.Lease)
}

// Config is what a Keeper is made from.
type Config struct {
	Settings
	// Now reads a monotonic clock.
	Now func() time.Time
	// Seed is random. It keeps this process's armings from being mistaken for another's.
	Seed   uint32
	Logger hclog.Logger
	// Changed is called whenever Status may have changed.
	Changed func()
}

// Keeper arms, feeds and disarms one device. It is safe for concurrent use. A nil Keeper is that of a host without a watchdog.
type Keeper struct {
	config Config

	mu wait.Monitor
	// status is replaced, never changed.
	status *droverv1.Watchdog
	// open is set while this process has the device, and stopping once the agent has been told to stop.
	open, stopping bool
	armings        uint32

	// asked has the time of each request that may yet be answered.
	asked       map[uint64]time.Time
	lastRequest uint64
	// lease is the latest, which ends at expiry. lapsed is set once its end has been logged.
	lease  *nodev1.Lease
	expiry time.Time
	lapsed bool
}

// New returns a Keeper that has looked at its device, and has not touched it.
func New(config Config) *Keeper {
	k := &Keeper{config: config, armings: config.Seed, asked: map[uint64]time.Time{}}
	k.look()
	return k
}

// Status returns what the host's report says of the watchdog.
func (k *Keeper) Status() *droverv1.Watchdog {
	if k == nil {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.status
}

// Inherited reports whether the device was found running, and has yet to be taken over. It fires unless a lease comes soon.
func (k *Keeper) Inherited() bool { return k != nil && k.Status().GetPhase() == inherited }

// Ask returns the number under which to ask for a lease now, or 0 if none is wanted.
func (k *Keeper) Ask() uint64 {
	if k == nil {
		return 0
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.config.Now()
	maps.DeleteFunc(k.asked, func(_ uint64, at time.Time) bool { return now.Sub(at) >= k.config.Lease })
	k.lastRequest++
	k.asked[k.lastRequest] = now
	return k.lastRequest
}

// Take accepts the leader's answer to a request, and acts on it.
func (k *Keeper) Take(lease *nodev1.Lease) {
	k.update(func() {
		asked, known := k.asked[lease.GetRequest()]
		if !known || lease.GetRequest() <= k.lease.GetRequest() {
			return
		}
		length := k.config.Lease
		// The leader goes by the log, which may have the shorter lease of an agent that has crashed.
		if recorded := lease.GetRecorded(); recorded.GetPhase() == armed {
			length = min(length, recorded.GetLease().AsDuration())
		}
		k.lease, k.expiry, k.lapsed = lease, asked.Add(length), false
		k.follow()
	})
}

// Feed feeds the device if it is open and the lease has not ended.
func (k *Keeper) Feed() {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case !k.open || k.lapsed:
	case !k.leased():
		k.lapsed = true
		k.config.Logger.Error("the lease has ended, so the watchdog will reset this host unless a leader renews it at once")
	default:
		if err := k.config.Device.Feed(); err != nil {
			k.config.Logger.Error("cannot feed the watchdog", "error", err)
		}
	}
}

// Run feeds the device until ctx ends. It leaves the device running, so an agent that stops on purpose calls Disarm first.
func (k *Keeper) Run(ctx context.Context) {
	for k != nil && wait.Sleep(ctx, feedInterval) {
		k.Feed()
	}
}

// Disarm returns once the device has been stopped for good, or ctx has ended. That takes a leader. Without one the host resets.
func (k *Keeper) Disarm(ctx context.Context) {
	if k == nil || k.BeginDisarming() {
		return
	}
	k.config.Logger.Info("waiting for the leader to record that the watchdog is disarmed")
	// If a device that this process has never opened has not fired by then, another program is feeding it.
	briefly, cancel := context.WithTimeout(ctx, k.config.Lease)
	defer cancel()
	if k.mu.Await(briefly, k.stopped) != nil {
		_ = k.mu.Await(ctx, func() bool { return !k.open }) // it fails only if the agent is being killed
	}
}

// BeginDisarming is Disarm without the wait. It reports whether the device has been stopped.
func (k *Keeper) BeginDisarming() (stopped bool) {
	k.update(func() {
		k.stopping = true
		if k.status.GetPhase() == armed {
			k.report(disarmed, "")
		}
		stopped = k.stopped()
	})
	return stopped
}

func (k *Keeper) update(change func()) {
	changed := false
	k.mu.Update(func() {
		before := k.status
		change()
		changed = !proto.Equal(before, k.status)
	})
	if changed {
		k.config.Changed()
	}
}

func (k *Keeper) leased() bool { return k.config.Now().Before(k.expiry) }

func (k *Keeper) stopped() bool { return !k.open && k.status.GetPhase() != inherited }

// report sets the status to one that the leader does not rely on.
func (k *Keeper) report(phase droverv1.WatchdogPhase, message string) {
	k.status = &droverv1.Watchdog{
		Phase: phase, Device: k.config.Name, Lease: durationpb.New(k.config.Lease), Arming: k.status.GetArming(), Message: message,
	}
}
