package state

import (
	"iter"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/types/known/timestamppb"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// keptEvents is part of the format: a coordinator that kept more or fewer would not reach the same state.
const keptEvents = 10_000

func record(log *btree.Map[uint64, *droverv1.Event], events []*droverv1.Event, now *timestamppb.Timestamp) {
	for _, event := range events {
		last, _, _ := log.Max()
		event.Sequence, event.Time = last+1, now
		log.Set(event.GetSequence(), event)
		if log.Len() > keptEvents {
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
