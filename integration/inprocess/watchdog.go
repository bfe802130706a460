package inprocess

import (
	"github.com/drover-kvm/drover/agent/watchdog"
)

// watchdogSettings returns nil unless the cluster's hosts fence themselves.
func (h *Host) watchdogSettings(a *agent) *watchdog.Settings {
	if !h.cluster.options.Watchdogs {
		return nil
	}
	return &watchdog.Settings{Device: a.watchdog, Name: "model", Timeout: watchdog.DefaultTimeout, Lease: watchdog.DefaultLease}
}

// WatchdogRuns reports whether the host's watchdog is counting down.
func (h *Host) WatchdogRuns() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, running := h.watchdog.Left()
	return h.on && running
}

// resetIfDue cuts the power of a host whose watchdog has fired. It stays off until PowerOn, as if it were slow to boot.
func (h *Host) resetIfDue() {
	h.mu.Lock()
	left, running := h.watchdog.Left()
	due := h.on && running && left <= 0
	h.mu.Unlock()
	if due {
		h.cluster.Tell("the watchdog of %s fires", h)
		h.PowerOff()
	}
}
