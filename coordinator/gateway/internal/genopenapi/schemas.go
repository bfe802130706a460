package main

import (
	"slices"

	"github.com/getkin/kin-openapi/openapi3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	timestampName = "google.protobuf.Timestamp"
	durationName  = "google.protobuf.Duration"
)

// isNested reports whether a field's value is a JSON object, or a list of them.
func isNested(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && field.Message().FullName() != timestampName && field.Message().FullName() != durationName
}

// reference returns a reference to the schema of a message, and adds that to the document.
func (d document) reference(message protoreflect.MessageDescriptor) *openapi3.SchemaRef {
	name := string(message.FullName())[len(publicPackage)+1:]
	if d.Components.Schemas[name] == nil {
		schema := &openapi3.Schema{Description: comment(message)}
		d.Components.Schemas[name] = schema.NewRef() // before its fields, which may lead back to it
		d.fill(schema, name, message)
	}
	return openapi3.NewSchemaRef("#/components/schemas/"+name, nil)
}

func (d document) fill(schema *openapi3.Schema, name string, message protoreflect.MessageDescriptor) {
	fields := message.Fields()
	if name == "Object" {
		schema.Discriminator = &openapi3.Discriminator{PropertyName: "kind"}
		for i := range fields.Len() {
			schema.OneOf = append(schema.OneOf, d.reference(fields.Get(i).Message()))
		}
		return
	}
	schema.Type = &openapi3.Types{openapi3.TypeObject}
	if slices.ContainsFunc(state.Kinds(), func(kind droverv1.Kind) bool { return spelling.Of(kind) == name }) {
		schema.WithProperty("apiVersion", openapi3.NewStringSchema().WithEnum(manifest.APIVersion))
		schema.WithProperty("kind", openapi3.NewStringSchema().WithEnum(name))
		schema.Required = []string{"apiVersion", "kind"}
	}
	for i := range fields.Len() {
		property := d.typeOf(fields.Get(i))
		if property.Ref != "" { // OpenAPI 3.0 ignores whatever stands beside a reference
			property = (&openapi3.Schema{AllOf: openapi3.SchemaRefs{property}}).NewRef()
		}
		property.Value.Description = comment(fields.Get(i))
		schema.WithPropertyRef(fields.Get(i).JSONName(), property)
	}
}

func (d document) typeOf(field protoreflect.FieldDescriptor) *openapi3.SchemaRef {
	switch {
	case field.IsMap():
		entries := openapi3.NewObjectSchema()
		entries.AdditionalProperties.Schema = d.valueOf(field.MapValue())
		return entries.NewRef()
	case field.IsList():
		list := openapi3.NewArraySchema()
		list.Items = d.valueOf(field)
		return list.NewRef()
	default:
		return d.valueOf(field)
	}
}

// valueOf describes one value of a field, as package manifest writes it.
func (d document) valueOf(field protoreflect.FieldDescriptor) *openapi3.SchemaRef {
	schema := openapi3.NewStringSchema()
	switch field.Kind() {
	case protoreflect.MessageKind:
		if isNested(field) {
			return d.reference(field.Message())
		}
		if field.Message().FullName() == timestampName {
			schema = openapi3.NewDateTimeSchema()
		} else {
			schema.Example = "1m30s"
		}
	case protoreflect.EnumKind:
		for i := range field.Enum().Values().Len() {
			if word := spelling.OfNumber(field.Enum(), field.Enum().Values().Get(i).Number()); word != "" {
				schema.Enum = append(schema.Enum, word)
			}
		}
	case protoreflect.StringKind:
		if proto.GetExtension(field.Options(), droverv1.E_NumberOrText) == true {
			schema = openapi3.NewOneOfSchema(schema, openapi3.NewInt64Schema())
		}
	case protoreflect.BytesKind:
		schema = openapi3.NewBytesSchema()
	case protoreflect.BoolKind:
		schema = openapi3.NewBoolSchema()
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		schema = openapi3.NewFloat64Schema()
	default:
		schema = openapi3.NewInt64Schema()
	}
	return schema.NewRef()
}
