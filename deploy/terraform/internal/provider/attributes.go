package provider

import (
	"context"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/boolplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/trait"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	durationName = "google.protobuf.Duration"
	groupField   = "drover.v1.VirtualMachineSpec.group"
)

// filledIn has the fields that the cluster may choose if they are left out.
var filledIn = []protoreflect.FullName{
	"drover.v1.VirtualMachineSpec.power_state", "drover.v1.VirtualMachineSpec.tpm_state", groupField,
	"drover.v1.Interface.mac", "drover.v1.Boot.variables", "drover.v1.VirtualMachineSpec.rules_within_group",
}

// attributesOf returns an attribute for each field of a message, under its name in the .proto file. So a new field of a VM needs no
// code here.
func attributesOf(message protoreflect.MessageDescriptor) map[string]schema.Attribute {
	attributes := map[string]schema.Attribute{}
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		attributes[field.TextName()] = attributeOf(field)
	}
	return attributes
}

func attributeOf(field protoreflect.FieldDescriptor) schema.Attribute {
	computed, description := slices.Contains(filledIn, field.FullName()), describe(field)
	switch kind := field.Kind(); {
	case field.IsMap():
		return schema.MapAttribute{Optional: true, ElementType: types.StringType, Description: description}
	case field.IsList() && kind == protoreflect.MessageKind:
		item := schema.NestedAttributeObject{Attributes: attributesOf(field.Message())}
		return schema.ListNestedAttribute{Optional: true, NestedObject: item, Description: description}
	case field.IsList():
		return schema.ListAttribute{Optional: true, ElementType: types.StringType, Description: description}
	case kind == protoreflect.MessageKind && field.Message().FullName() != durationName:
		inner := attributesOf(field.Message())
		return schema.SingleNestedAttribute{Optional: true, Computed: computed, Attributes: inner, Description: description}
	case kind == protoreflect.BoolKind:
		attribute := schema.BoolAttribute{Optional: true, Computed: computed, Description: description}
		if computed { // an operator's update that left rules_within_group out would turn it off
			attribute.PlanModifiers = []planmodifier.Bool{boolplanmodifier.UseNonNullStateForUnknown()}
		}
		return attribute
	case kind == protoreflect.StringKind || kind == protoreflect.EnumKind || kind == protoreflect.MessageKind:
		attribute := schema.StringAttribute{
			Optional: true, Computed: computed, Description: description,
			Sensitive: slices.Contains(trait.Of(field), droverv1.Trait_TRAIT_SECRET),
		}
		if field.FullName() == groupField { // an update that left it out would take the VM out of its group
			attribute.PlanModifiers = []planmodifier.String{stringplanmodifier.UseStateForUnknown()}
		}
		return attribute
	default:
		return schema.Int64Attribute{Optional: true, Description: description}
	}
}

func describe(field protoreflect.FieldDescriptor) string {
	description := "A manifest's " + field.JSONName()
	if enum := field.Enum(); enum != nil {
		var words []string
		for i := 1; i < enum.Values().Len(); i++ {
			words = append(words, spelling.OfNumber(enum, enum.Values().Get(i).Number()))
		}
		description += ": " + spelling.List(words, "or")
	}
	return description + "."
}

// withMetadata adds the attributes that a resource has for an object's metadata.
func withMetadata(attributes map[string]schema.Attribute) map[string]schema.Attribute {
	attributes["id"] = stable("The name, by which it is imported.")
	attributes["name"] = schema.StringAttribute{
		Required: true, Description: "Unique in the cluster.", PlanModifiers: []planmodifier.String{stringplanmodifier.RequiresReplace()},
	}
	attributes["labels"] = schema.MapAttribute{Optional: true, ElementType: types.StringType, Description: "For selectors."}
	attributes["annotations"] = schema.MapAttribute{Optional: true, ElementType: types.StringType, Description: "Free text."}
	return attributes
}

// importByName begins the state of a resource that has those attributes. Read completes it.
func importByName(ctx context.Context, request resource.ImportStateRequest, response *resource.ImportStateResponse) {
	resource.ImportStatePassthroughID(ctx, path.Root("id"), request, response)
	resource.ImportStatePassthroughID(ctx, path.Root("name"), request, response)
}

// stable returns an attribute that the provider sets when it creates the object.
func stable(description string) schema.Attribute {
	return schema.StringAttribute{
		Computed: true, Description: description, PlanModifiers: []planmodifier.String{stringplanmodifier.UseStateForUnknown()},
	}
}
