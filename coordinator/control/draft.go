package control

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxMessage bounds the text that is stored in an event or taken from an agent.
const maxMessage = 4096

// draft is one command in the making. It hands out private copies of objects to change, and writes
// those that end up different.
type draft struct {
	*Turn
	edits      []*edit
	byName     map[string]*edit
	events     []*droverv1.Event
	catalogs   []*storev1.Catalog
	term       *storev1.Term
	principals []*droverv1.Principal
	audit      []*droverv1.Event
	// restarts keeps the answers of awaited, by host. It is nil until the first.
	restarts map[string]bool
}

type edit struct {
	before, after object.Typed
	removed       bool
}

// qualifiedName is KIND/NAME, which the log also keeps of what a call has created.
func qualifiedName(kind droverv1.Kind, name string) string { return spelling.Of(kind) + "/" + name }

func (d *draft) track(before, after object.Typed) {
	if d.byName == nil {
		d.byName = map[string]*edit{}
	}
	e := &edit{before: before, after: after}
	d.edits, d.byName[qualifiedName(object.KindOf(after), after.GetMetadata().GetName())] = append(d.edits, e), e
}

// open returns the draft's copy of an object, or the error that there is no such object.
func open[T object.Typed](d *draft, name string) (T, error) {
	var typed T
	kind := object.KindOf(typed)
	if e := d.byName[qualifiedName(kind, name)]; e != nil {
		typed, _ = e.after.(T)
		return typed, nil
	}
	stored, ok := d.state.Get(kind, name).(T)
	if !ok {
		return typed, d.state.NotFound(kind, name)
	}
	return copyOf(d, stored), nil
}

// copyOf is open for an object that has been read from the state.
func copyOf[T object.Typed](d *draft, stored T) T {
	if e := d.byName[qualifiedName(object.KindOf(stored), stored.GetMetadata().GetName())]; e != nil {
		typed, _ := e.after.(T)
		return typed
	}
	typed := proto.CloneOf(stored)
	d.track(stored, typed)
	return typed
}

// find returns an object as the draft will leave it, or nil.
func (d *draft) find(kind droverv1.Kind, name string) object.Typed {
	if e := d.byName[qualifiedName(kind, name)]; e != nil {
		return e.after
	}
	return d.state.Get(kind, name)
}

// openTerm returns the draft's copy of the term.
func (d *draft) openTerm() *storev1.Term {
	if d.term == nil {
		d.term = new(storev1.Term)
		proto.Merge(d.term, d.state.Term())
	}
	return d.term
}

func (d *draft) newMeta(name string) *droverv1.ObjectMeta {
	return &droverv1.ObjectMeta{Name: name, Uid: d.newUID(), Generation: 1, CreationTimestamp: d.timestamp()}
}

func (d *draft) create(typed object.Typed) { d.track(nil, typed) }

// remove takes an object that the draft handed out.
func (d *draft) remove(typed object.Typed) {
	d.byName[qualifiedName(object.KindOf(typed), typed.GetMetadata().GetName())].removed = true
}

func (d *draft) note(about object.Typed, reason, format string, args ...any) {
	d.event(about, droverv1.EventType_EVENT_TYPE_NORMAL, reason, fmt.Sprintf(format, args...))
}

func (d *draft) warn(about object.Typed, reason, format string, args ...any) {
	d.event(about, droverv1.EventType_EVENT_TYPE_WARNING, reason, fmt.Sprintf(format, args...))
}

func (d *draft) event(about object.Typed, eventType droverv1.EventType, reason, message string) {
	meta := about.GetMetadata()
	d.events = append(d.events, &droverv1.Event{
		Kind: object.KindOf(about), Name: meta.GetName(), Uid: meta.GetUid(), Type: eventType, Reason: reason, Message: clip(message), User: d.user.Name,
	})
}

func clip(message string) string { return clipTo(message, maxMessage) }

func clipTo(message string, size int) string {
	if len(message) <= size {
		return message
	}
	return strings.ToValidUTF8(message[:size], "") + "..."
}

func (d *draft) command() *storev1.Command {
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
	return command
}

func specChanged(before, after object.Typed) bool {
	spec := before.ProtoReflect().Descriptor().Fields().ByName("spec")
	return !before.ProtoReflect().Get(spec).Equal(after.ProtoReflect().Get(spec))
}

// checkVersion enforces a resource_version that the caller gave.
func checkVersion(typed object.Typed, version uint64) error {
	if meta := typed.GetMetadata(); version != 0 && version != meta.GetResourceVersion() {
		return state.Conflict(object.KindOf(typed), meta.GetName(), version)
	}
	return nil
}
