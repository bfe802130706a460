package cpu

import (
	_ "embed"
	"iter"
	"strings"
	"sync"
)

//go:generate go run ./internal/gentable /usr/share/libvirt/cpu_map builtin.txt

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
		models = append(models, Model{
			Name:      fields[0],
			Vendor:    strings.TrimPrefix(fields[1], "-"),
			OnRequest: fields[2] == "on-request",
			Features:  NewSet(fields[3:]...),
		})
	}
	return NewCatalog(models, NewSet(features...))
})
