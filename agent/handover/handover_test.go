package handover

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

var drover = protocol{Source, Target, startSource, startTarget, startSourceWithoutJournal(), startTargetWithoutJournal()}

func (w world) over() bool { return w.source.progress.Next == Stop && w.target.progress.Next == Stop }

// broken returns the promise that a world breaks, or "".
func (w world) broken() string {
	copies := fmt.Sprint(w.source.copy, " and ", w.target.copy)
	switch {
	case w.source.copy == running && w.ranOnTarget:
		return "the source runs a guest that has run on the target"
	case w.source.copy == absent && w.target.copy == half, w.source.copy == half && w.target.copy == absent && !w.qemuDied:
		return "one half of a post-copy was destroyed"
	case w.source.copy == absent && w.target.copy == absent && !w.qemuDied:
		return "the guest is lost"
	case !w.over():
		return ""
	case w.source.journal == Kept && w.target.journal == Refused && copies == "running and absent":
	case w.source.journal == Released && w.target.journal == Arrived && (copies == "absent and running" || w.qemuDied):
	case w.source.journal == Released && w.target.journal == Lost && copies == "absent and absent":
	default:
		return fmt.Sprintf("it ends as %s and %s, with the copies %s", w.source.journal, w.target.journal, copies)
	}
	return ""
}

// explore visits every world that any number of faults, in any order, can lead to. It returns how
// many there are, and the shortest story that breaks a promise.
func (p protocol) explore() (worlds int, story string) {
	cameBy := map[world]move{p.start(): {}}
	leadsFrom := map[world][]world{}
	tell := func(w world, ending string) string {
		lines := []string{ending}
		for ; cameBy[w].what != ""; w = cameBy[w].to {
			lines = append(lines, cameBy[w].what)
		}
		slices.Reverse(lines)
		return strings.Join(lines, "\n")
	}
	var endings []world
	for queue := []world{p.start()}; len(queue) > 0; queue = queue[1:] {
		w := queue[0]
		if promise := w.broken(); promise != "" {
			return len(cameBy), tell(w, promise)
		}
		if w.over() {
			endings = append(endings, w)
		}
		for _, m := range p.moves(w) {
			leadsFrom[m.to] = append(leadsFrom[m.to], w)
			if _, seen := cameBy[m.to]; !seen {
				cameBy[m.to], queue = move{m.what, w}, append(queue, m.to)
			}
		}
	}

	canEnd := map[world]bool{}
	for ; len(endings) > 0; endings = endings[1:] {
		if w := endings[0]; !canEnd[w] {
			canEnd[w], endings = true, append(endings, leadsFrom[w]...)
		}
	}
	for w := range cameBy {
		// Without the target's journal, there are cases that only a person can settle.
		if !canEnd[w] && !w.target.forgot {
			return len(cameBy), tell(w, "it can never end")
		}
	}
	return len(cameBy), ""
}

func TestNoFaultsRunAGuestTwiceLoseItOrLeaveItStuck(t *testing.T) {
	worlds, story := drover.explore()
	if story != "" {
		t.Fatal("\n" + story)
	}
	t.Log(worlds, "worlds")
}

// A search that could find nothing would prove nothing, so it is tried on protocols that are wrong.
func TestTheSearchFindsKnownMistakes(t *testing.T) {
	errorIsRefusal, eagerRefusal := drover, drover
	forgetfulSource, forgetfulTarget := drover, drover
	errorIsRefusal.source = func(p Progress, e Event) Progress {
		if p.Next == AskFinish && e.Outcome == Failed {
			e.Outcome = Stayed
		}
		return Source(p, e)
	}
	forgetfulSource.startSource = func(stage Stage) Progress {
		if stage == FinishAsked {
			stage = Sending
		}
		return startSource(stage)
	}
	forgetfulTarget.startTarget = func(stage Stage) Progress {
		if stage == MayHaveRun {
			stage = Receiving
		}
		return startTarget(stage)
	}
	eagerRefusal.target = func(p Progress, e Event) Progress {
		if p.Next == Discard {
			e.Outcome = Done
		}
		return Target(p, e)
	}
	blankTarget := drover
	blankTarget.blankTarget = startTarget(Fresh)
	fickleTarget, hastySource := drover, drover
	fickleTarget.startTarget = func(stage Stage) Progress {
		if stage == Bound {
			stage = Receiving
		}
		return startTarget(stage)
	}
	hastySource.blankSource = startSource(FinishAsked)
	for name, mistake := range map[string]protocol{
		"an error from Finish is taken for a refusal":              errorIsRefusal,
		"a source that restarts resumes the guest":                 forgetfulSource,
		"a target that restarts rolls back":                        forgetfulTarget,
		"a target refuses before its domain is gone":               eagerRefusal,
		"a target without its journal starts afresh":               blankTarget,
		"a target that restarts forgets its promise":               fickleTarget,
		"a source without its journal does not look for post-copy": hastySource,
	} {
		if _, story := mistake.explore(); story == "" {
			t.Errorf("nothing was found wrong when %s", name)
		}
	}
}

func TestAGuestThatCannotBeResumedIsLeftPausedAndReported(t *testing.T) {
	for _, c := range []struct {
		machine Machine
		from    Progress
		want    Stage
	}{{Source, startSource(Sending), Kept}, {Target, startTarget(MayHaveRun), Arrived}} {
		p := c.from
		for range 100 {
			p = c.machine(p, Event{Outcome: Unavailable})
		}
		if p.Next != c.from.Next {
			t.Errorf("%s was given up while libvirt was only away", c.from.Next)
		}
		p = c.machine(p, Event{Failed, "no lock"})
		if p.Next != Record || p.Recording != c.want || !strings.Contains(p.Problem, "no lock") {
			t.Errorf("%s ended as %+v", c.from.Next, p)
		}
	}
}
