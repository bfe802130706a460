package state

import (
	"iter"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// These limits are part of the format: a coordinator with others would not reach the same state.
const (
	keptEvents   = 10_000
	keptRequests = 10_000
)

func record(log *btree.Map[uint64, *droverv1.Event], events []*droverv1.Event, now *timestamppb.Timestamp) {
	for _, event := range events {
		last, _, _ := log.Max()
		event.Sequence, event.Time = last+1, now
		if log.Set(event.GetSequence(), event); log.Len() > keptEvents {
			log.PopMin()
		}
	}
}

// Audit yields the changes that users have made after a sequence number, oldest first.
func (s *State) Audit(afterSequence uint64) iter.Seq[*droverv1.Event] {
	return after(&s.audit, afterSequence)
}

// Events yields the events after a sequence number, oldest first.
func (s *State) Events(afterSequence uint64) iter.Seq[*droverv1.Event] {
	return after(&s.events, afterSequence)
}

// requestLog remembers the latest calls that changed something.
type requestLog struct {
	byID  btree.Map[string, *storev1.Request]
	order btree.Map[uint64, *storev1.Request]
}

func (l *requestLog) detach() { l.byID, l.order = *l.byID.Copy(), *l.order.Copy() }

func (l *requestLog) remember(request *storev1.Request) {
	last, _, _ := l.order.Max()
	l.order.Set(last+1, request)
	l.byID.Set(request.GetId(), request)
	if l.order.Len() > keptRequests {
		_, oldest, _ := l.order.PopMin()
		l.byID.Delete(oldest.GetId())
	}
}

// Request returns the call that was carried out under an ID, or nil.
func (s *State) Request(id string) *storev1.Request { return get(&s.requests.byID, id) }
