// Package tolerance matches the tolerations of VMs with the taints of hosts, as Kubernetes does for pods.
package tolerance

import (
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// These keys are both labels and taints of the hosts that are dedicated to groups.
const (
	ControlPlaneKey = "drover.io/control-plane"
	DedicatedKey    = "drover.io/group"
)

// maxStay keeps a toleration's seconds from overflowing a duration.
const maxStay = 100 * 365 * 24 * 3600

// FormatTaint writes a taint as the command line takes it: KEY=VALUE:EFFECT.
func FormatTaint(t *droverv1.Taint) string {
	return strings.TrimSuffix(t.GetKey()+"="+t.GetValue(), "=") + ":" + spelling.Of(t.GetEffect())
}

// Of returns a VM's own tolerations, followed by those that it has as a member of its group.
func Of(s *state.State, vm *droverv1.VirtualMachine) []*droverv1.Toleration {
	var dedicated []*droverv1.Toleration
	if group := vm.GetSpec().GetGroup(); group != "" {
		dedicated = []*droverv1.Toleration{{Key: ControlPlaneKey, Value: "true"}, {Key: DedicatedKey, Value: group}}
	}
	return slices.Concat(vm.GetSpec().GetTolerations(), dedicated, s.Group(vm).GetTolerations())
}

// Covers reports whether a toleration is for a taint.
func Covers(t *droverv1.Toleration, taint *droverv1.Taint) bool {
	return (t.GetEffect() == 0 || t.GetEffect() == taint.GetEffect()) &&
		(t.GetKey() == "" || t.GetKey() == taint.GetKey()) &&
		(t.GetOperator() == droverv1.TolerationOperator_TOLERATION_OPERATOR_EXISTS || t.GetValue() == taint.GetValue())
}

// Time returns how long tolerations let a VM stay under a NoExecute taint, or false for no limit.
// As in Kubernetes, the first that covers the taint decides.
func Time(tolerations []*droverv1.Toleration, taint *droverv1.Taint) (time.Duration, bool) {
	for _, t := range tolerations {
		if Covers(t, taint) {
			return time.Duration(min(max(t.GetTolerationSeconds(), 0), maxStay)) * time.Second, t.TolerationSeconds != nil
		}
	}
	return 0, true
}

// ExpiredTaint returns a NoExecute taint of a VM's host that the VM no longer tolerates, or nil. Its
// time runs from when the taint or the VM came, whichever was later.
func ExpiredTaint(s *state.State, vm *droverv1.VirtualMachine, now time.Time) *droverv1.Taint {
	for _, taint := range s.Host(vm.GetStatus().GetHost()).Object.GetSpec().GetTaints() {
		if taint.GetEffect() != droverv1.TaintEffect_TAINT_EFFECT_NO_EXECUTE {
			continue
		}
		allowed, limited := Time(Of(s, vm), taint)
		if limited && min(now.Sub(taint.GetTimeAdded().AsTime()), now.Sub(vm.GetStatus().GetArrivalTime().AsTime())) >= allowed {
			return taint
		}
	}
	return nil
}
