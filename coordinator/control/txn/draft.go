package txn

import (
	"fmt"
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Draft is one command in the making. It hands out private copies of objects to change, and writes
// those that end up different.
type Draft struct {
	*Turn
	Edits      []*edit
	byName     map[string]*edit
	events     []*droverv1.Event
	Catalogs   []*storev1.Catalog
	Term       *storev1.Term
	Principals []*droverv1.Principal
	audit      []*droverv1.Event
	// Restarts keeps the answers of awaited, by host. It is nil until the first.
	Restarts map[string]bool
}

type edit struct {
	Before, After object.Typed
	removed       bool
}

// QualifiedName is KIND/NAME, which the log also keeps of what a call has created.
func QualifiedName(kind droverv1.Kind, name string) string { return spelling.Of(kind) + "/" + name }

func (d *Draft) track(before, after object.Typed) {
	if d.byName == nil {
		d.byName = map[string]*edit{}
	}
	e := &edit{Before: before, After: after}
	d.Edits = append(d.Edits, e)
	d.byName[QualifiedName(object.KindOf(after), after.GetMetadata().GetName())] = e
}

// EditNamed returns the draft's copy of an object, or the error that there is no such object.
func EditNamed[T object.Typed](d *Draft, name string) (T, error) {
	var typed T
	kind := object.KindOf(typed)
	if e := d.byName[QualifiedName(kind, name)]; e != nil {
		typed, _ = e.After.(T)
		return typed, nil
	}
	stored, ok := d.state.Get(kind, name).(T)
	if !ok {
		return typed, d.state.NotFound(kind, name)
	}
	return Edit(d, stored), nil
}

// Edit is open for an object that has been read from the state.
func Edit[T object.Typed](d *Draft, stored T) T {
	if e := d.byName[QualifiedName(object.KindOf(stored), stored.GetMetadata().GetName())]; e != nil {
		typed, _ := e.After.(T)
		return typed
	}
	typed := proto.CloneOf(stored)
	d.track(stored, typed)
	return typed
}

// Find returns an object as the draft will leave it, or nil.
func (d *Draft) Find(kind droverv1.Kind, name string) object.Typed {
	if e := d.byName[QualifiedName(kind, name)]; e != nil {
		return e.After
	}
	return d.state.Get(kind, name)
}

// EditTerm returns the draft's copy of the term.
func (d *Draft) EditTerm() *storev1.Term {
	if d.Term == nil {
		d.Term = new(storev1.Term)
		proto.Merge(d.Term, d.state.Term())
	}
	return d.Term
}

func (d *Draft) NewMeta(name string) *droverv1.ObjectMeta {
	return &droverv1.ObjectMeta{Name: name, Uid: d.NewUID(), Generation: 1, CreationTimestamp: d.Timestamp()}
}

func (d *Draft) Create(typed object.Typed) { d.track(nil, typed) }

// Remove takes an object that the draft handed out.
func (d *Draft) Remove(typed object.Typed) {
	d.byName[QualifiedName(object.KindOf(typed), typed.GetMetadata().GetName())].removed = true
}

func (d *Draft) Note(about object.Typed, reason, format string, args ...any) {
	d.event(about, droverv1.EventType_EVENT_TYPE_NORMAL, reason, fmt.Sprintf(format, args...))
}

func (d *Draft) Warn(about object.Typed, reason, format string, args ...any) {
	d.event(about, droverv1.EventType_EVENT_TYPE_WARNING, reason, fmt.Sprintf(format, args...))
}

func (d *Draft) event(about object.Typed, eventType droverv1.EventType, reason, message string) {
	meta := about.GetMetadata()
	d.events = append(d.events, &droverv1.Event{
		Kind: object.KindOf(about), Name: meta.GetName(), Uid: meta.GetUid(), Type: eventType, Reason: reason, Message: Clip(message), User: d.user.Name,
	})
}

func (d *Draft) command() *storev1.Command {
	command := &storev1.Command{Events: d.events, Catalogs: d.Catalogs, Term: d.Term, Principals: d.Principals, Audit: d.audit}
	for _, e := range d.Edits {
		meta := e.After.GetMetadata()
		w := &storev1.Write{Kind: object.KindOf(e.After), Name: meta.GetName(), Version: meta.GetResourceVersion()}
		if !e.removed {
			after := state.AtLevel(e.After, d.state.Level())
			if object.Same(e.Before, after) {
				continue
			}
			if e.Before != nil && specChanged(e.Before, after) {
				after.GetMetadata().Generation++
			}
			w.Object = object.Wrap(after)
		}
		command.Writes = append(command.Writes, w)
	}
	return command
}

func specChanged(before, after object.Typed) bool {
	spec := before.ProtoReflect().Descriptor().Fields().ByName("spec")
	return !before.ProtoReflect().Get(spec).Equal(after.ProtoReflect().Get(spec))
}

func CopyMeta(to, from object.Typed) {
	to.GetMetadata().Labels = maps.Clone(from.GetMetadata().GetLabels())
	to.GetMetadata().Annotations = maps.Clone(from.GetMetadata().GetAnnotations())
}
