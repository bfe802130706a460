package sim

import (
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/agent/watchdog"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/pki"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// mostDrift is how far each clock's rate may be from the true one. Two can then differ by nearly the 5% that the leader allows for.
	mostDrift = 0.024
	// instant is the step in which time passes for watchdogs.
	instant = 500 * time.Millisecond
)

// clock is a monotonic clock that runs a little fast or slow.
type clock struct {
	world *world
	rate  float64
}

func (w *world) newClock() clock { return clock{w, 1 + mostDrift*pick(w, []float64{-1, -1, 0, 1, 1})} }

func (c clock) now() time.Time {
	return beginning.Add(time.Duration(float64(c.world.now.Sub(beginning)) * c.rate))
}

// feeder is the agent's real Keeper, and its end of the device.
type feeder struct {
	*watchdog.Keeper
	*model.WatchdogFile
	// While stalled is set, a feed does not reach the device, and sets stuck. The agent has frozen just after looking at its lease.
	stalled, stuck bool
}

// device is the feeder as its Keeper sees it.
type device struct {
	*model.WatchdogFile
	feeder *feeder
}

func (d device) Feed() error {
	if d.feeder.stalled {
		d.feeder.stuck = true
		return nil
	}
	return d.WatchdogFile.Feed()
}

func (h *host) startKeeper() {
	f := &h.agent.feeder
	f.WatchdogFile = h.watchdog.ForProcess()
	if !h.watchdogs {
		return
	}
	// An operator may have edited the settings since the last agent crashed.
	settings := watchdog.Settings{
		Device:  device{f.WatchdogFile, f},
		Timeout: pick(h.world, []time.Duration{5, 10, 15}) * time.Second, Lease: pick(h.world, []time.Duration{25, 30, 60}) * time.Second,
	}
	f.Keeper = watchdog.New(watchdog.Config{
		Settings: settings, Now: h.clock.now, Seed: h.random.Uint32(), Logger: hclog.NewNullLogger(), Changed: func() {},
	})
}

// pass lets time go by. Agents feed their watchdogs meanwhile, and hosts reset.
func (w *world) pass(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		w.now = w.now.Add(instant)
		for _, h := range w.hosts {
			if h.on && w.watchdogs {
				h.runWatchdog()
			}
		}
	}
}

func (h *host) runWatchdog() {
	left, running := h.watchdog.Left()
	switch a := h.agent; {
	case !running:
	case left <= 0:
		h.tell("the watchdog of %s fires", h.name)
		h.Seen["reset"]++
		h.powerOff()
	case a == nil:
	case left > 2*instant || h.calm || h.chance(30):
		if !a.frozen {
			a.feeder.Keeper.Feed()
		}
		if !h.calm && hostctl.Fencing(h.state.Host(h.name)) && h.chance(2) {
			h.freezeAgent()
		}
	// The agent does its worst at the last moment: it completes a feed, or dies, which is one more.
	case a.feeder.stuck:
		h.Seen["late feed"]++
		a.feeder.stuck = false
		h.must(a.feeder.WatchdogFile.Feed())
	default:
		h.crashAgent()
	}
}

func (h *host) freezeAgent() {
	if a := h.agent; a != nil && !a.frozen && h.watchdogs {
		h.tell("the agent of %s is frozen", h.name)
		a.frozen, a.feeder.stalled = true, true
		a.feeder.Keeper.Feed()
		a.feeder.stalled = false
	}
}

// stopAgent has an agent disarm. It exits at its next step after that.
func (h *host) stopAgent() {
	if a := h.agent; a != nil && !a.frozen && h.watchdogs {
		h.tell("the agent of %s is asked to stop", h.name)
		a.stopping = true
		a.feeder.BeginDisarming()
	}
}

// askLease sends a request along with a heartbeat. The answer is worked out at once, and may then be on its way for long.
func (h *host) askLease(s *stream) {
	if h.agent.frozen || !h.watchdogs {
		return
	}
	if lease := hostctl.Lease(h.state, h.name, s.latest.GetHost().GetBootId(), h.agent.feeder.Ask()); lease != nil {
		s.leases = append(s.leases, lease)
	}
}

func (h *host) takeLease(s *stream) {
	var next *nodev1.Lease
	next, s.leases = s.leases[0], s.leases[1:]
	h.agent.feeder.Take(next)
	if h.agent.stopping && h.agent.feeder.BeginDisarming() {
		h.Seen["orderly stop"]++
		h.crashAgent()
	}
}

// fenceTheLiving has an operator fence a host whose agent has a fresh lease, which is when the margin matters most. Only a host that
// is not ready can be fenced, so its libvirtd dies first.
func (w *world) fenceTheLiving() {
	h := w.victim()
	s := h.stream()
	if !w.watchdogs || !s.live() || h.agent.frozen || w.cut[link(h.name, controlPlane)] {
		return
	}
	h.excuseBound()
	h.setDown(true)
	s.up, s.reported = nil, h.report()
	s.latest = s.reported
	w.readReport(h, s)
	if s.live() {
		h.askLease(s)
		w.send(func(t *txn.Turn) error {
			t.As(pki.Identity{Role: pki.Admin, Name: pick(w, []string{"", "operator", "operator"})}) // one without a name can be called off
			defer t.As(pki.Identity{})
			_, err := hostctl.Fence(t, &droverv1.FenceRequest{Host: h.name})
			return err
		})
	}
	if fence := w.state.Host(h.name).Status().GetFence(); w.chance(70) {
		w.lull = w.now.Add(fence.GetWatchdogWait().AsDuration())
	}
}

// awaitWatchdog takes a host for fenced once the leader's clock has come to the end of the wait.
func (w *world) awaitWatchdog(try *fenceTry) {
	if !try.made {
		try.made = true
		w.must(w.turn(func(t *txn.Turn) error {
			return hostctl.FenceTried(t, try.host.name, try.attempt, errors.New("it has no BMC"))
		}))
		return
	}
	wait := try.attempt.GetWatchdogWait().AsDuration()
	if recorded := w.state.Host(try.host.name).Status().GetWatchdog(); w.sabotage == NoMargin {
		wait = recorded.GetLease().AsDuration() + recorded.GetTimeout().AsDuration()
	}
	if w.clock.now().Sub(try.began) >= wait {
		w.Seen["fenced by its watchdog"]++
		w.must(w.turn(func(t *txn.Turn) error { return hostctl.WatchdogFired(t, try.host.name, try.attempt) }))
	}
}
