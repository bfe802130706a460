package state_test

import (
	"bufio"
	"bytes"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestTheFirstReleaseStopsReadingASnapshotBeforeTheKindsThatItLacks(t *testing.T) {
	meta := &droverv1.ObjectMeta{Name: "x"}
	objects := []object.Typed{&droverv1.Maintenance{Metadata: meta}, &droverv1.ClosedPair{Metadata: meta}, &droverv1.Host{Metadata: meta}}
	s, err := state.Description{Objects: objects}.State()
	var file bytes.Buffer
	if err != nil || s.WriteAs(&file, state.FirstFormat) != nil {
		t.Fatalf("cannot write it: %v", err)
	}
	whole, err := state.ReadSnapshot(bytes.NewReader(file.Bytes()))
	if err != nil || whole.Get(state.KindClosedPair, "x") == nil {
		t.Fatalf("this release does not read the pair back: %v", err)
	}

	r, header := bufio.NewReader(&file), new(storev1.SnapshotHeader)
	if err := protodelim.UnmarshalFrom(r, header); err != nil || header.GetLaterRecords() != 2 {
		t.Fatalf("the header is %v: %v", header, err)
	}
	for range header.GetRecords() {
		record := new(storev1.SnapshotRecord)
		err := protodelim.UnmarshalFrom(r, record)
		if err != nil || state.KindLevel(object.KindOf(object.Unwrap(record.GetObject()))) > version.FirstRelease {
			t.Errorf("it would refuse %v: %v", record, err)
		}
	}
}
