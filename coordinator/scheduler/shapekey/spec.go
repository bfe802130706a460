package shapekey

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/trait"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Specs adds every field with the trait PLACEMENT. Hardware is taken from the spec that the guest booted with, and the rest from
// the present one.
func (k Key) Specs(present, booted *droverv1.VirtualMachineSpec) Key {
	for _, f := range placementFields() {
		spec := present
		if f.booted {
			spec = booted
		}
		k = k.field(spec.ProtoReflect(), f)
	}
	return k
}

// placementField is a field with the trait PLACEMENT.
type placementField struct {
	protoreflect.FieldDescriptor
	// booted is set for hardware, which a running guest has from the spec that it booted with.
	booted bool
	// parts has the fields of its message that count. If there are none, all of it does.
	parts []placementField
}

var placementFields = sync.OnceValue(func() []placementField {
	return placementFieldsOf((*droverv1.VirtualMachineSpec)(nil).ProtoReflect().Descriptor())
})

func placementFieldsOf(message protoreflect.MessageDescriptor) (fields []placementField) {
	for _, field := range trait.Fields(message, droverv1.Trait_TRAIT_PLACEMENT) {
		f := placementField{FieldDescriptor: field, booted: slices.Contains(trait.Of(field), droverv1.Trait_TRAIT_HARDWARE)}
		if field.Message() != nil {
			f.parts = placementFieldsOf(field.Message())
		}
		fields = append(fields, f)
	}
	return fields
}

func (k Key) field(owner protoreflect.Message, f placementField) Key {
	if !owner.Has(f.FieldDescriptor) {
		return k.Count(0)
	}
	switch value := owner.Get(f.FieldDescriptor); {
	case f.IsList():
		list := value.List()
		k = k.Count(list.Len())
		for i := range list.Len() {
			k = k.value(list.Get(i), f)
		}
		return k
	case f.IsMap():
		texts := map[string]string{}
		for name, text := range value.Map().Range {
			texts[name.String()] = text.String()
		}
		return k.Labels(texts)
	default:
		return k.Count(1).value(value, f)
	}
}

func (k Key) value(value protoreflect.Value, f placementField) Key {
	switch {
	case f.parts != nil:
		for _, part := range f.parts {
			k = k.field(value.Message(), part)
		}
		return k
	case f.Kind() == protoreflect.MessageKind:
		return k.Message(value.Message().Interface())
	case f.Kind() == protoreflect.Uint32Kind: // String would do, but is slow for numbers
		return k.Wide(value.Uint())
	default:
		return k.Text(value.String())
	}
}
