package scheduler

import (
	"github.com/drover-kvm/drover/coordinator/scheduler/selector"
	"github.com/drover-kvm/drover/coordinator/scheduler/tolerance"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// A highly available group spreads the members of each component over the zones.
const (
	zoneKey      = "topology.kubernetes.io/zone"
	componentKey = "app"
)

// The weights of a member's preferences for dedicated hosts.
const (
	controlPlaneWeight = 50
	ownGroupWeight     = 100
)

// dedication is how much a member of a group prefers a host.
func dedication(h *host, group string) (weight int64) {
	if group == "" {
		return 0
	}
	if value, _ := h.Label(tolerance.ControlPlaneKey); value == "true" {
		weight += controlPlaneWeight
	}
	if value, _ := h.Label(tolerance.DedicatedKey); value == group {
		weight += ownGroupWeight
	}
	return weight
}

// groupSpread returns the rule that spreads a highly available member's component, if it is one.
func groupSpread(vm *droverv1.VirtualMachine, group *droverv1.VMGroupSpec) (spread, bool) {
	if group.GetAvailabilityPolicy() != droverv1.AvailabilityPolicy_AVAILABILITY_POLICY_HIGHLY_AVAILABLE {
		return spread{}, false
	}
	component := &droverv1.Requirement{Key: componentKey, Operator: droverv1.Operator_OPERATOR_DOES_NOT_EXIST}
	if app, ok := vm.GetMetadata().GetLabels()[componentKey]; ok {
		component.Operator, component.Values = droverv1.Operator_OPERATOR_IN, []string{app}
	}
	return spread{
		selector: selector.Of([]*droverv1.Requirement{
			{Key: selector.GroupKey, Operator: droverv1.Operator_OPERATOR_IN, Values: []string{vm.GetSpec().GetGroup()}}, component,
		}),
		// Taints are honoured. A zone whose hosts all belong to another group would otherwise stay empty for ever, and
		// limit this component to one member in each other zone.
		TopologySpreadConstraint: &droverv1.TopologySpreadConstraint{MaxSkew: 1, TopologyKey: zoneKey, NodeTaintsPolicy: honor},
	}, true
}
