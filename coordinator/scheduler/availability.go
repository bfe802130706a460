package scheduler

import (
	"fmt"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
)

// The rules about whether a host is open for business.
const (
	CurrentHost Rule = "current-host"
	Ready       Rule = "ready"
	Cordon      Rule = "cordon"
	Unsettled   Rule = "unsettled"
)

var currentHostFilter = filter{
	rule:    CurrentHost,
	nature:  lasting,
	passes:  func(v *subject, h *state.Host) bool { return h != v.source },
	reasons: func(*subject, *state.Host) []string { return one("the VM is already there") },
}

var readyFilter = filter{
	rule:   Ready,
	nature: passing,
	passes: func(_ *subject, h *state.Host) bool { return h.Ready() },
	reasons: func(_ *subject, h *state.Host) []string {
		return one(strings.TrimSuffix("it is not ready: "+h.Status().GetMessage(), ": "))
	},
}

var cordonFilter = filter{
	rule:    Cordon,
	nature:  passing,
	passes:  func(_ *subject, h *state.Host) bool { return !h.Object.GetSpec().GetUnschedulable() },
	reasons: func(*subject, *state.Host) []string { return one("it is cordoned") },
}

var unsettledFilter = filter{
	rule:   Unsettled,
	nature: passing,
	passes: func(v *subject, h *state.Host) bool {
		return v.state.Unsettled(v.vm.GetMetadata().GetName(), h.Name) == nil
	},
	reasons: func(v *subject, h *state.Host) []string {
		m := v.state.Unsettled(v.vm.GetMetadata().GetName(), h.Name)
		return one(fmt.Sprintf("its part in migration %s of this VM is not over", m.GetMetadata().GetName()))
	},
}

func notFailedBefore(v *subject, h *state.Host) int64 {
	if slices.Contains(v.status.GetFailedTargets(), h.Name) {
		return 0
	}
	return maxScore
}
