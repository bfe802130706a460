package scheduler

import (
	"github.com/drover-kvm/drover/coordinator/forecast"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// MaxPause is the rule that a migration must be able to keep to the longest pause that its VM bears.
const MaxPause Rule = "max-pause"

// pauseFilter is not lasting, as it goes by the load of the guest and of the link.
var pauseFilter = filter{
	rule:    MaxPause,
	applies: func(v *subject) bool { return v.migrating() && !v.fleet.lenient && forecast.LimitsPause(v.vm) },
	passes:  func(v *subject, h *host) bool { return v.pauseObjection(h) == "" },
	reasons: func(v *subject, h *host) []string { return one(v.pauseObjection(h)) },
	brief:   briefly("would pause the guest for longer than its maxPause"),
}

func (v *subject) pauseObjection(h *host) string {
	if v.pauses == nil {
		v.pauses = v.fleet.History().JudgePauses(v.state, v.vm, v.fleet.asked)
	}
	return v.pauses.Objection(h.Host)
}

// History returns what past moves have shown. It is valid until the fleet follows a change.
func (f *Fleet) History() *forecast.History {
	if f.history == nil {
		f.history = forecast.Learn(f.state)
	}
	return f.history
}

// Ask has migrations judged with some settings over the cluster's, until the function that it returns is called.
func (f *Fleet) Ask(settings *droverv1.MigrationSettings) (done func()) {
	f.asked = settings
	return func() { f.asked = nil }
}
