// Package trait reads the traits that vm.proto gives each field of a VM. Code that needs the hardware of a VM, its secrets
// or its placement rules asks this package, and keeps no list of fields that a new one could be missing from.
package trait

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Of returns the traits of a field.
func Of(field protoreflect.FieldDescriptor) []droverv1.Trait {
	traits, _ := proto.GetExtension(field.Options(), droverv1.E_Trait).([]droverv1.Trait)
	return traits
}

// Fields returns the fields of a message that have a trait.
func Fields(message protoreflect.MessageDescriptor, trait droverv1.Trait) (fields []protoreflect.FieldDescriptor) {
	for i := range message.Fields().Len() {
		if field := message.Fields().Get(i); slices.Contains(Of(field), trait) {
			fields = append(fields, field)
		}
	}
	return fields
}

// Equal reports whether two specs agree in every field that has a trait.
func Equal(a, b *droverv1.VirtualMachineSpec, trait droverv1.Trait) bool {
	return len(Differing(a, b, trait)) == 0
}

// Differing returns the fields with a trait in which two specs differ.
func Differing(a, b *droverv1.VirtualMachineSpec, trait droverv1.Trait) []protoreflect.FieldDescriptor {
	x, y := a.ProtoReflect(), b.ProtoReflect()
	return slices.DeleteFunc(Fields(x.Descriptor(), trait), func(field protoreflect.FieldDescriptor) bool {
		return x.Has(field) == y.Has(field) && (!x.Has(field) || x.Get(field).Equal(y.Get(field)))
	})
}

// WithoutSecrets returns a VM in which a placeholder stands for each secret that is set. The VM that it is given stays
// as it is, and is also the result if it has no secrets.
func WithoutSecrets(vm *droverv1.VirtualMachine, placeholder string) *droverv1.VirtualMachine {
	found := false
	secrets().visit(vm.ProtoReflect(), func(protoreflect.Message, protoreflect.FieldDescriptor) { found = true })
	if !found {
		return vm
	}
	vm = proto.CloneOf(vm)
	secrets().visit(vm.ProtoReflect(), func(owner protoreflect.Message, field protoreflect.FieldDescriptor) {
		owner.Set(field, protoreflect.ValueOfString(placeholder))
	})
	return vm
}

var secrets = sync.OnceValue(func() secretPaths { return findSecrets((*droverv1.VirtualMachine)(nil).ProtoReflect().Descriptor()) })

// secretPaths has the fields of a message that are secret, with nil, and those that contain secrets, with their own paths.
type secretPaths map[protoreflect.FieldDescriptor]secretPaths

func findSecrets(message protoreflect.MessageDescriptor) secretPaths {
	paths := secretPaths{}
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if slices.Contains(Of(field), droverv1.Trait_TRAIT_SECRET) {
			paths[field] = nil
		} else if field.Message() != nil && !field.IsMap() {
			if inner := findSecrets(field.Message()); len(inner) > 0 {
				paths[field] = inner
			}
		}
	}
	return paths
}

func (paths secretPaths) visit(message protoreflect.Message, secret func(protoreflect.Message, protoreflect.FieldDescriptor)) {
	for field, inner := range paths {
		switch {
		case !message.Has(field):
		case inner == nil:
			secret(message, field)
		case field.IsList():
			list := message.Get(field).List()
			for i := range list.Len() {
				inner.visit(list.Get(i).Message(), secret)
			}
		default:
			inner.visit(message.Get(field).Message(), secret)
		}
	}
}
