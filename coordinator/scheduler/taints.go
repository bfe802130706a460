package scheduler

import (
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Taints is the rule of taints and tolerations.
const Taints Rule = "taints"

const (
	preferNoSchedule = droverv1.TaintEffect_TAINT_EFFECT_PREFER_NO_SCHEDULE
	noExecute        = droverv1.TaintEffect_TAINT_EFFECT_NO_EXECUTE
)

// maxStay keeps a toleration's seconds from overflowing a duration.
const maxStay = 100 * 365 * 24 * 3600

// FormatTaint writes a taint as the command line takes it: KEY=VALUE:EFFECT.
func FormatTaint(t *droverv1.Taint) string {
	return strings.TrimSuffix(t.GetKey()+"="+t.GetValue(), "=") + ":" + spelling.Of(t.GetEffect())
}

func tolerationsOf(s *state.State, vm *droverv1.VirtualMachine) []*droverv1.Toleration {
	return slices.Concat(vm.GetSpec().GetTolerations(), groupTolerations(vm.GetSpec().GetGroup(), s.Group(vm)))
}

func covers(t *droverv1.Toleration, taint *droverv1.Taint) bool {
	return (t.GetEffect() == 0 || t.GetEffect() == taint.GetEffect()) &&
		(t.GetKey() == "" || t.GetKey() == taint.GetKey()) &&
		(t.GetOperator() == droverv1.TolerationOperator_TOLERATION_OPERATOR_EXISTS || t.GetValue() == taint.GetValue())
}

// tolerationTime returns how long tolerations let a VM stay under a NoExecute taint, or false for no limit.
// As in Kubernetes, the first that covers the taint decides.
func tolerationTime(tolerations []*droverv1.Toleration, taint *droverv1.Taint) (time.Duration, bool) {
	for _, t := range tolerations {
		if covers(t, taint) {
			return time.Duration(min(max(t.GetTolerationSeconds(), 0), maxStay)) * time.Second, t.TolerationSeconds != nil
		}
	}
	return 0, true
}

// ExpiredTaint returns a NoExecute taint of a VM's host that the VM no longer tolerates, or nil. Its
// time runs from when the taint or the VM came, whichever was later.
func ExpiredTaint(s *state.State, vm *droverv1.VirtualMachine, now time.Time) *droverv1.Taint {
	for _, taint := range s.Host(vm.GetStatus().GetHost()).Object.GetSpec().GetTaints() {
		if taint.GetEffect() != noExecute {
			continue
		}
		allowed, limited := tolerationTime(tolerationsOf(s, vm), taint)
		if limited && min(now.Sub(taint.GetTimeAdded().AsTime()), now.Sub(vm.GetStatus().GetArrivalTime().AsTime())) >= allowed {
			return taint
		}
	}
	return nil
}

// evictedByTaint reports whether a taint is evicting the VM. It must not go to a host that would evict it again, or it
// would move for ever.
func (v *subject) evictedByTaint() bool {
	return v.status.GetEviction().GetReason() == droverv1.EvictionReason_EVICTION_REASON_TAINT
}

func (v *subject) tolerates(taint *droverv1.Taint) bool {
	if taint.GetEffect() == noExecute && v.evictedByTaint() {
		_, limited := tolerationTime(v.tolerations, taint)
		return !limited
	}
	return slices.ContainsFunc(v.tolerations, func(t *droverv1.Toleration) bool { return covers(t, taint) })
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
				reasons = append(reasons, "the VM does not tolerate its taint "+FormatTaint(taint))
			}
		}
		return reasons
	},
	brief: func(v *subject, h *host) string {
		taints := h.Object.GetSpec().GetTaints()
		return "have the untolerated taint " + FormatTaint(taints[slices.IndexFunc(taints, v.barredBy)])
	},
}

// softTaints counts against each host the PreferNoSchedule taints that the VM does not tolerate.
func (v *subject) softTaints() []int64 {
	return v.profile.softTaints.get(v.fleet.index, func(h *host) (n int64) {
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
