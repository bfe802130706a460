package scheduler

import (
	"github.com/drover-kvm/drover/coordinator/scheduler/selector"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// A group adds to its members' own rules. These keys are both labels and taints of dedicated hosts.
const (
	controlPlaneKey = "drover.io/control-plane"
	dedicatedKey    = "drover.io/group"

	zoneKey      = "topology.kubernetes.io/zone"
	componentKey = "app"
)

// The weights of a member's preferences for dedicated hosts.
const (
	controlPlaneWeight = 50
	ownGroupWeight     = 100
)

func groupTolerations(name string, group *droverv1.VMGroupSpec) []*droverv1.Toleration {
	if name == "" {
		return nil
	}
	return append([]*droverv1.Toleration{{Key: controlPlaneKey, Value: "true"}, {Key: dedicatedKey, Value: name}}, group.GetTolerations()...)
}

// dedication is how much a member of a group prefers a host.
func dedication(h *host, group string) (weight int64) {
	if group == "" {
		return 0
	}
	if value, _ := h.Label(controlPlaneKey); value == "true" {
		weight += controlPlaneWeight
	}
	if value, _ := h.Label(dedicatedKey); value == group {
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
