package handover

// startSource returns where a source stands, given what its journal holds.
func startSource(stage Stage) Progress {
	p := Progress{Stage: stage}
	switch stage {
	case Fresh:
		return p.then(Begin)
	case Feeding:
		return p.then(Feed)
	case Sending, Switching:
		return p.because("the agent restarted").then(Keep)
	case FinishAsked:
		return p.then(AskSettle)
	default:
		return p.then(Stop)
	}
}

// startSourceWithoutJournal is for a source that has lost its journal since the migration began.
// It may have asked for the finish, or be in post-copy.
func startSourceWithoutJournal() Progress { return Progress{Stage: FinishAsked}.then(Inspect) }

// Source is the Machine of the host that the guest leaves.
func Source(p Progress, e Event) Progress {
	ok := e.Outcome == Done
	if e.Outcome == PostCopying {
		return p.because("").record(Feeding)
	}
	switch p.Next {
	case Record:
		return sourceRecorded(p, e)
	case Begin:
		if ok {
			return p.record(Sending)
		}
		// Nothing was done to the domain, so nothing is undone: a paused guest stays paused.
		return p.because(e.Problem).record(Kept)
	case AskPrepare, Perform, AskBind, Switch:
		return sourceSending(p, e)
	case Inspect:
		if ok {
			return p.then(AskSettle)
		}
		return p.again()
	case Feed:
		return sourceFeeding(p, e)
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
	case Abandon:
		if ok {
			return p.record(WrittenOff)
		}
		return p.again()
	case Release:
		if ok {
			return p.because(e.Problem).record(Released)
		}
		return p.again()
	default:
		return p.then(Stop)
	}
}

func sourceSending(p Progress, e Event) Progress {
	switch {
	case e.Outcome == PostCopyWanted:
		return p.then(AskBind)
	case e.Outcome != Done:
		return p.because(e.Problem).then(Keep)
	case p.Next == AskPrepare:
		return p.then(Perform)
	case p.Next == AskBind:
		return p.record(Switching)
	default:
		return p.record(FinishAsked)
	}
}

func sourceFeeding(p Progress, e Event) Progress {
	switch e.Outcome {
	case Moved:
		return p.because("").then(Release)
	case Gone:
		return p.because("").then(Abandon)
	default:
		return p.because(e.Problem).again()
	}
}

func sourceAsked(p Progress, e Event) Progress {
	switch {
	case e.Outcome == Gone:
		return p.because("").then(Abandon)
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
		if Over(p.Recording) || p.Recording == Feeding {
			return p.again()
		}
		// Whatever reached the disk, the target has not been asked to finish, so it is safe to keep the guest.
		return p.because(e.Problem).then(Keep)
	}
	p.Stage = p.Recording
	switch p.Stage {
	case Sending:
		return p.then(AskPrepare)
	case FinishAsked:
		return p.then(AskFinish)
	case Switching:
		return p.then(Switch)
	case Feeding:
		return p.then(Feed)
	case Kept:
		return p.then(Dismiss)
	default:
		return p.then(Stop)
	}
}
