package validate

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

// Labels checks the keys and values of the labels in a field.
func Labels(field string, labels map[string]string) Violations {
	var vs Violations
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		at := field + "[" + key + "]"
		vs = append(vs, LabelKey(at, key)...)
		vs.labelValue(at, labels[key])
	}
	return vs
}

// LabelKey checks one key.
func LabelKey(field, key string) Violations {
	var vs Violations
	if len(content.IsLabelKey(key)) > 0 {
		vs.add(field, "%q is not a key: up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end, "+
			"after an optional DNS name and '/'", key)
	}
	return vs
}

func (vs *Violations) labelValue(field, value string) {
	if len(content.IsLabelValue(value)) > 0 {
		vs.add(field, "%q is not a label's value: up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end", value)
	}
}
