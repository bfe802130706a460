// Package extraspec matches a flavor's extra specs against the properties of host aggregates, as
// OpenStack Nova does.
package extraspec

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Property returns the property that an extra spec's key is about, or false if it is of another scope.
func Property(key string) (string, bool) {
	scope, property, scoped := strings.Cut(key, ":")
	if !scoped {
		return key, true
	}
	return property, scope == "aggregate_instance_extra_specs"
}

// Values splits an aggregate's property into its values.
func Values(property string) []string {
	values := strings.Split(property, ",")
	for i := range values {
		values[i] = strings.TrimSpace(values[i])
	}
	return values
}

// Test reports whether one value of a property meets an extra spec.
type Test func(value string) bool

// orders has, for each operator that compares, the results of cmp.Compare that it accepts.
var orders = map[string][]int{
	"=": {0, 1}, "==": {0}, "!=": {-1, 1}, ">=": {0, 1}, "<=": {-1, 0},
	"s==": {0}, "s!=": {-1, 1}, "s<": {-1}, "s<=": {-1, 0}, "s>": {1}, "s>=": {0, 1},
}

// Parse reads an extra spec's value. One that begins with no operator must be matched exactly.
func Parse(spec string) (Test, error) {
	words := strings.Fields(spec)
	if len(words) == 0 || orders[words[0]] == nil && !slices.Contains([]string{"<in>", "<all-in>", "<or>"}, words[0]) {
		return func(value string) bool { return value == spec }, nil
	}
	operator, operands := words[0], words[1:]
	switch {
	case len(operands) == 0:
		return nil, fmt.Errorf("%s needs something after it", operator)
	case operator == "<in>":
		return func(value string) bool { return strings.Contains(value, operands[0]) }, nil
	case operator == "<all-in>":
		return func(value string) bool {
			return !slices.ContainsFunc(operands, func(part string) bool { return !strings.Contains(value, part) })
		}, nil
	case operator == "<or>":
		var choices []string
		for pair := range slices.Chunk(operands, 2) {
			choices = append(choices, pair[0])
		}
		return func(value string) bool { return slices.Contains(choices, value) }, nil
	case operator[0] == 's':
		return func(value string) bool { return slices.Contains(orders[operator], cmp.Compare(value, operands[0])) }, nil
	}
	bound, err := strconv.ParseFloat(operands[0], 64)
	if err != nil {
		return nil, fmt.Errorf("%s compares numbers, and %q is not one; for text, use s==", operator, operands[0])
	}
	return func(value string) bool {
		n, err := strconv.ParseFloat(value, 64)
		return err == nil && slices.Contains(orders[operator], cmp.Compare(n, bound))
	}, nil
}
