package objects

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/fvbommel/sortorder"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/manifest"
)

// sortBy sorts items by the field at a path. Those that lack it come first, and equal ones keep their order.
func sortBy[T proto.Message](items []T, expression string) error {
	if expression == "" {
		return nil
	}
	path, err := env.ParsePath(expression)
	if err != nil {
		return env.WrongCallf("--sort-by: %w", err)
	}
	var lacking, having []T
	var keys []string
	for _, item := range items {
		switch values, err := valuesAt(path, item); {
		case err != nil:
			return err
		case len(values) == 0:
			lacking = append(lacking, item)
		default:
			having, keys = append(having, item), append(keys, strings.Join(values, ","))
		}
	}
	if len(having) == 0 && len(items) > 0 {
		return env.WrongCallf("--sort-by: nothing that was found has the field %s; drover explain KIND lists the fields", path)
	}
	order := make([]int, len(keys))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, comparisonOf(keys))
	copy(items, lacking)
	for place, i := range order {
		items[len(lacking)+place] = having[i]
	}
	return nil
}

func valuesAt(path env.Path, item proto.Message) ([]string, error) {
	data, err := manifest.JSON(item)
	if err != nil {
		return nil, err
	}
	document, err := env.DecodeJSON(data)
	if err != nil {
		return nil, err
	}
	return path.Find(document)
}

// comparisonOf compares keys, given by index, as whatever all of them are: quantities, times, durations or names.
func comparisonOf(keys []string) func(i, j int) int {
	if sizes, ok := parseAll(keys, resource.ParseQuantity); ok {
		return func(i, j int) int { return sizes[i].Cmp(sizes[j]) }
	}
	if times, ok := parseAll(keys, func(key string) (time.Time, error) { return time.Parse(time.RFC3339Nano, key) }); ok {
		return func(i, j int) int { return times[i].Compare(times[j]) }
	}
	if durations, ok := parseAll(keys, time.ParseDuration); ok {
		return func(i, j int) int { return cmp.Compare(durations[i], durations[j]) }
	}
	return func(i, j int) int { return sortorder.NaturalCompare(keys[i], keys[j]) }
}

// parseAll refuses a key that begins with a letter, because the parser of quantities takes names such as e1 and m for zero.
func parseAll[T any](keys []string, parse func(string) (T, error)) (values []T, ok bool) {
	for _, key := range keys {
		value, err := parse(key)
		if err != nil || strings.IndexAny(key, "-0123456789") != 0 {
			return nil, false
		}
		values = append(values, value)
	}
	return values, true
}
