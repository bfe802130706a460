// Package handover is the two ends of a live migration, as state machines without I/O.
//
// A machine says what to do next. Its driver does that one thing, and feeds back the outcome.
// The machines keep one promise between them, whichever process dies and whichever message is lost:
// at most one copy of the guest executes.
//
//	source                                      target
//	Begin
//	record Sending
//	AskPrepare ───────────────────────────────► Check, record Receiving, Prepare
//	Perform    ════════ guest memory ═════════►
//	record FinishAsked     (guest paused)
//	AskFinish  ───────────────────────────────► Finish, paused
//	                                            record MayHaveRun, Resume   or   Discard
//	           ◄────────── verdict ──────────── record Arrived                   record Refused
//	Release, or Keep if refused
//
// The verdict is whichever of MayHaveRun and Refused is in the target's journal. Until the source
// has recorded FinishAsked it may decide by itself to keep the guest, because the target starts nothing
// unless asked. From then on it resumes only on the target's refusal. An error is never a verdict: the
// source asks again, with the guest paused, for as long as it takes.
//
// Post-copy branches off during Perform, and is one-way:
//
//	AskBind    ───────────────────────────────► record Bound
//	record Switching, Switch
//	record Feeding         (guest paused)
//	Feed       ───────────────────────────────► record Pulling, Pull     (guest runs)
//	           ════════ the rest of it ═══════►
//	Release    ◄─────── Arrived or Lost ─────── record Arrived
//
// Once it is Bound, the target discards its half only if the source says so. Once libvirt is in post-copy,
// the source neither resumes nor removes its half until the target's part is over.
//
// A target that is fenced gives no verdict, and may have run the guest. A source that can no longer
// keep the guest is then told to write it off: it removes its copy, and never resumes it.
package handover

import nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"

// Stage is a step that is written to the journal. session.proto says what each means.
type Stage = nodev1.Stage

// The stages, by shorter names.
const (
	Fresh       = nodev1.Stage_STAGE_UNSPECIFIED
	Sending     = nodev1.Stage_STAGE_SENDING
	FinishAsked = nodev1.Stage_STAGE_FINISH_ASKED
	Kept        = nodev1.Stage_STAGE_KEPT
	Released    = nodev1.Stage_STAGE_RELEASED
	Receiving   = nodev1.Stage_STAGE_RECEIVING
	MayHaveRun  = nodev1.Stage_STAGE_MAY_HAVE_RUN
	Arrived     = nodev1.Stage_STAGE_ARRIVED
	Lost        = nodev1.Stage_STAGE_LOST
	Refused     = nodev1.Stage_STAGE_REFUSED
	Bound       = nodev1.Stage_STAGE_BOUND
	Switching   = nodev1.Stage_STAGE_SWITCHING
	Feeding     = nodev1.Stage_STAGE_FEEDING
	Pulling     = nodev1.Stage_STAGE_PULLING
	WrittenOff  = nodev1.Stage_STAGE_WRITTEN_OFF
)

// Over reports whether an end has nothing more to do to its domain.
func Over(stage Stage) bool {
	return stage == Kept || stage == Released || stage == WrittenOff || stage == Arrived || stage == Lost || stage == Refused
}

// InPostCopy reports whether the guest may depend on this end's agent and libvirt to survive.
func InPostCopy(stage Stage) bool {
	return stage == Bound || stage == Switching || stage == Feeding || stage == Pulling
}

// Action is one thing for a driver to do.
type Action string

// The actions of both ends.
const (
	// Stop ends the driver.
	Stop Action = "stop"
	// Record writes Progress.Recording to the journal, durably.
	Record Action = "record"
)

// The actions of a source.
const (
	// Begin and Perform are libvirt's phases of those names. Perform may yield PostCopyWanted while libvirt goes on sending.
	Begin   Action = "begin"
	Perform Action = "perform"
	// AskPrepare, AskFinish and AskSettle are calls to the target. The last two yield Moved or
	// Stayed, or Gone once the target has been written off.
	AskPrepare Action = "ask to prepare"
	AskFinish  Action = "ask to finish"
	AskSettle  Action = "ask to settle"
	// Dismiss tells the target, if it can be reached, that no guest is coming.
	Dismiss Action = "dismiss"
	// Keep ends the migration's job, and resumes the guest if the job paused it. It yields PostCopying if it is too late for that.
	Keep Action = "keep"
	// Release removes the source's copy.
	Release Action = "release"
	// Abandon removes the source's copy, but keeps its disks.
	Abandon Action = "abandon"
	// AskBind is a call to the target.
	AskBind Action = "ask to bind"
	// Switch asks libvirt for post-copy. It yields PostCopying, or Done if pre-copy has completed first.
	Switch Action = "switch to post-copy"
	// Feed asks the target to run the guest, and reconnects if the link breaks. It yields Moved when the target is done, or Gone if
	// the target has been written off.
	Feed Action = "feed"
	// Inspect asks libvirt whether it is in post-copy, for a source that has lost its journal. It yields PostCopying or Done.
	Inspect Action = "inspect"
)

