// Package selector matches the labels of VMs and hosts, as Kubernetes matches those of pods and nodes.
package selector

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	in           = droverv1.Operator_OPERATOR_IN
	notIn        = droverv1.Operator_OPERATOR_NOT_IN
	exists       = droverv1.Operator_OPERATOR_EXISTS
	doesNotExist = droverv1.Operator_OPERATOR_DOES_NOT_EXIST
)

// GroupKey lets a selector ask for a VM's group. No label can have it.
const GroupKey = "(group)"

// Label is one label of a VM.
type Label struct{ key, value string }

// Labels is a VM's labels and its group.
type Labels struct {
	own   map[string]string
	group string
	// withinGroup is set if the VM's own selectors pick only members of its group.
	withinGroup bool
}

// LabelsOf returns those of a VM.
func LabelsOf(vm *droverv1.VirtualMachine) Labels {
	return Labels{vm.GetMetadata().GetLabels(), vm.GetSpec().GetGroup(), vm.GetSpec().GetRulesWithinGroup()}
}

func (ls Labels) get(key string) (string, bool) {
	if key == GroupKey {
		return ls.group, ls.group != ""
	}
	value, ok := ls.own[key]
	return value, ok
}

// All yields the labels, in any order. The group is one of them.
func (ls Labels) All() iter.Seq[Label] {
	return func(yield func(Label) bool) {
		for key, value := range ls.own {
			if !yield(Label{key, value}) {
				return
			}
		}
		if ls.group != "" {
			yield(Label{GroupKey, ls.group})
		}
	}
}

// Meets tests one label against a requirement. value counts only if the label is present.
func Meets(r *droverv1.Requirement, value string, present bool) bool {
	switch r.GetOperator() {
	case in:
		return present && slices.Contains(r.GetValues(), value)
	case notIn:
		return !present || !slices.Contains(r.GetValues(), value)
	case exists:
		return present
	case doesNotExist:
		return !present
	default:
		n, err := strconv.ParseInt(value, 10, 64)
		bound, _ := strconv.ParseInt(strings.Join(r.GetValues(), ""), 10, 64)
		return err == nil && n != bound && n > bound == (r.GetOperator() == droverv1.Operator_OPERATOR_GT)
	}
}

// Phrase writes a requirement much as a selector on the command line is written.
func Phrase(r *droverv1.Requirement) string {
	switch values := strings.Join(r.GetValues(), ","); {
	case r.GetOperator() == exists:
		return r.GetKey()
	case r.GetOperator() == doesNotExist:
		return "!" + r.GetKey()
	case r.GetOperator() == in && len(r.GetValues()) == 1:
		return r.GetKey() + "=" + values
	default:
		return r.GetKey() + " " + strings.ToLower(spelling.Of(r.GetOperator())) + " (" + values + ")"
	}
}

// Selector matches VMs. The zero value matches none.
type Selector struct {
	requirements []*droverv1.Requirement
	text         string
	anchor       Label
}

const everyVM = "any labels"

// Of returns the selector of the VMs that meet all of some requirements.
func Of(requirements []*droverv1.Requirement) Selector {
	s := Selector{requirements: requirements, text: everyVM}
	phrases := make([]string, len(requirements))
	for i, r := range requirements {
		phrases[i] = Phrase(r)
		if r.GetOperator() == in && len(r.GetValues()) == 1 && s.anchor == (Label{}) {
			s.anchor = Label{r.GetKey(), r.GetValues()[0]}
		}
	}
	if len(phrases) > 0 {
		s.text = strings.Join(phrases, ",")
	}
	return s
}

// New returns the selector of a rule, which matches no VM if given is nil. It is narrowed by the labels of the VM that
// has the rule: a match must share its values for the keys in same, and must not for the keys in other.
func New(given *droverv1.LabelSelector, own Labels, same, other []string) Selector {
	if given == nil {
		return Selector{}
	}
	var requirements []*droverv1.Requirement
	add := func(from Labels, keys []string, operator droverv1.Operator) {
		for _, key := range keys {
			if value, ok := from.get(key); ok {
				requirements = append(requirements, &droverv1.Requirement{Key: key, Operator: operator, Values: []string{value}})
			}
		}
	}
	add(Labels{own: given.GetMatchLabels()}, slices.Sorted(maps.Keys(given.GetMatchLabels())), in)
	add(own, same, in)
	add(own, other, notIn)
	if own.withinGroup {
		add(own, []string{GroupKey}, in)
	}
	return Of(append(requirements, given.GetMatchExpressions()...))
}

// Matches reports whether the selector picks a VM with these labels.
func (s Selector) Matches(ls Labels) bool {
	for _, r := range s.requirements {
		if value, present := ls.get(r.GetKey()); !Meets(r, value, present) {
			return false
		}
	}
	return s.text != ""
}

// And returns a selector of the VMs that both match.
func (s Selector) And(other Selector) Selector {
	if s.text == "" || other.text == "" {
		return Selector{}
	}
	return Of(slices.Concat(s.requirements, other.requirements))
}

// String returns the selector as a message shows it. It is equal for equal selectors, and empty for the zero value.
func (s Selector) String() string { return s.text }

// Anchor returns a label that every match has, or the zero Label if there is none. Indexes file a selector under it.
func (s Selector) Anchor() Label { return s.anchor }

// HasRequirements reports whether the selector depends on labels at all.
func (s Selector) HasRequirements() bool { return len(s.requirements) > 0 }
