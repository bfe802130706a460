package scheduler

import (
	"fmt"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/scheduler/summary"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The rules about whether a host is open to a VM just now.
const (
	CurrentHost  Rule = summary.CurrentHost
	RestartHost  Rule = "restart-host"
	Ready        Rule = "ready"
	Cordon       Rule = "cordon"
	Unsettled    Rule = "unsettled"
	FailedTarget Rule = "failed-target"
)

var currentHostFilter = filter{
	rule:    CurrentHost,
	lasting: true,
	applies: (*subject).migrating,
	passes:  func(v *subject, h *host) bool { return h != v.source },
	reasons: because("the VM is already there"),
	brief:   briefly("have the VM already"),
}

var restartHostFilter = filter{
	rule:    RestartHost,
	static:  true,
	applies: func(v *subject) bool { return v.restartHost() != "" },
	passes:  func(v *subject, h *host) bool { return h.Name == v.restartHost() },
	reasons: func(v *subject, _ *host) []string {
		return one(fmt.Sprintf("the VM was evicted to restart on %s; stop and start it to let it go elsewhere", v.restartHost()))
	},
	brief: func(v *subject, _ *host) string { return "are not " + v.restartHost() + " (where it waits to restart)" },
}

// restartHost returns the host that an evicted VM waits for, or "".
func (v *subject) restartHost() string {
	e := v.status.GetEviction()
	if !v.migrating() && e.GetStep() == droverv1.EvictionStep_EVICTION_STEP_RESTART && v.fleet.index.Host(e.GetHost()) != nil {
		return e.GetHost()
	}
	return ""
}

var readyFilter = filter{
	rule:   Ready,
	static: true,
	passes: func(_ *subject, h *host) bool { return h.Ready() },
	reasons: func(_ *subject, h *host) []string {
		return one(strings.TrimSuffix("it is not ready: "+h.Status().GetMessage(), ": "))
	},
	brief: briefly("are not ready"),
}

var cordonFilter = filter{
	rule:    Cordon,
	static:  true,
	passes:  func(_ *subject, h *host) bool { return !h.Object.GetSpec().GetUnschedulable() },
	reasons: because("it is cordoned"),
	brief:   briefly("are cordoned"),
}

var closedFilter = filter{
	rule:    Cordon,
	applies: func(v *subject) bool { return len(v.fleet.closed) > 0 },
	passes:  func(v *subject, h *host) bool { return !v.fleet.closed[h] },
	reasons: because("it would be out of service"),
	brief:   briefly("would be out of service"),
}

// A trial is about later, when a host has tidied up.
var unsettledFilter = filter{
	rule:    Unsettled,
	applies: func(v *subject) bool { return v.fleet.index.HasOpenMigration(v.name) && v.fleet.closed == nil },
	passes:  func(v *subject, h *host) bool { return v.state.Unsettled(v.name, h.Name) == nil },
	reasons: func(v *subject, h *host) []string {
		return one(fmt.Sprintf("its part in migration %s of this VM is not over", v.state.Unsettled(v.name, h.Name).GetMetadata().GetName()))
	},
	brief: briefly("have yet to finish with a migration of the VM"),
}

func hasFailed(v *subject) bool { return len(v.status.GetFailedTargets()) > 0 }

// rateFailedTargets makes a target that has failed the last resort.
func rateFailedTargets(v *subject, hosts []*host, ratings []int64) {
	for i, h := range hosts {
		ratings[i] = maxScore
		if slices.Contains(v.status.GetFailedTargets(), h.Name) {
			ratings[i] = 0
		}
	}
}
