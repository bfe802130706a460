package handover

// StartSource returns where a source stands, given what its journal holds.
func StartSource(stage Stage) Progress {
	p := Progress{Stage: stage}
	switch stage {
	case Fresh:
		return p.then(Begin)
	case Sending:
		return p.because("the agent restarted").then(Keep)
	case FinishAsked:
		return p.then(AskSettle)
	default:
		return p.then(Stop)
	}
}

// StartSourceWithoutJournal is for a source that has lost its journal since the migration began.
// It may have asked for the finish.
func StartSourceWithoutJournal() Progress { return StartSource(FinishAsked) }

// Source is the Machine of the host that the guest leaves.
func Source(p Progress, e Event) Progress {
	ok := e.Outcome == Done
	switch p.Next {
	case Record:
		return sourceRecorded(p, e)
	case Begin:
		if ok {
			return p.record(Sending)
		}
		// Nothing was done to the domain, so nothing is undone: a paused guest stays paused.
		return p.because(e.Problem).record(Kept)
	case AskPrepare:
		if ok {
			return p.then(Perform)
		}
		return p.because(e.Problem).then(Keep)
	case Perform:
		if ok {
			return p.record(FinishAsked)
		}
		return p.because(e.Problem).then(Keep)
	case AskFinish, AskSettle:
		return sourceAsked(p, e)
	case Keep:
		switch {
		case ok:
			return p.record(Kept)
		case p.outOfTries(e):
			return p.because("the guest cannot be resumed: " + e.Problem).record(Kept)
		}
		return p.again()
	case Release:
		if ok {
			return p.record(Released)
		}
		return p.again()
	default:
		return p.then(Stop)
	}
}

func sourceAsked(p Progress, e Event) Progress {
	switch {
	case e.Outcome == Moved:
		return p.because("").then(Release)
	case e.Outcome == Stayed:
		return p.because("").then(Keep)
	case p.Next == AskFinish:
		return p.then(AskSettle)
	case p.Problem == "":
		p.Problem = e.Problem
	}
	return p.again()
}

func sourceRecorded(p Progress, e Event) Progress {
	if e.Outcome != Done {
		if Over(p.Recording) {
			return p.again()
		}
		// The target has not been asked to finish, whatever reached the disk.
		return p.because(e.Problem).then(Keep)
	}
	switch p.Stage = p.Recording; p.Stage {
	case Sending:
		return p.then(AskPrepare)
	case FinishAsked:
		return p.then(AskFinish)
	case Kept:
		return p.then(Dismiss)
	default:
		return p.then(Stop)
	}
}