// The actions of a target.
const (
	// Wait yields what the source has asked for, or Aborted.
	Wait Action = "wait"
	// WaitBound is like Wait, but is aborted only if the source gives up.
	WaitBound Action = "wait, bound"
	// Pull runs a guest in post-copy. It yields Done when the guest has all of its memory, or Gone.
	Pull Action = "pull"
	// Check makes sure that the guest can live here, and that no domain is in its way.
	Check Action = "check"
	// Prepare and Finish are libvirt's phases of those names. Finish leaves the guest paused.
	Prepare Action = "prepare"
	Finish  Action = "finish"
	// Resume starts the guest, or yields Gone.
	Resume Action = "resume"
	// Discard removes the incoming domain.
	Discard Action = "discard"
	// Recall works out what happened, for a target that has lost its journal. It yields Moved if the finished domain is here,
	// PostCopying if the domain is in post-copy, and the leader's verdict if there is one. Otherwise it yields Gone or a failure.
	Recall Action = "recall"
)

// Outcome is the result of an action.
type Outcome string

// The outcomes.
const (
	Done Outcome = "done"
	// Failed may mean that the action took effect all the same.
	Failed Outcome = "failed"
	// Unavailable is a failure to reach libvirt, which says nothing about the domain.
	Unavailable Outcome = "unavailable"
	// Aborted means that the migration was called off before or during the action.
	Aborted Outcome = "aborted"
	Gone    Outcome = "gone"

	// Moved and Stayed are the target's verdict, heard from it or through the leader.
	Moved  Outcome = "moved"
	Stayed Outcome = "stayed"

	PrepareWanted  Outcome = "prepare wanted"
	FinishWanted   Outcome = "finish wanted"
	PostCopyWanted Outcome = "post-copy wanted"
	// PostCopying means that libvirt is in post-copy.
	PostCopying Outcome = "in post-copy"
)

// Event is an outcome, and what to tell the operator about it.
type Event struct {
	Outcome Outcome
	Problem string
}

// resumeTries limits the attempts to resume a guest that libvirt refuses. After them the end is over, with the guest paused and
// the error shown, because Drover must not discard its memory.
const resumeTries = 60

// Progress is where one end stands.
type Progress struct {
	// Stage is in the journal.
	Stage Stage
	// Next is what to do now. For Record, Recording is the stage to write.
	Next      Action
	Recording Stage
	// Retries counts the failures of Next, so that a driver can pause between them.
	Retries int
	// Problem is why the guest stays or was lost, or what is holding this end up.
	Problem string
	// CannotTell is set while a target has neither a journal nor a copy to give a verdict from.
	CannotTell bool
}

func (p Progress) then(next Action) Progress {
	return Progress{Stage: p.Stage, Next: next, Problem: p.Problem}
}

func (p Progress) record(stage Stage) Progress {
	p = p.then(Record)
	p.Recording = stage
	return p
}

func (p Progress) because(problem string) Progress {
	p.Problem = problem
	return p
}

func (p Progress) again() Progress {
	p.Retries = min(p.Retries+1, resumeTries)
	return p
}

func (p Progress) outOfTries(e Event) bool { return e.Outcome == Failed && p.Retries == resumeTries }

// Machine is one end: it returns where that end stands after an event.
type Machine func(Progress, Event) Progress

// Start returns the machine of an end and where it stands, given the stage in the host's journal and that journal's ID.
func Start(h *nodev1.Handover, stage Stage, journalID string) (Machine, Progress) {
	journalLost := stage == Fresh && h.GetJournalId() != journalID
	switch isSource := h.GetRole() == nodev1.Role_ROLE_SOURCE; {
	case isSource && journalLost:
		return Source, startSourceWithoutJournal()
	case isSource:
		return Source, startSource(stage)
	case journalLost:
		return Target, startTargetWithoutJournal()
	default:
		return Target, startTarget(stage)
	}
}
