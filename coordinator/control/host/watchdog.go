package host

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	disarmed = droverv1.WatchdogPhase_WATCHDOG_PHASE_DISARMED
	armed    = droverv1.WatchdogPhase_WATCHDOG_PHASE_ARMED
	unusable = droverv1.WatchdogPhase_WATCHDOG_PHASE_UNUSABLE
)

const (
	// lateFeeds is how often a watchdog can be fed after the lease has ended, each time just before it would have fired. An agent can
	// freeze between looking at its lease and feeding, and Linux feeds a watchdog once more when the process that has it open dies.
	lateFeeds = 2
	// driftPercent is how much faster the leader's clock may run than the host's and its watchdog's.
	driftPercent = 5
	// resetDelay is the time from the watchdog's firing until no guest runs.
	resetDelay = 2 * time.Second
)

// resetTime returns how long a host can run after its lease has been revoked: the lease, the timeout and a margin.
func resetTime(w *droverv1.Watchdog) time.Duration {
	exact := w.GetLease().AsDuration() + (1+lateFeeds)*w.GetTimeout().AsDuration()
	return (exact + exact*driftPercent/100 + resetDelay + time.Second - 1).Truncate(time.Second)
}

// Lease answers a request from one boot of a host, or returns nil if that boot gets no lease. s must be a committed state that was
// read after the request had arrived and a quorum had confirmed the leader. Every lease has then been asked for before its revocation.
func Lease(s *state.State, name, boot string, request uint64) *nodev1.Lease {
	h := s.Host(name)
	if h == nil || h.Status().GetBootId() != boot || Fencing(h) || h.Fenced() {
		return nil
	}
	needed := s.Level() >= version.Operations && needsWatchdog(s, name)
	return &nodev1.Lease{Request: request, Needed: needed, Recorded: h.Status().GetWatchdog()}
}

// needsWatchdog counts the VMs that are on their way to the host too, so that they arrive on an armed one.
func needsWatchdog(s *state.State, host string) bool {
	for vm := range s.VMsOn(host) {
		if wouldFailOver(s, vm) {
			return true
		}
	}
	for m := range s.MigrationsOn(host) {
		if vm := s.VMWithUID(m.GetStatus().GetVmUid()); vm != nil && wouldFailOver(s, vm) {
			return true
		}
	}
	return false
}

// recordWatchdog stores what an agent says of its watchdog. The host's status must still have the boot of the report before.
func recordWatchdog(d *txn.Draft, host *droverv1.Host, facts *droverv1.HostStatus) {
	status := host.GetStatus()
	was, is := status.GetWatchdog(), proto.CloneOf(facts.GetWatchdog())
	if is != nil && is.GetPhase() == 0 {
		// An agent that has crashed leaves its watchdog armed, and the next can say nothing of it until it has a lease.
		if was.GetPhase() == armed && status.GetBootId() == facts.GetBootId() {
			return
		}
		is.Phase = disarmed
	}
	status.Watchdog = is
	switch phase := is.GetPhase(); {
	case phase == unusable:
		is.Message = txn.Clip(is.GetMessage())
		if is.GetMessage() != was.GetMessage() {
			d.Warn(host, "WatchdogUnusable", "it cannot fence itself: %s", is.GetMessage())
		}
	case phase == was.GetPhase():
	case phase == armed:
		d.Note(host, "WatchdogArmed", "it resets itself if it has no leader with a quorum for %s", is.GetLease().AsDuration())
	case was.GetPhase() == armed:
		d.Note(host, "WatchdogDisarmed", "it no longer resets itself")
	case is != nil:
		d.Warn(host, "WatchdogEnabled", "while it runs highly available VMs, it will reset itself with all of its guests "+
			"if the coordinators lose their quorum for %s", is.GetLease().AsDuration())
	}
}

// WatchdogFired takes a host for fenced. The caller has let the attempt's WatchdogWait pass on its own monotonic clock since it saw
// the attempt committed.
func WatchdogFired(t *txn.Turn, name string, attempt *droverv1.Fence) error {
	return endAttempt(t, name, attempt, func(d *txn.Draft, host *droverv1.Host) {
		markFenced(d, host, fmt.Sprintf("its watchdog has reset it, as its lease was revoked %s ago", attempt.GetWatchdogWait().AsDuration()))
	})
}
