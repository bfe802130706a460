package provider

import (
	"testing"

	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// setAll gives every field of a message a value, at any depth.
func setAll(message protoreflect.Message) {
	for i := range message.Descriptor().Fields().Len() {
		switch field := message.Descriptor().Fields().Get(i); {
		case field.IsMap():
			entries := message.Mutable(field).Map()
			entries.Set(protoreflect.ValueOfString("key").MapKey(), sample(field.MapValue(), entries.NewValue()))
		case field.IsList():
			items := message.Mutable(field).List()
			items.Append(sample(field, items.NewElement()))
		default:
			message.Set(field, sample(field, message.NewField(field)))
		}
	}
}

func sample(field protoreflect.FieldDescriptor, blank protoreflect.Value) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.MessageKind:
		if duration, ok := blank.Message().Interface().(*durationpb.Duration); ok {
			duration.Seconds = 90
		} else {
			setAll(blank.Message())
		}
		return blank
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(1)
	default:
		return map[protoreflect.Kind]protoreflect.Value{
			protoreflect.StringKind: protoreflect.ValueOfString("1.10"), protoreflect.BoolKind: protoreflect.ValueOfBool(true),
			protoreflect.Uint32Kind: protoreflect.ValueOfUint32(7), protoreflect.Int32Kind: protoreflect.ValueOfInt32(-7),
			protoreflect.Int64Kind: protoreflect.ValueOfInt64(1 << 60),
		}[field.Kind()]
	}
}

// This fails when a VM gets a field of a type that attributeOf does not know, or with a name that Terraform reserves.
func TestEveryFieldOfAVMHasAnAttribute(t *testing.T) {
	var response resource.SchemaResponse
	new(vmResource).Schema(t.Context(), resource.SchemaRequest{}, &response)
	if diagnostics := response.Schema.ValidateImplementation(t.Context()); diagnostics.HasError() {
		t.Fatal(diagnostics)
	}
	kind, _ := response.Schema.Type().TerraformType(t.Context()).(tftypes.Object)
	blank := attributes{}
	for name, inner := range kind.AttributeTypes {
		blank[name] = tftypes.NewValue(inner, nil)
	}
	want := &droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: "web", Uid: "1", Labels: map[string]string{"a": "b"}},
		Spec:     new(droverv1.VirtualMachineSpec), Status: &droverv1.VirtualMachineStatus{Addresses: []string{"192.0.2.1"}},
	}
	setAll(want.GetSpec().ProtoReflect())
	if got, err := vmOf(valueOf(want, tftypes.NewValue(kind, blank))); err != nil || !proto.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
