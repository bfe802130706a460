// Package reference describes the fields of objects, as manifests spell them.
//
// The descriptions are the comments in the API's .proto files. Those are built into the program, so they need no cluster and cannot go
// out of date.
package reference

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/linker"

	"buf.build/gen/go/bufbuild/protovalidate/protocolbuffers/go/buf/validate"
	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	api "github.com/drover-kvm/drover/proto"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Page describes a kind, or one field of it.
type Page struct {
	Kind       string `json:"kind"`
	APIVersion string `json:"apiVersion"`
	Path       string `json:"path,omitempty"`
	Field
}

// Field describes a field.
type Field struct {
	Name        string  `json:"name"`
	Type        string  `json:"type"`
	Required    bool    `json:"required,omitempty"`
	Description string  `json:"description"`
	Values      []Value `json:"values,omitempty"`
	Fields      []Field `json:"fields,omitempty"`
}

// Value is one of the words that a field can have.
type Value struct {
	Name        string `json:"name"`
	Description string `json:"description"`
}

// Describe returns the page of the field at a path, or of the kind if the path is empty. It lists the fields directly within that, or
// if recursive is set those at every depth.
func Describe(ctx context.Context, kind droverv1.Kind, path []string, recursive bool) (*Page, error) {
	message := object.New(kind).ProtoReflect().Descriptor()
	c, err := readComments(ctx, message.ParentFile().Path())
	if err != nil {
		return nil, err
	}
	page := &Page{Kind: spelling.Of(kind), APIVersion: manifest.APIVersion}
	page.Field = Field{Name: page.Kind, Type: "Object", Description: c.on(message)}
	var spelt []string
	for _, name := range path {
		field, err := fieldNamed(message, name)
		if err != nil {
			return nil, fmt.Errorf("%s %w", strings.Join(append([]string{page.Kind}, spelt...), "."), err)
		}
		spelt, message = append(spelt, field.JSONName()), messageIn(field)
		page.Field = c.describe(field)
		if message != nil {
			page.Description += "\n\n" + c.on(message)
		}
	}
	page.Path, page.Fields = strings.Join(spelt, "."), c.fieldsOf(message, recursive)
	return page, nil
}

// fieldNamed ignores letter case, and an index such as the one in disks[0], which errors about manifests have.
func fieldNamed(message protoreflect.MessageDescriptor, word string) (protoreflect.FieldDescriptor, error) {
	if message == nil {
		return nil, fmt.Errorf("has no fields, so none called %q", word)
	}
	word, _, _ = strings.Cut(word, "[")
	var known []string
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if strings.EqualFold(word, field.JSONName()) {
			return field, nil
		}
		known = append(known, field.JSONName())
	}
	return nil, fmt.Errorf("has no field %q%s", word, spelling.Suggest(word, known))
}

// textTypes has the messages that manifests write as text.
var textTypes = map[protoreflect.FullName]string{"google.protobuf.Timestamp": "time", "google.protobuf.Duration": "duration"}

// messageIn returns the message whose fields can be written within a field, or nil.
func messageIn(field protoreflect.FieldDescriptor) protoreflect.MessageDescriptor {
	if field.IsMap() {
		field = field.MapValue()
	}
	if field.Message() == nil || textTypes[field.Message().FullName()] != "" {
		return nil
	}
	return field.Message()
}

func typeOf(field protoreflect.FieldDescriptor) string {
	prefix := ""
	if field.IsMap() {
		prefix, field = "map[string]", field.MapValue()
	} else if field.IsList() {
		prefix = "[]"
	}
	switch field.Kind() {
	case protoreflect.MessageKind:
		return prefix + cmp.Or(textTypes[field.Message().FullName()], string(field.Message().Name()))
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.EnumKind:
		return prefix + "string"
	case protoreflect.BoolKind:
		return prefix + "boolean"
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return prefix + "number"
	default:
		return prefix + "integer"
	}
}

// comments has the compiled source of the API, by path.
type comments map[string]protoreflect.FileDescriptor

// readComments compiles a file and those that it imports. The generated Go code has their definitions, but no comments.
func readComments(ctx context.Context, path string) (comments, error) {
	compiler := protocompile.Compiler{
		SourceInfoMode: protocompile.SourceInfoStandard,
		Resolver: protocompile.CompositeResolver{
			&protocompile.SourceResolver{Accessor: func(path string) (io.ReadCloser, error) { return api.Source.Open(path) }},
			protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
				file, err := protoregistry.GlobalFiles.FindFileByPath(path)
				return protocompile.SearchResult{Desc: file}, err
			}),
		},
	}
	files, err := compiler.Compile(ctx, path)
	if err != nil {
		return nil, err
	}
	c := comments{}
	c.add(files[0])
	return c, nil
}

func (c comments) add(file protoreflect.FileDescriptor) {
	if c[file.Path()] == nil {
		c[file.Path()] = file
		for i := range file.Imports().Len() {
			c.add(file.Imports().Get(i).FileDescriptor)
		}
	}
}

// on returns the comment on a definition, as one line.
func (c comments) on(d protoreflect.Descriptor) string {
	file := c[d.ParentFile().Path()]
	compiled, _ := file.(linker.File)
	return strings.Join(strings.Fields(file.SourceLocations().ByDescriptor(compiled.FindDescriptorByName(d.FullName())).LeadingComments), " ")
}

func (c comments) describe(field protoreflect.FieldDescriptor) Field {
	rules, _ := proto.GetExtension(field.Options(), validate.E_Field).(*validate.FieldRules)
	described := Field{Name: field.JSONName(), Type: typeOf(field), Required: rules.GetRequired(), Description: c.on(field)}
	if field.IsMap() {
		field = field.MapValue()
	}
	if enum := field.Enum(); enum != nil {
		for i := range enum.Values().Len() {
			value := enum.Values().Get(i)
			if word := spelling.OfNumber(enum, value.Number()); word != "" {
				described.Values = append(described.Values, Value{word, c.on(value)})
			}
		}
	}
	return described
}

// fieldsOf describes the fields of a message, which may be nil. within has the messages round it, which are not entered again.
func (c comments) fieldsOf(message protoreflect.MessageDescriptor, recursive bool, within ...protoreflect.FullName) (fields []Field) {
	if message == nil || slices.Contains(within, message.FullName()) {
		return nil
	}
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		described := c.describe(field)
		if recursive {
			described.Fields = c.fieldsOf(messageIn(field), true, append(within, message.FullName())...)
		}
		fields = append(fields, described)
	}
	return fields
}
