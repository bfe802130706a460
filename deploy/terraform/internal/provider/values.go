package provider

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"

	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/spelling"
)

// attributes is the parts of an object, or the entries of a map.
type attributes = map[string]tftypes.Value

// as returns the content of a value whose type the schema guarantees. It returns the zero value for one that is null or unknown.
func as[T any](value tftypes.Value) (content T) {
	if value.Type() != nil && value.IsKnown() && !value.IsNull() {
		_ = value.As(&content)
	}
	return content
}

// fill sets the fields of a message from the attributes of the same names. It reads them as a manifest is read.
func fill(message proto.Message, from attributes) error {
	fields, own := message.ProtoReflect().Descriptor().Fields(), map[string]any{}
	for name, value := range from {
		if fields.ByTextName(name) != nil {
			own[name] = plain(value)
		}
	}
	text, err := json.Marshal(own)
	if err == nil {
		err = manifest.Unmarshal("the configuration", text, message)
	}
	if mistake, ok := errors.AsType[*manifest.Error](err); ok { // its position is in a text that the user has never seen
		return fmt.Errorf("%s: %s", mistake.Field, mistake.Message)
	}
	return err
}

// plain returns a value as package json takes it. An unknown value is left to the cluster, like a null one.
func plain(value tftypes.Value) any {
	switch kind := value.Type(); {
	case !value.IsKnown() || value.IsNull():
		return nil
	case kind.Is(tftypes.String):
		return as[string](value)
	case kind.Is(tftypes.Bool):
		return as[bool](value)
	case kind.Is(tftypes.Number):
		number := as[big.Float](value)
		return json.Number(number.Text('f', -1))
	case kind.Is(tftypes.List{}):
		items := []any{}
		for _, item := range as[[]tftypes.Value](value) {
			items = append(items, plain(item))
		}
		return items
	default:
		entries := map[string]any{}
		for key, entry := range as[attributes](value) {
			entries[key] = plain(entry)
		}
		return entries
	}
}

// render returns those attributes of a type that are fields of a message. A field that is not set is null.
func render(message protoreflect.Message, kind tftypes.Object) attributes {
	rendered := attributes{}
	for name, inner := range kind.AttributeTypes {
		switch field := message.Descriptor().Fields().ByTextName(name); {
		case field == nil:
		case message.Has(field):
			rendered[name] = renderValue(field, message.Get(field), inner)
		default:
			rendered[name] = tftypes.NewValue(inner, nil)
		}
	}
	return rendered
}

func renderValue(field protoreflect.FieldDescriptor, value protoreflect.Value, kind tftypes.Type) tftypes.Value {
	switch kind := kind.(type) {
	case tftypes.Object:
		return tftypes.NewValue(kind, render(value.Message(), kind))
	case tftypes.Map:
		entries := attributes{}
		for key, entry := range value.Map().Range {
			entries[key.String()] = renderValue(field.MapValue(), entry, kind.ElementType)
		}
		return tftypes.NewValue(kind, entries)
	case tftypes.List:
		items := make([]tftypes.Value, value.List().Len())
		for i := range items {
			items[i] = renderValue(field, value.List().Get(i), kind.ElementType)
		}
		return tftypes.NewValue(kind, items)
	}
	switch content := value.Interface().(type) {
	case protoreflect.EnumNumber:
		return tftypes.NewValue(kind, spelling.OfNumber(field.Enum(), content))
	case protoreflect.Message:
		duration, _ := content.Interface().(*durationpb.Duration)
		return tftypes.NewValue(kind, duration.AsDuration().String())
	default:
		return tftypes.NewValue(kind, content)
	}
}

// refresh returns the live value, with the prior state's spelling in each part that has not changed. meant is the prior state as the
// cluster would spell it: "uefi" as "UEFI", and false or an empty list as null.
func refresh(prior, meant, live tftypes.Value) tftypes.Value {
	switch kind := live.Type(); {
	case meant.Equal(live):
		return prior
	case meant.IsNull() || live.IsNull():
		return live
	case kind.Is(tftypes.Object{}):
		before, same, parts := as[attributes](prior), as[attributes](meant), attributes{}
		for name, part := range as[attributes](live) {
			parts[name] = refresh(before[name], same[name], part)
		}
		return tftypes.NewValue(kind, parts)
	case kind.Is(tftypes.List{}):
		before, same := as[[]tftypes.Value](prior), as[[]tftypes.Value](meant)
		var items []tftypes.Value
		for i, item := range as[[]tftypes.Value](live) {
			if i < len(before) {
				item = refresh(before[i], same[i], item)
			}
			items = append(items, item)
		}
		return tftypes.NewValue(kind, items)
	default:
		return live
	}
}

// resolve returns a plan with each unknown value taken from the same place in the live one.
func resolve(plan, live tftypes.Value) (tftypes.Value, error) {
	return tftypes.Transform(plan, func(path *tftypes.AttributePath, value tftypes.Value) (tftypes.Value, error) {
		if value.IsKnown() {
			return value, nil
		}
		found, _, err := tftypes.WalkAttributePath(live, path)
		if known, ok := found.(tftypes.Value); ok && err == nil {
			return known, nil
		}
		return tftypes.NewValue(value.Type(), nil), nil
	})
}
