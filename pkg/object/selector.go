package object

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Selector picks objects of one kind by their labels and fields.
type Selector struct {
	labels labels.Selector
	fields []fieldTest
}

type fieldTest struct {
	path   []protoreflect.FieldDescriptor
	value  string
	negate bool
}

// ParseSelector reads a label selector and a field selector in Kubernetes' syntax. Either may be empty.
func ParseSelector(kind droverv1.Kind, byLabel, byField string) (Selector, error) {
	var s Selector
	var err error
	s.labels, err = labels.Parse(byLabel)
	if err != nil {
		return s, fmt.Errorf("label selector %q: %w", byLabel, err)
	}
	parsed, err := fields.ParseSelector(byField)
	if err != nil {
		return s, fmt.Errorf("field selector %q: %w", byField, err)
	}
	for _, r := range parsed.Requirements() {
		test, err := newFieldTest(New(kind).ProtoReflect().Descriptor(), r)
		if err != nil {
			return s, fmt.Errorf("field selector %q: %w", byField, err)
		}
		s.fields = append(s.fields, test)
	}
	return s, nil
}

func newFieldTest(message protoreflect.MessageDescriptor, r fields.Requirement) (fieldTest, error) {
	test := fieldTest{value: r.Value, negate: r.Operator == selection.NotEquals}
	var field protoreflect.FieldDescriptor
	for name := range strings.SplitSeq(r.Field, ".") {
		field = nil
		if message != nil {
			field = message.Fields().ByJSONName(name)
		}
		if field == nil || field.Cardinality() == protoreflect.Repeated {
			return test, fmt.Errorf("%s is not a field with one value", r.Field)
		}
		test.path, message = append(test.path, field), field.Message()
	}
	if message != nil {
		return test, fmt.Errorf("%s is not a field with one value", r.Field)
	}
	if field.Enum() != nil {
		n, err := spelling.Parse(field.Enum(), r.Value)
		if err != nil {
			return test, err
		}
		test.value = protoreflect.ValueOfEnum(n).String()
	}
	return test, nil
}

// Matches reports whether the selector picks typed.
func (s Selector) Matches(typed Typed) bool {
	return s.MatchesLabelled(typed, labels.Set(typed.GetMetadata().GetLabels()).Lookup)
}

// labelFunc is a labels.Labels.
type labelFunc func(key string) (string, bool)

func (f labelFunc) Lookup(key string) (string, bool) { return f(key) }
func (f labelFunc) Has(key string) bool              { _, ok := f(key); return ok }
func (f labelFunc) Get(key string) string            { value, _ := f(key); return value }

// MatchesLabelled is Matches for an object whose labels are looked up elsewhere.
func (s Selector) MatchesLabelled(typed Typed, label func(key string) (string, bool)) bool {
	for _, test := range s.fields {
		value := protoreflect.ValueOfMessage(typed.ProtoReflect())
		for _, field := range test.path {
			value = value.Message().Get(field)
		}
		if (value.String() == test.value) == test.negate {
			return false
		}
	}
	return s.labels.Matches(labelFunc(label))
}
