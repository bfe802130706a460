// Package verdict reads what rehearsals, and guests that did not survive a move, say about a migration.
//
// Nothing is stored for it but the Rehearsals and ClosedPairs themselves. What two hosts have shown holds for their twins only
// if it is about their stacks:
//
//   - A pass is, as a canary has really crossed between the stacks.
//   - So is a canary whose state the target's QEMU refused, or that died there, unless other twins have passed with that hardware.
//   - A QEMU that did not start may be one host's fault. It is blamed on the stacks once two pairs of hosts, with no host in
//     common, have failed so.
//   - A canary that did not get across, and a guest that could not be prepared for, never are.
package verdict

import (
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Move is a migration, as far as verdicts tell migrations apart.
type Move struct {
	VMUID          string
	Hardware       state.HardwareID
	Source, Target *state.Host
}

// Kind is a class of moves for which one canary stands.
type Kind struct {
	Source, Target state.StackID
	Hardware       state.HardwareID
}

// Kind returns the move's.
func (m Move) Kind() Kind { return Kind{m.Source.StackID, m.Target.StackID, m.Hardware} }

// KindOf returns the kind of move that a rehearsal tries.
func KindOf(r *droverv1.Rehearsal) Kind {
	status := r.GetStatus()
	return Kind{
		state.StackID(status.GetSourceStack().GetId()), state.StackID(status.GetTargetStack().GetId()), state.HardwareID(status.GetHardware()),
	}
}

// Book is the verdicts of one state, arranged for looking up. It is never changed.
type Book struct {
	closed map[string]*droverv1.ClosedPair
	byKind map[Kind]*droverv1.Rehearsal
	// failures is by the name of the source.
	failures map[string][]*droverv1.Rehearsal
}

// Read returns the book of a state.
func Read(s *state.State) *Book {
	b := &Book{closed: map[string]*droverv1.ClosedPair{}, byKind: map[Kind]*droverv1.Rehearsal{}, failures: map[string][]*droverv1.Rehearsal{}}
	for pair := range state.All[*droverv1.ClosedPair](s) {
		b.closed[pair.GetMetadata().GetName()] = pair
	}
	notStarted := map[Kind][]*droverv1.Rehearsal{}
	for r := range state.All[*droverv1.Rehearsal](s) {
		kind, fault := KindOf(r), r.GetStatus().GetFault()
		if Passed(r) {
			b.byKind[kind] = r
			continue
		} else if !state.HasVerdict(r) {
			continue
		}
		b.failures[r.GetSpec().GetSource()] = append(b.failures[r.GetSpec().GetSource()], r)
		ofStacks := fault == droverv1.Fault_FAULT_STACKS
		if fault == droverv1.Fault_FAULT_HOSTS {
			ofStacks = slices.ContainsFunc(notStarted[kind], func(other *droverv1.Rehearsal) bool { return !shareAHost(r, other) })
			notStarted[kind] = append(notStarted[kind], r)
		}
		if ofStacks && b.byKind[kind] == nil {
			b.byKind[kind] = r
		}
	}
	return b
}

func shareAHost(a, b *droverv1.Rehearsal) bool {
	hosts := []string{b.GetSpec().GetSource(), b.GetSpec().GetTarget()}
	return slices.Contains(hosts, a.GetSpec().GetSource()) || slices.Contains(hosts, a.GetSpec().GetTarget())
}

// Passed reports whether a rehearsal has passed. A nil one has not.
func Passed(r *droverv1.Rehearsal) bool {
	return r.GetStatus().GetPhase() == droverv1.RehearsalPhase_REHEARSAL_PHASE_PASSED
}

// Empty reports whether the book says nothing about any move.
func (b *Book) Empty() bool { return len(b.closed)+len(b.byKind)+len(b.failures) == 0 }

// Objects reports whether the book bars any move.
func (b *Book) Objects() bool { return len(b.closed)+len(b.failures) > 0 }

// SinglesOut reports whether some verdict on moves from a host is not its twins' too, and whether one is about a single VM.
func (b *Book) SinglesOut(source, vmUID string) (host, vm bool) {
	return len(b.failures[source]) > 0, slices.ContainsFunc(b.failures[source], func(r *droverv1.Rehearsal) bool {
		return r.GetStatus().GetFault() == droverv1.Fault_FAULT_GUEST && r.GetStatus().GetVmUid() == vmUID
	})
}

// Closed returns the record that closes the way from one host to another, or nil.
func (b *Book) Closed(source, target *state.Host) *droverv1.ClosedPair {
	if len(b.closed) == 0 {
		return nil
	}
	return b.closed[state.PairName(source.StackID, target.StackID)]
}

// On returns the rehearsal that decides a move, or nil. A failure between the move's own hosts outranks what twins have shown.
func (b *Book) On(m Move) *droverv1.Rehearsal {
	for _, r := range b.failures[m.Source.Name] {
		if tried := KindOf(r); r.GetSpec().GetTarget() != m.Target.Name || tried.Source != m.Source.StackID || tried.Target != m.Target.StackID {
			continue
		}
		if failureCovers(r, m) {
			return r
		}
	}
	return b.OnKind(m.Kind())
}

func failureCovers(r *droverv1.Rehearsal, m Move) bool {
	switch r.GetStatus().GetFault() {
	case droverv1.Fault_FAULT_LINK:
		return true
	case droverv1.Fault_FAULT_GUEST:
		return r.GetStatus().GetVmUid() == m.VMUID
	default:
		return KindOf(r).Hardware == m.Hardware
	}
}

// OnKind returns the rehearsal that speaks for all moves of a kind, or nil.
func (b *Book) OnKind(kind Kind) *droverv1.Rehearsal { return b.byKind[kind] }

// Objection says why a failed rehearsal rules out a move, as a clause about the move's target. A tenant may read what is said of a
// VM in a group, so for such a VM it leaves out the error of another's rehearsal.
func Objection(r *droverv1.Rehearsal, m Move, inGroup bool) string {
	spec, where, cause := r.GetSpec(), "", ": "+r.GetStatus().GetMessage()
	if inGroup && spec.GetVm() != "" && r.GetStatus().GetVmUid() != m.VMUID {
		cause = ""
	}
	if spec.GetSource() != m.Source.Name || spec.GetTarget() != m.Target.Name {
		where = fmt.Sprintf(" from %s to %s, which have the same stacks,", spec.GetSource(), spec.GetTarget())
	}
	return fmt.Sprintf("the rehearsal %s%s failed%s; once that is mended, try again with drover migrate --rehearse",
		r.GetMetadata().GetName(), where, cause)
}

// WhyClosed says why a pair is closed, as a clause about a host with the target's stack. For a VM in a group it names no guest.
func WhyClosed(pair *droverv1.ClosedPair, inGroup bool) string {
	cause := pair.GetSpec().GetMessage()
	if inGroup {
		cause = "a guest did not survive one"
	}
	return fmt.Sprintf("migrations to its stack from that of the VM's host are closed, as %s; an admin can run drover reopen %s",
		cause, pair.GetMetadata().GetName())
}
