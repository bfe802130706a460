package handover

// copyState is what a host's libvirt has of the guest.
type copyState string

const (
	absent   copyState = "absent"
	incoming copyState = "incoming"
	paused   copyState = "paused"
	running  copyState = "running"
)

type side struct {
	progress Progress
	journal  Stage
	copy     copyState
}

// world is two hosts and the network between them. A message that was once sent may arrive at any
// later time, even at an agent that has restarted, or never.
type world struct {
	source, target          side
	prepareSent, finishSent bool
	prepared, memorySent    bool
	ranOnTarget, qemuDied   bool
}

// protocol is what is being checked.
type protocol struct {
	source, target           Machine
	startSource, startTarget func(Stage) Progress
}

func (p protocol) start() world {
	return world{source: side{p.startSource(Fresh), Fresh, running}, target: side{p.startTarget(Fresh), Fresh, absent}}
}

// move is one thing that can happen next.
type move struct {
	what string
	to   world
}

func (p protocol) moves(w world) []move {
	var moves []move
	for _, r := range sourceResults(w) {
		r.world.source.progress = step(p.source, w.source.progress, r.outcome)
		moves = append(moves, move{"source: " + describe(w.source.progress, r.outcome), r.world})
	}
	for _, r := range targetResults(w) {
		r.world.target.progress = step(p.target, w.target.progress, r.outcome)
		moves = append(moves, move{"target: " + describe(w.target.progress, r.outcome), r.world})
	}

	crashed := w
	crashed.source.progress = p.startSource(w.source.journal)
	moves = append(moves, move{"the source's agent restarts", crashed})
	crashed = w
	crashed.target.progress = p.startTarget(w.target.journal)
	moves = append(moves, move{"the target's agent restarts", crashed})
	if w.target.copy != absent && !Over(w.target.journal) {
		crashed = w
		crashed.target.copy, crashed.qemuDied = absent, true
		moves = append(moves, move{"the target's QEMU dies", crashed})
	}
	return moves
}

func describe(p Progress, o Outcome) string {
	if p.Next == Record {
		return "record " + p.Recording.String() + ": " + string(o)
	}
	return string(p.Next) + ": " + string(o)
}

// step leaves the count of retries out of the world, which keeps it finite and small.
func step(machine Machine, p Progress, o Outcome) Progress {
	if o == waiting {
		return p
	}
	p = machine(p, Event{Outcome: o})
	p.Retries, p.Problem = 0, ""
	return p
}

// waiting is the outcome of a call that has been sent and is not yet answered.
const waiting Outcome = "sent"

type result struct {
	world   world
	outcome Outcome
}

// fallible returns the three ways of any action: it works, it fails, or it works and seems to fail.
func fallible(before, after world) []result {
	return []result{{after, Done}, {before, Unavailable}, {after, Unavailable}}
}

func sourceResults(w world) []result {
	after := w
	switch action := w.source.progress.Next; action {
	case Record:
		after.source.journal = w.source.progress.Recording
	case AskPrepare:
		after.prepareSent = true
		results := []result{{after, waiting}, {w, Failed}}
		if w.prepared {
			results = append(results, result{w, Done})
		}
		return results
	case Perform:
		if w.target.copy != incoming {
			return []result{{w, Failed}}
		}
		after.source.copy, after.memorySent = paused, true
	case AskFinish, AskSettle:
		after.finishSent = w.finishSent || action == AskFinish
		results := []result{{after, waiting}, {w, Failed}}
		if verdict, ok := Verdict(w.target.progress.Stage); ok {
			results = append(results, result{w, verdict})
		}
		return results
	case Keep:
		if w.source.copy == paused {
			after.source.copy = running
		}
	case Release:
		after.source.copy = absent
	case Stop:
		return nil
	default:
	}
	return fallible(w, after)
}

func targetResults(w world) []result {
	after := w
	switch w.target.progress.Next {
	case Record:
		after.target.journal = w.target.progress.Recording
	case Wait:
		results := []result{{w, Aborted}}
		if w.prepareSent {
			results = append(results, result{w, PrepareWanted})
		}
		if w.finishSent {
			results = append(results, result{w, FinishWanted})
		}
		return results
	case Prepare:
		after.target.copy, after.prepared = incoming, true
	case Finish:
		if w.target.copy != incoming || !w.memorySent {
			return []result{{w, Failed}}
		}
		after.target.copy = paused
	case Resume:
		if w.target.copy == absent {
			return []result{{w, Gone}}
		}
		after.target.copy, after.ranOnTarget = running, true
	case Discard:
		after.target.copy = absent
	case Stop:
		return nil
	default:
	}
	return fallible(w, after)
}
