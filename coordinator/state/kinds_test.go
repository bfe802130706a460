package state

import (
	"bytes"
	"slices"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestEveryKindOfTheAPIHasOneRow(t *testing.T) {
	var enum []droverv1.Kind
	for number := range droverv1.Kind_name {
		if number != 0 {
			enum = append(enum, droverv1.Kind(number))
		}
	}
	rows := slices.Sorted(slices.Values(Kinds()))
	for source, want := range map[string][]droverv1.Kind{"the enum Kind": enum, "the message Object": object.Kinds()} {
		slices.Sort(want)
		if !slices.Equal(rows, want) {
			t.Errorf("the table has %v, and %s has %v", rows, source, want)
		}
	}
}

func TestEveryKindSurvivesASnapshot(t *testing.T) {
	var objects []object.Typed
	for _, kind := range object.Kinds() {
		typed := object.New(kind)
		message, meta := typed.ProtoReflect(), &droverv1.ObjectMeta{Name: "one"}
		message.Set(message.Descriptor().Fields().ByName("metadata"), protoreflect.ValueOfMessage(meta.ProtoReflect()))
		objects = append(objects, typed)
	}
	saved, err := Description{Objects: objects}.State()
	if err != nil {
		t.Fatal(err)
	}
	var file bytes.Buffer
	if err := saved.WriteSnapshot(&file); err != nil {
		t.Fatal(err)
	}
	restored, err := ReadSnapshot(&file)
	if err != nil {
		t.Fatal(err)
	}
	for _, kind := range object.Kinds() {
		if restored.Get(kind, "one") == nil {
			t.Errorf("the snapshot has lost its %s", object.Noun(kind))
		}
	}
}
