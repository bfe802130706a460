package cpu

import (
	_ "embed"
	"iter"
	"strings"
	"sync"
)

// To renew the table, set CPU_MAP to the newest libvirt's cpu_map directory, and CPU_MAP_9_0 to that of libvirt 9.0.
//go:generate go run ./internal/gentable $CPU_MAP $CPU_MAP_9_0 builtin.txt

//go:embed builtin.txt
var table string

// tableRows yields the fields after the first of each row of that type.
func tableRows(rowType string) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		for line := range strings.Lines(table) {
			if rest, ok := strings.CutPrefix(line, rowType+" "); ok && !yield(strings.Fields(rest)) {
				return
			}
		}
	}
}

// Builtin returns the models and features of the libvirt that the built-in table was made from.
func Builtin() *Catalog { return builtin() }

var builtin = sync.OnceValue(func() *Catalog {
	var features []string
	for fields := range tableRows("feature") {
		features = append(features, fields[0])
	}
	var models []Model
	for fields := range tableRows("model") {
		present, dropped, _ := strings.Cut(strings.Join(fields[3:], " "), "dropped:")
		original, added, _ := strings.Cut(present, "added:")
		vendor := strings.ReplaceAll(strings.TrimPrefix(fields[1], "-"), "_", " ")
		model := Model{Name: fields[0], Vendor: vendor, OnRequest: fields[2] == "on-request", Added: NewSet(strings.Fields(added)...)}
		model.Features = NewSet(strings.Fields(original)...).Plus(model.Added)
		model.Dropped = NewSet(strings.Fields(dropped)...)
		models = append(models, model)
	}
	return NewCatalog(models, NewSet(features...))
})

// Recent returns the features of the built-in table that libvirt 9.0 has no names for.
func Recent() Set { return recent() }

var recent = sync.OnceValue(func() (names Set) {
	for fields := range tableRows("recent") {
		names = names.Plus(NewSet(fields...))
	}
	return names
})
