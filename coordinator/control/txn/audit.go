package txn

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Audit records something that the user has done outside the state.
func (t *Turn) Audit(method string, kind droverv1.Kind, name, what string) error {
	return t.Decide(func(d *Draft) error { d.AuditLine(method, kind, name, what); return nil })
}

// AuditLine adds a line to the audit log, in the name of the turn's user.
func (d *Draft) AuditLine(method string, kind droverv1.Kind, name, what string) {
	d.audit = append(d.audit, &droverv1.Event{
		Type: droverv1.EventType_EVENT_TYPE_NORMAL, User: d.user.Name, Reason: method, Kind: kind, Name: name, Message: Clip(what),
	})
}

// auditCall adds a line for each object that a user's call changes.
func (d *Draft) auditCall(request Call) {
	if d.user.Name == "" {
		return
	}
	method := strings.TrimSuffix(string(request.ProtoReflect().Descriptor().Name()), "Request")
	for _, e := range d.edits {
		what := "created"
		if e.removed {
			what = "deleted"
		} else if e.before != nil {
			if proto.Equal(e.before, e.after) {
				continue
			}
			what = "changed " + spelling.Some(changedFields(e.before.ProtoReflect(), e.after.ProtoReflect()), 10)
		}
		d.AuditLine(method, object.KindOf(e.after), e.after.GetMetadata().GetName(), what)
	}
	if d.term != nil {
		d.AuditLine(method, 0, "", "changed the cluster")
	}
}

// changedFields returns paths such as spec.memory. It leaves out the values, which may be secret.
func changedFields(before, after protoreflect.Message) (paths []string) {
	parts := before.Descriptor().Fields()
	for i := range parts.Len() {
		was, is := before.Get(parts.Get(i)).Message(), after.Get(parts.Get(i)).Message()
		for j, fields := 0, was.Descriptor().Fields(); j < fields.Len(); j++ {
			if field := fields.Get(j); was.Has(field) != is.Has(field) || was.Has(field) && !was.Get(field).Equal(is.Get(field)) {
				paths = append(paths, parts.Get(i).JSONName()+"."+field.JSONName())
			}
		}
	}
	return paths
}
