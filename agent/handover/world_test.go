package handover

import "fmt"

// copyState is what a host's libvirt has of the guest.
type copyState string

const (
	absent   copyState = "absent"
	incoming copyState = "incoming"
	paused   copyState = "paused"
	running  copyState = "running"
	// half is either end of a post-copy that has yet to complete.
	half copyState = "half"
)

type side struct {
	progress Progress
	journal  Stage
	copy     copyState
	// forgot is set once its journal has been lost.
	forgot bool
}

// world is two hosts and the network between them. A message that was once sent may arrive at any
// later time, even at an agent that has restarted, or never.
type world struct {
	source, target          side
	prepareSent, finishSent bool
	prepared, memorySent    bool
	ranOnTarget, qemuDied   bool
	// bindSent and pullSent are the calls of post-copy, and settleSent the source's word that it has kept the guest or wants a verdict.
	bindSent, pullSent, settleSent bool
}

// protocol is what is being checked.
type protocol struct {
	source, target           Machine
	startSource, startTarget func(Stage) Progress
	// blankSource and blankTarget are where each starts without its journal.
	blankSource, blankTarget Progress
}

func (p protocol) start() world {
	return world{source: side{p.startSource(Fresh), Fresh, running, false}, target: side{p.startTarget(Fresh), Fresh, absent, false}}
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

	for _, wiped := range []bool{false, true} {
		crashed := w
		crashed.source = w.source.restarted(wiped, p.startSource, p.blankSource)
		moves = append(moves, move{fmt.Sprint("the source's agent restarts; its journal is lost: ", wiped), crashed})
		crashed = w
		crashed.target = w.target.restarted(wiped, p.startTarget, p.blankTarget)
		crashed.qemuDied = w.qemuDied || w.source.copy == half && crashed.target.copy == absent
		moves = append(moves, move{fmt.Sprint("the target's agent restarts; its journal is lost: ", wiped), crashed})
	}
	if w.source.copy == half && w.target.copy == half {
		complete := w
		complete.source.copy, complete.target.copy = paused, running
		moves = append(moves, move{"the last page arrives", complete})
	}
	if w.target.copy != absent && !Over(w.target.journal) {
		crashed := w
		crashed.target.copy, crashed.qemuDied = absent, true
		moves = append(moves, move{"the target's QEMU dies", crashed})
	}
	return moves
}

func (s side) restarted(wiped bool, start func(Stage) Progress, blank Progress) side {
	if wiped {
		s.journal, s.forgot = Fresh, true
	}
	s.progress = start(s.journal)
	if s.forgot && s.journal == Fresh {
		s.progress = blank
	}
	if s.copy == incoming && wiped {
		s.copy = absent // it went with the connection, long before anyone had wiped the journal
	}
	return s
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
		return append(fallible(w, after), result{w, PostCopyWanted})
	case AskBind, Switch, Feed, Inspect:
		return postCopyResults(w)
	case Dismiss:
		after.settleSent = true
	case AskFinish, AskSettle:
		after.finishSent, after.settleSent = w.finishSent || action == AskFinish, w.settleSent || action == AskSettle
		results := []result{{after, waiting}, {w, Failed}}
		if verdict, ok := Verdict(w.target.progress.Stage); ok {
			results = append(results, result{w, verdict})
		}
		return results
	case Keep:
		if w.source.copy == half || w.pullSent {
			return []result{{w, PostCopying}, {w, Unavailable}}
		}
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

func postCopyResults(w world) []result {
	results, after := []result{{w, Unavailable}}, w
	switch action := w.source.progress.Next; {
	case action == AskBind:
		after.bindSent = true
		results = append(results, result{after, waiting})
		if w.target.progress.Stage == Bound {
			results = append(results, result{w, Done})
		}
	case action == Switch && w.target.copy == incoming:
		after.source.copy = half
		finished := w
		finished.source.copy, finished.memorySent = paused, true
		results = append(results, result{after, PostCopying}, result{after, Unavailable}, result{finished, Done})
	case action == Feed:
		after.pullSent = true
		results = append(results, result{after, waiting})
		if Over(w.target.progress.Stage) {
			results = append(results, result{w, Moved})
		}
	case action == Inspect && w.source.copy == half:
		results = append(results, result{w, PostCopying})
	case action == Inspect:
		results = append(results, result{w, Done})
	}
	return results
}

// asked returns the calls that may have reached a target that waits.
func asked(w world) (results []result) {
	bound := w.target.progress.Next == WaitBound
	for outcome, possible := range map[Outcome]bool{
		Aborted:        !bound || w.settleSent || w.source.journal == Kept,
		PrepareWanted:  !bound && w.prepareSent,
		PostCopyWanted: !bound && w.bindSent,
		FinishWanted:   w.finishSent,
		PostCopying:    w.pullSent,
	} {
		if possible {
			results = append(results, result{w, outcome})
		}
	}
	return results
}

func targetResults(w world) []result {
	after := w
	switch w.target.progress.Next {
	case Record:
		after.target.journal = w.target.progress.Recording
	case Wait, WaitBound:
		return asked(w)
	case Pull:
		switch w.target.copy {
		case absent:
			return []result{{w, Gone}}
		case incoming, half:
			after.target.copy, after.ranOnTarget = half, true
			return []result{{after, waiting}, {w, Unavailable}}
		default:
		}
	case Recall:
		results := []result{{w, Failed}}
		switch {
		case w.target.copy == half:
			results = append(results, result{w, PostCopying})
		case w.target.copy != absent || w.source.journal == Released:
			results = append(results, result{w, Moved})
		case w.source.journal == Kept:
			results = append(results, result{w, Stayed})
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
