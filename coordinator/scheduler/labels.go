package scheduler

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

// groupKey lets a selector ask for a VM's group. No label can have it.
const groupKey = "(group)"

type label struct{ key, value string }

// labels is a VM's labels and its group.
type labels struct {
	own   map[string]string
	group string
}

func labelsOf(vm *droverv1.VirtualMachine) labels {
	return labels{vm.GetMetadata().GetLabels(), vm.GetSpec().GetGroup()}
}

func (ls labels) get(key string) (string, bool) {
	if key == groupKey {
		return ls.group, ls.group != ""
	}
	value, ok := ls.own[key]
	return value, ok
}

func (ls labels) all() iter.Seq[label] {
	return func(yield func(label) bool) {
		for key, value := range ls.own {
			if !yield(label{key, value}) {
				return
			}
		}
		if ls.group != "" {
			yield(label{groupKey, ls.group})
		}
	}
}

// meets tests a label, which has the value if it is present.
func meets(r *droverv1.Requirement, value string, present bool) bool {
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

// phrase writes a requirement much as a selector on the command line is written.
func phrase(r *droverv1.Requirement) string {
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

// selector matches VMs. The zero value matches none.
type selector struct {
	requirements []*droverv1.Requirement
	// text is equal for equal selectors, and fit for a message.
	text string
	// anchor is a label that every match has, if there is one.
	anchor label
}

const everyVM = "any labels"

func selectorOf(requirements []*droverv1.Requirement) selector {
	s := selector{requirements: requirements, text: everyVM}
	phrases := make([]string, len(requirements))
	for i, r := range requirements {
		phrases[i] = phrase(r)
		if r.GetOperator() == in && len(r.GetValues()) == 1 && s.anchor == (label{}) {
			s.anchor = label{r.GetKey(), r.GetValues()[0]}
		}
	}
	if len(phrases) > 0 {
		s.text = strings.Join(phrases, ",")
	}
	return s
}

// newSelector narrows a selector to the VMs that have own's values for the keys in same, and not for those in other.
func newSelector(given *droverv1.LabelSelector, own labels, same, other []string) selector {
	if given == nil {
		return selector{}
	}
	var requirements []*droverv1.Requirement
	add := func(from labels, keys []string, operator droverv1.Operator) {
		for _, key := range keys {
			if value, ok := from.get(key); ok {
				requirements = append(requirements, &droverv1.Requirement{Key: key, Operator: operator, Values: []string{value}})
			}
		}
	}
	add(labels{own: given.GetMatchLabels()}, slices.Sorted(maps.Keys(given.GetMatchLabels())), in)
	add(own, same, in)
	add(own, other, notIn)
	return selectorOf(append(requirements, given.GetMatchExpressions()...))
}

func (s selector) matches(ls labels) bool {
	for _, r := range s.requirements {
		if value, present := ls.get(r.GetKey()); !meets(r, value, present) {
			return false
		}
	}
	return s.text != ""
}

// and returns a selector of the VMs that both match.
func (s selector) and(other selector) selector {
	if s.text == "" || other.text == "" {
		return selector{}
	}
	return selectorOf(slices.Concat(s.requirements, other.requirements))
}
