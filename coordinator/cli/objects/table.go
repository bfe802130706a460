package objects

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
)

// layout is how objects are listed.
type layout struct {
	output       *env.Output
	showLabels   bool
	labelColumns []string
	// showKind puts the kind before each name.
	showKind bool
}

// rowOf returns an object's line, with some further columns before those for labels.
func (l layout) rowOf(typed object.Typed, more ...field) row {
	r := columns(typed)
	if l.showKind {
		r[0].value = env.ReferenceTo(typed)
	}
	if object.KindOf(typed) == state.KindHost { // the load belongs beside what is reserved
		r, more = slices.Insert(r, len(r)-1, more...), nil
	}
	wide := l.output.Format == env.FormatWide
	if wide {
		r = append(r, wideColumns(typed)...)
	}
	if wide && !l.showLabels {
		r = append(r, labelsField(ownLabels(typed)))
	}
	r = append(r, more...)
	for _, key := range l.labelColumns {
		r = append(r, field{path.Base(key), typed.GetMetadata().GetLabels()[key]})
	}
	if l.showLabels {
		r = append(r, labelsField(shownLabels(typed)))
	}
	return r
}

func labelsField(labels map[string]string) field {
	return field{"Labels", strings.Join(env.PairsOf(labels), ",")}
}

// writeObjects writes a list of objects in any format.
func (a *app) writeObjects(ctx context.Context, o *env.Output, objects []object.Typed) error {
	return a.writeListing(ctx, layout{output: o}, objects)
}

// writeListing gives each run of objects of one kind its own table.
func (a *app) writeListing(ctx context.Context, l layout, objects []object.Typed) error {
	if l.output.Structured() || l.output.Format == env.FormatName {
		return a.WriteList(l.output, objects)
	}
	if len(objects) == 0 {
		a.Notef("Nothing found.")
	}
	for len(objects) > 0 {
		n := slices.IndexFunc(objects, func(typed object.Typed) bool { return object.KindOf(typed) != object.KindOf(objects[0]) })
		if n < 0 {
			n = len(objects)
		}
		extras := a.extrasOf(ctx, objects[:n])
		t := env.NewTable(l.rowOf(objects[0], extras("")...).headings()...)
		t.NoHeadings = l.output.NoHeaders
		for _, typed := range objects[:n] {
			t.Add(l.rowOf(typed, extras(typed.GetMetadata().GetName())...).values()...)
		}
		if err := t.Write(a.Stdout); err != nil {
			return err
		}
		objects = objects[n:]
		if len(objects) > 0 && !l.output.NoHeaders {
			fmt.Fprintln(a.Stdout)
		}
	}
	return nil
}

// extrasOf returns the columns of some objects of one kind that take another call to the cluster.
func (a *app) extrasOf(ctx context.Context, objects []object.Typed) func(name string) row {
	if object.KindOf(objects[0]) == state.KindHost {
		loads := a.measuredLoad(ctx, objects)
		return func(name string) row { return row{{"Load", loads[name]}} }
	}
	if behind := a.outdated(ctx, objects...); len(behind) > 0 {
		return func(name string) row { return row{{"Outdated", briefOutdated(behind[name])}} }
	}
	return func(string) row { return nil }
}
