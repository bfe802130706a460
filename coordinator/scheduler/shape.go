package scheduler

import (
	"slices"
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/trait"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// appendShape adds everything that a static rule may read of a VM. VMs with equal shapes share a profile, so whatever is
// missing here would give one VM the hosts of another.
func (v *subject) appendShape(k key) key {
	for _, f := range placementFields() {
		spec := v.vm.GetSpec()
		if f.booted {
			spec = v.hardware
		}
		k = k.field(spec.ProtoReflect(), f)
	}

	// What its group and its flavor add.
	k = k.labels(v.group.GetNodeSelector()).count(len(v.group.GetTolerations()))
	for _, toleration := range v.group.GetTolerations() {
		k = k.message(toleration)
	}
	k = k.count(len(v.extraSpecs))
	for _, spec := range v.extraSpecs {
		k = k.text(spec.property, spec.text)
	}

	// What follows from its status.
	k = k.text(v.restartHost(), v.pinnedTo(), v.machineType()).flags(v.migrating(), v.evictedByTaint(), v.copiesDisks(), v.needsUEFI())
	k = k.number(uint32(v.blockingCondition().GetType())).number(uint32(v.level())).number(uint32(v.accelerator()))
	k = v.appendNeeds(k.flags(v.sourceTooOld()))
	if v.migrating() {
		k = v.appendSource(v.runningCPU.AppendKey(k))
	}
	for _, need := range v.pools {
		k = k.text(need.name, need.id).flags(need.hasDisks, need.local).wide(uint64(need.size))
	}
	return k
}

func (v *subject) appendNeeds(k key) key {
	if !v.platformIsCurrent() {
		return k.message(v.needs)
	}
	return append(k, v.fleet.encodedNeeds.get(v.needs, func(needs *droverv1.GuestPlatform) key { return key(nil).message(needs) })...)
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

func (k key) field(owner protoreflect.Message, f placementField) key {
	if !owner.Has(f.FieldDescriptor) {
		return k.count(0)
	}
	switch value := owner.Get(f.FieldDescriptor); {
	case f.IsList():
		list := value.List()
		k = k.count(list.Len())
		for i := range list.Len() {
			k = k.value(list.Get(i), f)
		}
		return k
	case f.IsMap():
		texts := map[string]string{}
		for name, text := range value.Map().Range {
			texts[name.String()] = text.String()
		}
		return k.labels(texts)
	default:
		return k.count(1).value(value, f)
	}
}

func (k key) value(value protoreflect.Value, f placementField) key {
	switch {
	case f.parts != nil:
		for _, part := range f.parts {
			k = k.field(value.Message(), part)
		}
		return k
	case f.Kind() == protoreflect.MessageKind:
		return k.message(value.Message().Interface())
	case f.Kind() == protoreflect.Uint32Kind: // String would do, but is slow for numbers
		return k.wide(value.Uint())
	default:
		return k.text(value.String())
	}
}
