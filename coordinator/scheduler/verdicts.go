package scheduler

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/scheduler/shapekey"
	"github.com/drover-kvm/drover/coordinator/scheduler/verdict"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The rules about what has been tried. They bar migrations, and never a boot.
const (
	ClosedPair Rule = "closed-pair"
	Rehearsal  Rule = "rehearsal"
)

var closedPairFilter = filter{
	rule:    ClosedPair,
	lasting: true,
	static:  true,
	applies: (*subject).hasVerdicts,
	passes:  func(v *subject, h *host) bool { return v.fleet.verdicts.Closed(v.source.Host, h.Host) == nil },
	reasons: func(v *subject, h *host) []string {
		return one(verdict.WhyClosed(v.fleet.verdicts.Closed(v.source.Host, h.Host), v.inGroup()))
	},
	brief: briefly("have a stack that a guest did not survive"),
}

var rehearsalFilter = filter{
	rule:    Rehearsal,
	lasting: true,
	static:  true,
	applies: (*subject).hasVerdicts,
	passes:  func(v *subject, h *host) bool { return v.rehearsalOn(h) == nil || verdict.Passed(v.rehearsalOn(h)) },
	reasons: func(v *subject, h *host) []string {
		return one(verdict.Objection(v.rehearsalOn(h), v.asMove(h), v.inGroup()))
	},
	brief: briefly("have failed a rehearsal"),
}

func (v *subject) inGroup() bool { return v.vm.GetSpec().GetGroup() != "" }

func (v *subject) hasVerdicts() bool {
	return v.migrating() && !v.fleet.lenient && !v.fleet.verdicts.Empty()
}

func (v *subject) asMove(h *host) verdict.Move {
	if v.hardwareID == "" {
		v.hardwareID = state.HardwareOf(v.vm)
	}
	return verdict.Move{VMUID: v.vm.GetMetadata().GetUid(), Hardware: v.hardwareID, Source: v.source.Host, Target: h.Host}
}

// rehearsalOn returns the rehearsal that decides the move to a host, or nil.
func (v *subject) rehearsalOn(h *host) *droverv1.Rehearsal {
	if !v.hasVerdicts() {
		return nil
	}
	return v.fleet.verdicts.On(v.asMove(h))
}

// appendVerdicts adds what verdicts tell VMs apart by. The hardware is in the shape already.
func (v *subject) appendVerdicts(k shapekey.Key) shapekey.Key {
	if !v.hasVerdicts() {
		return k
	}
	host, vm := v.fleet.verdicts.SinglesOut(v.source.Name, v.vm.GetMetadata().GetUid())
	k = k.Text(string(v.source.StackID)).Flags(host, vm)
	if host {
		k = k.Text(v.source.Name)
	}
	if vm {
		k = k.Text(v.name)
	}
	return k
}

// Rehearsed reports whether a rehearsal vouches for the migration to its target.
func (x *Candidate) Rehearsed() bool {
	return x.arrival != nil && verdict.Passed(x.v.rehearsalOn(x.arrival.Host))
}

// HeldByVerdict reports whether a host in service could take a running VM, but for a failed rehearsal, a closed pair or its maxPause.
// Someone can mend or lift those, so a VM that should migrate is not stopped for them.
func (f *Fleet) HeldByVerdict(vm *droverv1.VirtualMachine) bool {
	v := f.subject(vm)
	isVerdict := func(f *filter) bool { return f == &closedPairFilter || f == &rehearsalFilter || f == &pauseFilter }
	return (v.hasVerdicts() || pauseFilter.applies(v)) && slices.ContainsFunc(f.index.Hosts, func(h *host) bool {
		return v.firstBroken(h, isVerdict) != nil && v.firstBroken(h, func(f *filter) bool { return !isVerdict(f) }) == nil
	})
}

// IgnoreVerdicts lifts the three rules of HeldByVerdict until undo is called.
func (f *Fleet) IgnoreVerdicts() (undo func()) {
	f.lenient = true
	return func() { f.lenient = false }
}

// Rehearsable returns the hosts that would be within a running VM's Reach if no rehearsal had failed. Its own may be among
// them. VMs of one shape get the same list, which is valid until the fleet follows a change.
func (f *Fleet) Rehearsable(vm *droverv1.VirtualMachine) (Shape, []*host) {
	v := f.subjectAlone(vm)
	v.profile.rehearsable.Update(f.index, func(h *host) bool {
		return v.firstBroken(h, func(f *filter) bool { return f.lasting && f.static && f != &rehearsalFilter }) == nil
	})
	return Shape{v.profile}, v.profile.rehearsable.Hosts
}
