// Package object treats the kinds of API object alike.
package object

import (
	"bytes"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Typed is an object of one kind, such as a *droverv1.Host.
type Typed interface {
	proto.Message
	GetMetadata() *droverv1.ObjectMeta
}

// The number of a Kind is that of its field in Object, so a new kind needs no code here.
var kindOneof = sync.OnceValue(func() protoreflect.OneofDescriptor {
	return (*droverv1.Object)(nil).ProtoReflect().Descriptor().Oneofs().Get(0)
})

// Kinds returns every kind of object.
func Kinds() []droverv1.Kind {
	fields := kindOneof().Fields()
	kinds := make([]droverv1.Kind, fields.Len())
	for i := range kinds {
		kinds[i] = droverv1.Kind(fields.Get(i).Number())
	}
	return kinds
}

// New returns an empty object of a kind, or nil if there is no such kind.
func New(kind droverv1.Kind) Typed {
	field := kindOneof().Fields().ByNumber(protoreflect.FieldNumber(kind))
	if field == nil {
		return nil
	}
	typed, _ := new(droverv1.Object).ProtoReflect().NewField(field).Message().Interface().(Typed)
	return typed
}

// KindOf returns the kind of typed.
func KindOf(typed Typed) droverv1.Kind {
	fields, descriptor := kindOneof().Fields(), typed.ProtoReflect().Descriptor()
	for i := range fields.Len() {
		if fields.Get(i).Message() == descriptor {
			return droverv1.Kind(fields.Get(i).Number())
		}
	}
	return droverv1.Kind_KIND_UNSPECIFIED
}

// Wrap puts typed into an Object.
func Wrap(typed Typed) *droverv1.Object {
	o := new(droverv1.Object)
	field := kindOneof().Fields().ByNumber(protoreflect.FieldNumber(KindOf(typed)))
	o.ProtoReflect().Set(field, protoreflect.ValueOfMessage(typed.ProtoReflect()))
	return o
}

// Unwrap returns what is in o, or nil if it is empty.
func Unwrap(o *droverv1.Object) Typed {
	if vm := o.GetVirtualMachine(); vm != nil { // most are, and reflection is slow
		return vm
	}
	field := o.ProtoReflect().WhichOneof(kindOneof())
	if field == nil {
		return nil
	}
	typed, _ := o.ProtoReflect().Get(field).Message().Interface().(Typed)
	return typed
}

// Same is proto.Equal, made several times as fast for messages with long lists of strings, as hosts and VMs are.
func Same(a, b proto.Message) bool {
	if a == b {
		return true
	}
	if a == nil || b == nil || a.ProtoReflect().IsValid() != b.ProtoReflect().IsValid() || proto.Size(a) != proto.Size(b) {
		return false
	}
	options := proto.MarshalOptions{Deterministic: true}
	x, errA := options.Marshal(a)
	y, errB := options.Marshal(b)
	return errA == nil && errB == nil && bytes.Equal(x, y)
}

// CopyMake gives a host's status the long fields that hosts of one make have in common, and shares them.
func CopyMake(to, from *droverv1.HostStatus) {
	to.Cpu = from.GetCpu()
	to.CpuModels = from.GetCpuModels()
	to.MachineTypes = from.GetMachineTypes()
	to.OtherMachineTypes = from.GetOtherMachineTypes()
}

// Noun returns what a sentence calls an object of a kind.
func Noun(kind droverv1.Kind) string {
	switch kind {
	case droverv1.Kind_KIND_VIRTUAL_MACHINE:
		return "VM"
	case droverv1.Kind_KIND_HOST:
		return "host"
	case droverv1.Kind_KIND_MIGRATION:
		return "migration"
	case droverv1.Kind_KIND_DRAIN:
		return "drain"
	case droverv1.Kind_KIND_IMAGE:
		return "image"
	case droverv1.Kind_KIND_MAINTENANCE:
		return "maintenance"
	case droverv1.Kind_KIND_REBALANCE:
		return "rebalance"
	case droverv1.Kind_KIND_REHEARSAL:
		return "rehearsal"
	case droverv1.Kind_KIND_BACKUP:
		return "backup"
	case droverv1.Kind_KIND_CLOSED_PAIR:
		return "closed pair"
	case droverv1.Kind_KIND_ROLLING_RESTART:
		return "rollingrestart" // one word, as messages put it into commands
	default:
		return spelling.Of(kind)
	}
}

// Describe returns what a sentence calls typed, such as "VM db-1".
func Describe(typed Typed) string { return Noun(KindOf(typed)) + " " + typed.GetMetadata().GetName() }
