package txn

import (
	"fmt"
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Draft is one command in the making. It hands out private copies of objects to change, and writes those that end up
// different.
type Draft struct {
	*Turn
	edits      []*edit
	byName     map[string]*edit
	events     []*droverv1.Event
	catalogs   []*storev1.Catalog
	term       *storev1.Term
	principals []*droverv1.Principal
	audit      []*droverv1.Event
	owners     []*storev1.VolumeOwner
	gone       []string
}

type edit struct {
	before, after object.Typed
	removed       bool
}

// QualifiedName returns KIND/NAME. The log records the objects that a call has created in this form.
func QualifiedName(kind droverv1.Kind, name string) string { return spelling.Of(kind) + "/" + name }

func (d *Draft) track(before, after object.Typed) {
	if d.byName == nil {
		d.byName = map[string]*edit{}
	}
	e := &edit{before: before, after: after}
	d.edits = append(d.edits, e)
	d.byName[QualifiedName(object.KindOf(after), after.GetMetadata().GetName())] = e
}

// EditNamed returns the draft's copy of an object, or a NotFound error.
func EditNamed[T object.Typed](d *Draft, name string) (T, error) {
	var typed T
	kind := object.KindOf(typed)
	if e := d.byName[QualifiedName(kind, name)]; e != nil {
		typed, _ = e.after.(T)
		return typed, nil
	}
	stored, ok := d.state.Get(kind, name).(T)
	if !ok {
		return typed, d.state.NotFound(kind, name)
	}
	return Edit(d, stored), nil
}

// Edit returns the draft's copy of an object that was read from the state. Changes to the copy are committed.
func Edit[T object.Typed](d *Draft, stored T) T {
	if e := d.byName[QualifiedName(object.KindOf(stored), stored.GetMetadata().GetName())]; e != nil {
		typed, _ := e.after.(T)
		return typed
	}
	typed := proto.CloneOf(stored)
	d.track(stored, typed)
	return typed
}

// Find returns an object as the draft will leave it, or nil.
func (d *Draft) Find(kind droverv1.Kind, name string) object.Typed {
	if e := d.byName[QualifiedName(kind, name)]; e != nil {
		return e.after
	}
	return d.state.Get(kind, name)
}

// Created returns the names of the objects of a kind that the draft adds.
func (d *Draft) Created(kind droverv1.Kind) (names []string) {
	for _, e := range d.edits {
		if e.before == nil && object.KindOf(e.after) == kind {
			names = append(names, e.after.GetMetadata().GetName())
		}
	}
	return names
}

// EditPrincipal returns a copy of a principal, or a new one, which the draft will store.
func (d *Draft) EditPrincipal(role droverv1.Role, name string) *droverv1.Principal {
	p := &droverv1.Principal{Role: role, Name: name}
	proto.Merge(p, d.state.Principal(role, name))
	d.principals = append(d.principals, p)
	return p
}

// AddCatalog stores the definitions of CPU models that a host has reported.
func (d *Draft) AddCatalog(id string, catalog *droverv1.CPUCatalog) {
	d.catalogs = append(d.catalogs, &storev1.Catalog{Id: id, Catalog: catalog})
}

// EditTerm returns the draft's copy of the term.
func (d *Draft) EditTerm() *storev1.Term {
	if d.term == nil {
		d.term = new(storev1.Term)
		proto.Merge(d.term, d.state.Term())
	}
	return d.term
}

// NewMeta returns the metadata of a new object.
func (d *Draft) NewMeta(name string) *droverv1.ObjectMeta {
	return &droverv1.ObjectMeta{Name: name, Uid: d.NewUID(), Generation: 1, CreationTimestamp: d.Timestamp()}
}

// Create adds a new object.
func (d *Draft) Create(typed object.Typed) { d.track(nil, typed) }

// Remove deletes an object that Edit or EditNamed has returned.
func (d *Draft) Remove(typed object.Typed) {
	d.byName[QualifiedName(object.KindOf(typed), typed.GetMetadata().GetName())].removed = true
}

// Note records a normal event about an object.
func (d *Draft) Note(about object.Typed, reason, format string, args ...any) {
	d.event(about, droverv1.EventType_EVENT_TYPE_NORMAL, reason, fmt.Sprintf(format, args...))
}

// Warn records a warning event about an object.
func (d *Draft) Warn(about object.Typed, reason, format string, args ...any) {
	d.event(about, droverv1.EventType_EVENT_TYPE_WARNING, reason, fmt.Sprintf(format, args...))
}

func (d *Draft) event(about object.Typed, eventType droverv1.EventType, reason, message string) {
	meta := about.GetMetadata()
	event := &droverv1.Event{
		Kind: object.KindOf(about), Name: meta.GetName(), Uid: meta.GetUid(), Type: eventType, Reason: reason, Message: Clip(message),
		User: d.user.Name,
	}
	if d.state.Level() >= version.Operations {
		event.Group = tenancy.GroupOf(d.state, about)
	}
	d.events = append(d.events, event)
}

func (d *Draft) command() *storev1.Command {
	command := &storev1.Command{Events: d.events, Catalogs: d.catalogs, Term: d.term, Principals: d.principals, Audit: d.audit}
	for _, e := range d.edits {
		meta := e.after.GetMetadata()
		w := &storev1.Write{Kind: object.KindOf(e.after), Name: meta.GetName(), Version: meta.GetResourceVersion()}
		if !e.removed {
			after := state.AtLevel(e.after, d.state.Level())
			if object.Same(e.before, after) {
				continue
			}
			if e.before != nil && specChanged(e.before, after) {
				after.GetMetadata().Generation++
			}
			w.Object = object.Wrap(after)
		}
		command.Writes = append(command.Writes, w)
	}
	d.addOwners(command)
	return command
}

func specChanged(before, after object.Typed) bool {
	spec := before.ProtoReflect().Descriptor().Fields().ByName("spec")
	return !before.ProtoReflect().Get(spec).Equal(after.ProtoReflect().Get(spec))
}

// CopyMeta copies the labels and annotations of one object to another.
func CopyMeta(to, from object.Typed) {
	to.GetMetadata().Labels = maps.Clone(from.GetMetadata().GetLabels())
	to.GetMetadata().Annotations = maps.Clone(from.GetMetadata().GetAnnotations())
}
