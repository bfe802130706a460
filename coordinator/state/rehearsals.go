package state

import (
	"iter"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// HasVerdict reports whether a rehearsal has passed or failed. It never changes after that.
func HasVerdict(r *droverv1.Rehearsal) bool {
	phase := r.GetStatus().GetPhase()
	return phase == droverv1.RehearsalPhase_REHEARSAL_PHASE_PASSED || phase == droverv1.RehearsalPhase_REHEARSAL_PHASE_FAILED
}

// RunningRehearsals yields the rehearsals whose hosts are at work. The cluster's limit on migrations keeps them few.
func (s *State) RunningRehearsals() iter.Seq[*droverv1.Rehearsal] {
	return lookUp(&s.index.rehearsing, "", func(name string) *droverv1.Rehearsal { return Setting[*droverv1.Rehearsal](s, name) })
}

// PairName returns the name of the ClosedPair for migrations from one stack to another.
func PairName(source, target StackID) string { return string(source) + "-" + string(target) }
