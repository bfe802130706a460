package state

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// WriteSnapshot writes all of s but what is derived. Equal states give equal bytes.
func (s *State) WriteSnapshot(w io.Writer) error { return s.WriteAs(w, s.Format()) }

// WriteAs is WriteSnapshot with a format of the caller's choice. The formats differ only in who will read them.
func (s *State) WriteAs(w io.Writer, format uint32) error {
	header := &storev1.SnapshotHeader{FormatVersion: format, Revision: s.revision, Term: s.term}
	for record := range s.records() {
		if typed := object.Unwrap(record.GetObject()); typed != nil && laterKinds()[object.KindOf(typed)] ||
			record.GetVolumeOwner() != nil {
			header.LaterRecords++
		} else {
			header.Records++
		}
	}
	var options protodelim.MarshalOptions
	options.Deterministic = true
	if _, err := options.MarshalTo(w, header); err != nil {
		return err
	}
	for record := range s.records() {
		if _, err := options.MarshalTo(w, record); err != nil {
			return err
		}
	}
	return nil
}

// Without returns a copy of s that lacks some of its objects. No other object may refer to them.
func (s *State) Without(objects ...object.Typed) *State {
	c := s.Clone()
	for _, typed := range objects {
		c.store(Change{Kind: object.KindOf(typed), Before: typed})
	}
	return c
}

// laterKinds says of each kind whether it came after the first release.
var laterKinds = sync.OnceValue(func() map[droverv1.Kind]bool {
	later := map[droverv1.Kind]bool{}
	for _, kind := range Kinds() {
		later[kind] = KindLevel(kind) > version.FirstRelease
	}
	return later
})

// records yields everything that is stored. See SnapshotHeader.later_records for why some items come last.
func (s *State) records() iter.Seq[*storev1.SnapshotRecord] {
	return func(yield func(*storev1.SnapshotRecord) bool) {
		more := true
		add := func(record *storev1.SnapshotRecord) { more = more && yield(record) }
		for id, catalog := range s.catalogs.Scan {
			add(&storev1.SnapshotRecord{Item: &storev1.SnapshotRecord_Catalog{Catalog: &storev1.Catalog{Id: id, Catalog: catalog.Proto()}}})
		}
		addObjects := func(later bool) {
			for _, kind := range slices.DeleteFunc(Kinds(), func(kind droverv1.Kind) bool { return laterKinds()[kind] != later }) {
				for typed := range s.List(kind, "") {
					add(&storev1.SnapshotRecord{Item: &storev1.SnapshotRecord_Object{Object: object.Wrap(typed)}})
				}
			}
		}
		addObjects(false)
		for event := range s.Events(0) {
			add(&storev1.SnapshotRecord{Item: &storev1.SnapshotRecord_Event{Event: event}})
		}
		for _, request := range s.requests.order.Scan {
			add(&storev1.SnapshotRecord{Item: &storev1.SnapshotRecord_Request{Request: request}})
		}
		for p := range s.Principals() {
			add(&storev1.SnapshotRecord{Item: &storev1.SnapshotRecord_Principal{Principal: p}})
		}
		for event := range s.Audit(0) {
			add(&storev1.SnapshotRecord{Item: &storev1.SnapshotRecord_Audit{Audit: event}})
		}
		addObjects(true)
		for _, owner := range s.owners.Scan {
			add(&storev1.SnapshotRecord{Item: &storev1.SnapshotRecord_VolumeOwner{VolumeOwner: owner}})
		}
	}
}

// ReadSnapshot returns the state that WriteSnapshot wrote.
func ReadSnapshot(r io.Reader) (*State, error) {
	buffered := bufio.NewReader(r)
	header := new(storev1.SnapshotHeader)
	if err := protodelim.UnmarshalFrom(buffered, header); err != nil {
		return nil, fmt.Errorf("read the snapshot's header: %w", err)
	}
	if err := cmp.Or(CheckFormat("the snapshot", header.GetFormatVersion()), checkTerm(header.GetTerm())); err != nil {
		return nil, err
	}
	s := New()
	s.revision, s.term = header.GetRevision(), header.GetTerm()
	records := header.GetRecords() + header.GetLaterRecords()
	for i := range records {
		record := new(storev1.SnapshotRecord)
		err := protodelim.UnmarshalFrom(buffered, record)
		if err == nil {
			err = s.restore(record)
		}
		if err != nil {
			return nil, fmt.Errorf("read record %d of the snapshot's %d: %w", i+1, records, err)
		}
	}
	return s, nil
}

func (s *State) restore(record *storev1.SnapshotRecord) error {
	switch typed := object.Unwrap(record.GetObject()); {
	case typed != nil:
		s.store(Change{After: typed})
	case record.GetCatalog() != nil:
		s.catalogs.Set(record.GetCatalog().GetId(), cpu.CatalogFromProto(record.GetCatalog().GetCatalog()))
	case record.GetEvent() != nil:
		s.events.Set(record.GetEvent().GetSequence(), record.GetEvent())
	case record.GetRequest() != nil:
		s.requests.remember(record.GetRequest())
	case record.GetPrincipal() != nil:
		s.putPrincipal(record.GetPrincipal())
	case record.GetAudit() != nil:
		s.audit.Set(record.GetAudit().GetSequence(), record.GetAudit())
	case record.GetVolumeOwner() != nil:
		s.putOwner(record.GetVolumeOwner())
	default:
		return fmt.Errorf("it is of a type that this release does not know: %w", ErrNewerFormat)
	}
	return nil
}
