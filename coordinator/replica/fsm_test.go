package replica

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// write applies an entry that writes the host h1.
func write(t *testing.T, f *fsm, format uint32) error {
	t.Helper()
	w := &storev1.Write{Kind: state.KindHost, Name: "h1", Object: object.Wrap(&droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: "h1"}})}
	if host := f.feed.latest().Host("h1"); host != nil {
		w.Version = host.Object.GetMetadata().GetResourceVersion()
	}
	data, err := proto.Marshal(&storev1.Entry{FormatVersion: format, Commands: []*storev1.Command{{Writes: []*storev1.Write{w}}}})
	if err != nil {
		t.Fatal(err)
	}
	err, _ = f.Apply(&raft.Log{Data: data}).(error)
	return err
}

func TestNothingIsAppliedAfterAnEntryOfANewerFormat(t *testing.T) {
	f := newFSM(hclog.NewNullLogger())
	for _, format := range []uint32{state.FormatVersion + 1, state.FormatVersion} {
		if err := write(t, f, format); !errors.Is(err, state.ErrNewerFormat) || f.feed.latest().Host("h1") != nil {
			t.Errorf("format %d: got %v", format, err)
		}
	}
	if _, err := f.Snapshot(); err == nil {
		t.Error("a snapshot would let Raft drop the entry that was not applied")
	}
}

func TestASnapshotThatIsNewerOrCutShortIsRefused(t *testing.T) {
	f := newFSM(hclog.NewNullLogger())
	var whole, newer bytes.Buffer
	_, err := protodelim.MarshalTo(&newer, &storev1.SnapshotHeader{FormatVersion: state.FormatVersion + 1})
	if err := errors.Join(err, write(t, f, state.FormatVersion), f.feed.latest().WriteSnapshot(&whole)); err != nil {
		t.Fatal(err)
	}
	for n := range whole.Len() {
		if f.Restore(io.NopCloser(bytes.NewReader(whole.Bytes()[:n]))) == nil {
			t.Fatalf("%d of %d bytes were taken for a snapshot", n, whole.Len())
		}
	}
	if err := f.Restore(io.NopCloser(&newer)); !errors.Is(err, state.ErrNewerFormat) || f.feed.latest().Host("h1") == nil {
		t.Errorf("got %v", err)
	}
}

func TestAWatchResumesOnlyFromChangesThatAreKept(t *testing.T) {
	f := newFSM(hclog.NewNullLogger())
	for range 3 * keptChanges {
		if err := write(t, f, state.FormatVersion); err != nil {
			t.Fatal(err)
		}
	}
	from := f.feed.latest().Revision() - keptChanges
	changes, more, err := f.feed.after(from)
	if err != nil || len(changes) != keptChanges || changes[0].Revision != from+1 {
		t.Fatalf("got %d changes, %v", len(changes), err)
	}
	if _, _, err := f.feed.after(1); apierror.Reason(err) != apierror.RevisionGone {
		t.Errorf("the first revision gives %v", err)
	}
	f.feed.reset(state.New())
	select {
	case <-more:
	default:
		t.Error("a restore does not wake watchers")
	}
}

func TestAnUnknownKindOrLevelStopsTheStateMachine(t *testing.T) {
	for what, command := range map[string]*storev1.Command{
		"kind":  {Writes: []*storev1.Write{{Kind: 1000, Name: "x", Object: new(droverv1.Object)}}},
		"level": {Term: &storev1.Term{Level: uint32(version.CurrentLevel()) + 1}},
	} {
		data, err := proto.Marshal(&storev1.Entry{FormatVersion: state.FormatVersion, Commands: []*storev1.Command{command}})
		if err != nil {
			t.Fatal(err)
		}
		f := newFSM(hclog.NewNullLogger())
		f.Apply(&raft.Log{Data: data})
		if err := write(t, f, state.FormatVersion); !errors.Is(err, state.ErrNewerFormat) {
			t.Errorf("after an unknown %s: got %v", what, err)
		}
	}
}
