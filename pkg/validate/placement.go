package validate

import (
	"slices"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	required  = ".requiredDuringSchedulingIgnoredDuringExecution"
	preferred = ".preferredDuringSchedulingIgnoredDuringExecution"
)

func (vs *Violations) placement(spec *droverv1.VirtualMachineSpec) {
	*vs = slices.Concat(*vs, Labels("spec.nodeSelector", spec.GetNodeSelector()), Tolerations("spec.tolerations", spec.GetTolerations()))
	nodes := spec.GetAffinity().GetNodeAffinity()
	for i, term := range nodes.GetRequiredDuringSchedulingIgnoredDuringExecution().GetNodeSelectorTerms() {
		vs.nodeTerm(item("spec.affinity.nodeAffinity"+required+".nodeSelectorTerms", i), term)
	}
	for i, term := range nodes.GetPreferredDuringSchedulingIgnoredDuringExecution() {
		vs.nodeTerm(item("spec.affinity.nodeAffinity"+preferred, i)+".preference", term.GetPreference())
	}
	vs.podAffinity("spec.affinity.podAffinity", spec.GetAffinity().GetPodAffinity())
	vs.podAffinity("spec.affinity.podAntiAffinity", spec.GetAffinity().GetPodAntiAffinity())
	vs.spread(spec.GetTopologySpreadConstraints())
}

func (vs *Violations) nodeTerm(field string, term *droverv1.NodeSelectorTerm) {
	for i, r := range term.GetMatchExpressions() {
		vs.requirement(item(field+".matchExpressions", i), r)
	}
	for i, r := range term.GetMatchFields() {
		at := item(field+".matchFields", i)
		vs.requirement(at, r)
		if r.GetKey() != "metadata.name" {
			vs.add(at+".key", "the only field is metadata.name")
		}
		if op := r.GetOperator(); op != droverv1.Operator_OPERATOR_IN && op != droverv1.Operator_OPERATOR_NOT_IN {
			vs.add(at+".operator", "must be In or NotIn")
		}
	}
}

func (vs *Violations) requirement(field string, r *droverv1.Requirement) {
	*vs = append(*vs, LabelKey(field+".key", r.GetKey())...)
	switch op, values := spelling.Of(r.GetOperator()), r.GetValues(); r.GetOperator() {
	case droverv1.Operator_OPERATOR_IN, droverv1.Operator_OPERATOR_NOT_IN:
		if len(values) == 0 {
			vs.add(field+".values", "%s needs at least one value", op)
		}
		for i, value := range values {
			vs.labelValue(item(field+".values", i), value)
		}
	case droverv1.Operator_OPERATOR_EXISTS, droverv1.Operator_OPERATOR_DOES_NOT_EXIST:
		if len(values) > 0 {
			vs.add(field+".values", "%s takes no values", op)
		}
	case droverv1.Operator_OPERATOR_GT, droverv1.Operator_OPERATOR_LT:
		if _, err := strconv.ParseInt(strings.Join(values, ","), 10, 64); err != nil {
			vs.add(field+".values", "%s needs one whole number, and not %q", op, values)
		}
	default:
	}
}

func (vs *Violations) labelSelector(field string, selector *droverv1.LabelSelector) {
	*vs = append(*vs, Labels(field+".matchLabels", selector.GetMatchLabels())...)
	for i, r := range selector.GetMatchExpressions() {
		at := item(field+".matchExpressions", i)
		if op := r.GetOperator(); op == droverv1.Operator_OPERATOR_GT || op == droverv1.Operator_OPERATOR_LT {
			vs.add(at+".operator", "%s is for the labels of hosts only", spelling.Of(op))
		} else {
			vs.requirement(at, r)
		}
	}
}

// overTopology is what an affinity term and a spread constraint have in common.
type overTopology interface {
	GetLabelSelector() *droverv1.LabelSelector
	GetTopologyKey() string
	GetMatchLabelKeys() []string
}

