package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/tolerance"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Taints is the rule of taints and tolerations.
const Taints Rule = "taints"

const (
	preferNoSchedule = droverv1.TaintEffect_TAINT_EFFECT_PREFER_NO_SCHEDULE
	noExecute        = droverv1.TaintEffect_TAINT_EFFECT_NO_EXECUTE
)

// evictedByTaint reports whether a taint is evicting the VM. It must not go to a host that would evict it again, or it
// would move for ever.
func (v *subject) evictedByTaint() bool {
	return v.status.GetEviction().GetReason() == droverv1.EvictionReason_EVICTION_REASON_TAINT
}

func (v *subject) tolerates(taint *droverv1.Taint) bool {
	if taint.GetEffect() == noExecute && v.evictedByTaint() {
		_, limited := tolerance.Time(v.tolerations, taint)
		return !limited
	}
	return slices.ContainsFunc(v.tolerations, func(t *droverv1.Toleration) bool { return tolerance.Covers(t, taint) })
}

func (v *subject) barredBy(taint *droverv1.Taint) bool {
	return taint.GetEffect() != preferNoSchedule && !v.tolerates(taint)
}

var taintFilter = filter{
	rule:    Taints,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		return !slices.ContainsFunc(h.Object.GetSpec().GetTaints(), v.barredBy)
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, taint := range h.Object.GetSpec().GetTaints() {
			if v.barredBy(taint) {
				reasons = append(reasons, "the VM does not tolerate its taint "+tolerance.FormatTaint(taint))
			}
		}
		return reasons
	},
	brief: func(v *subject, h *host) string {
		taints := h.Object.GetSpec().GetTaints()
		return "have the untolerated taint " + tolerance.FormatTaint(taints[slices.IndexFunc(taints, v.barredBy)])
	},
}

// softTaints counts against each host the PreferNoSchedule taints that the VM does not tolerate.
func (v *subject) softTaints() []int64 {
	return v.profile.softTaints.Get(v.fleet.index, func(h *host) (n int64) {
		for _, taint := range h.Object.GetSpec().GetTaints() {
			if taint.GetEffect() == preferNoSchedule && !v.tolerates(taint) {
				n--
			}
		}
		return n
	})
}

func meetsSoftTaints(v *subject) bool { return len(v.softTaints()) > 0 }

func rateTaints(v *subject, hosts []*host, ratings []int64) { rateBy(v.softTaints(), hosts, ratings) }
