package handover

import "cmp"

// startTarget returns where a target stands, given what its journal holds.
func startTarget(stage Stage) Progress {
	p := Progress{Stage: stage}
	switch stage {
	case Fresh:
		return p.then(Wait)
	case Receiving:
		return p.because("the agent restarted").then(Discard)
	default:
		return p.onward()
	}
}

// onward returns what a target does next at its stage. That is the same whether it has just recorded the stage or has restarted.
func (p Progress) onward() Progress {
	switch p.Stage {
	case Bound:
		return p.then(WaitBound)
	case Pulling:
		return p.then(Pull)
	case MayHaveRun:
		return p.then(Resume)
	default:
		return p.then(Stop)
	}
}

// startTargetWithoutJournal is for a target that has lost its journal since the migration began.
// The guest may have run here, even if it is gone now, so it must not be refused.
func startTargetWithoutJournal() Progress { return Progress{}.then(Recall) }

// Target is the Machine of the host that the guest goes to.
func Target(p Progress, e Event) Progress {
	ok := e.Outcome == Done
	switch p.Next {
	case Record:
		return targetRecorded(p, e)
	case Wait, WaitBound:
		return targetAsked(p, e)
	case Recall:
		return targetRecalled(p, e)
	case Check:
		if ok {
			return p.record(Receiving)
		}
		// This attempt has created no domain, so it must not remove one that is here.
		return p.because(e.Problem).record(Refused)
	case Prepare:
		if ok {
			return p.then(Wait)
		}
		return p.because(e.Problem).then(Discard)
	case Finish:
		if ok {
			return p.record(MayHaveRun)
		}
		return p.because(e.Problem).then(Discard)
	case Discard:
		if ok {
			return p.because(cmp.Or(p.Problem, e.Problem)).record(Refused)
		}
		return p.again()
	case Pull, Resume:
		return targetRunning(p, e)
	default:
		return p.then(Stop)
	}
}

func targetRecalled(p Progress, e Event) Progress {
	switch e.Outcome {
	case Moved:
		return p.because("").record(MayHaveRun)
	case Stayed:
		return p.because("").record(Refused)
	case PostCopying:
		return p.because("").record(Pulling)
	default:
		p.CannotTell = e.Outcome == Gone
		return p.because(e.Problem).again()
	}
}

func targetRunning(p Progress, e Event) Progress {
	switch {
	case e.Outcome == Done && p.Next == Pull:
		return p.because("").then(Resume)
	case e.Outcome == Done:
		return p.because("").record(Arrived)
	case e.Outcome == Gone:
		return p.because(e.Problem).record(Lost)
	case p.outOfTries(e) && p.Next == Resume:
		return p.because("the guest cannot be resumed: " + e.Problem).record(Arrived)
	default:
		return p.because(e.Problem).again()
	}
}

func targetAsked(p Progress, e Event) Progress {
	prepared := p.Stage == Receiving || p.Stage == Bound
	switch {
	case e.Outcome == PostCopyWanted && p.Stage == Receiving:
		return p.record(Bound)
	case e.Outcome == PostCopying && p.Stage == Bound:
		return p.record(Pulling)
	case e.Outcome == PrepareWanted && !prepared:
		return p.then(Check)
	case e.Outcome == FinishWanted && prepared:
		return p.then(Finish)
	case prepared:
		return p.because(e.Problem).then(Discard)
	default:
		return p.because(e.Problem).record(Refused)
	}
}

// targetRecorded retries a failed write for ever. The write may have reached the disk, so neither verdict can be given until it
// succeeds.
func targetRecorded(p Progress, e Event) Progress {
	if e.Outcome != Done {
		return p.again()
	}
	p.Stage = p.Recording
	if p.Stage == Receiving {
		return p.then(Prepare)
	}
	return p.onward()
}

// Verdict returns what a target at a stage has decided: Moved, Stayed, or false if neither yet.
func Verdict(stage Stage) (Outcome, bool) {
	switch stage {
	case MayHaveRun, Pulling, Arrived, Lost:
		return Moved, true
	case Refused:
		return Stayed, true
	default:
		return "", false
	}
}