func (vs *Violations) topologyRule(field string, rule overTopology) {
	vs.labelSelector(field+".labelSelector", rule.GetLabelSelector())
	if rule.GetTopologyKey() != "" { // the .proto file requires it
		*vs = append(*vs, LabelKey(field+".topologyKey", rule.GetTopologyKey())...)
	}
	vs.ownLabelKeys(field+".matchLabelKeys", rule.GetMatchLabelKeys(), rule)
}

func (vs *Violations) ownLabelKeys(field string, keys []string, rule overTopology) {
	if len(keys) > 0 && rule.GetLabelSelector() == nil {
		vs.add(field, "narrows a labelSelector, and there is none; {} selects all")
	}
	for i, key := range keys {
		*vs = append(*vs, LabelKey(item(field, i), key)...)
	}
}

func (vs *Violations) podAffinity(field string, affinity *droverv1.PodAffinity) {
	check := func(at string, term *droverv1.PodAffinityTerm) {
		vs.topologyRule(at, term)
		vs.ownLabelKeys(at+".mismatchLabelKeys", term.GetMismatchLabelKeys(), term)
	}
	for i, term := range affinity.GetRequiredDuringSchedulingIgnoredDuringExecution() {
		check(item(field+required, i), term)
	}
	for i, term := range affinity.GetPreferredDuringSchedulingIgnoredDuringExecution() {
		check(item(field+preferred, i)+".podAffinityTerm", term.GetPodAffinityTerm())
	}
}

func (vs *Violations) spread(constraints []*droverv1.TopologySpreadConstraint) {
	soft := func(c *droverv1.TopologySpreadConstraint) bool {
		return c.GetWhenUnsatisfiable() == droverv1.WhenUnsatisfiable_WHEN_UNSATISFIABLE_SCHEDULE_ANYWAY
	}
	for i, c := range constraints {
		at := item("spec.topologySpreadConstraints", i)
		vs.topologyRule(at, c)
		if c.MinDomains != nil && soft(c) {
			vs.add(at+".minDomains", "is for whenUnsatisfiable DoNotSchedule only")
		}
		if slices.ContainsFunc(constraints[:i], func(o *droverv1.TopologySpreadConstraint) bool {
			return o.GetTopologyKey() == c.GetTopologyKey() && soft(o) == soft(c)
		}) {
			vs.add(at, "an earlier constraint has the same topologyKey and whenUnsatisfiable")
		}
	}
}

// Tolerations checks the tolerations in a field.
func Tolerations(field string, tolerations []*droverv1.Toleration) Violations {
	var vs Violations
	for i, t := range tolerations {
		at, exists := item(field, i), t.GetOperator() == droverv1.TolerationOperator_TOLERATION_OPERATOR_EXISTS
		if t.GetKey() != "" {
			vs = append(vs, LabelKey(at+".key", t.GetKey())...)
		} else if !exists {
			vs.add(at+".operator", "must be Exists when there is no key")
		}
		vs.labelValue(at+".value", t.GetValue())
		if exists && t.GetValue() != "" {
			vs.add(at+".value", "Exists takes no value")
		}
		if t.TolerationSeconds != nil && t.GetEffect() != droverv1.TaintEffect_TAINT_EFFECT_NO_EXECUTE {
			vs.add(at+".effect", "must be NoExecute when there is a tolerationSeconds")
		}
	}
	return vs
}

// Taints checks the taints in a field.
func Taints(field string, taints []*droverv1.Taint) Violations {
	var vs Violations
	for i, t := range taints {
		at := item(field, i)
		vs = append(vs, LabelKey(at+".key", t.GetKey())...)
		vs.labelValue(at+".value", t.GetValue())
		if t.GetEffect() == 0 {
			vs.add(at+".effect", "must be NoSchedule, PreferNoSchedule or NoExecute")
		}
		if slices.ContainsFunc(taints[:i], func(o *droverv1.Taint) bool { return o.GetKey() == t.GetKey() && o.GetEffect() == t.GetEffect() }) {
			vs.add(at, "an earlier taint has the same key and effect")
		}
	}
	return vs
}
