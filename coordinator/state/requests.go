package state

import (
	"github.com/tidwall/btree"

	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
)

// keptRequests is part of the format, like keptEvents.
const keptRequests = 10_000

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
