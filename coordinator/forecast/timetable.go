package forecast

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// watchTime is how long a job waits to hear that its first guest between two stacks has survived.
const watchTime = 2.0

// scouting is a job's moves between two stacks. A drain is named after its host, and a plan has only one rebalance.
type scouting struct {
	job            string
	source, target state.StackID
}

// task is a move of a plan.
type task struct {
	route
	// scouting is the same for the moves of which the first goes alone. first is set for that one, once it has begun.
	scouting scouting
	first    bool
	// fixed is the time that it takes whatever else is under way. work is how long it would then send for with the link to itself, and
	// demand is the most of the link that it can use, as its limit on bandwidth may not let it have all.
	fixed, work, demand float64
}

// total returns how long some moves would take in all, if they began in their order as the cluster's limits allow. Moves that leave
// or reach the same host share its link. A job begins nothing else until its first guest between two stacks has been watched.
func (h *History) total(limits *droverv1.MigrationLimits, moves []Move, job Job) (*durationpb.Duration, *droverv1.Range) {
	leaving := map[string]int32{}
	for _, m := range moves {
		leaving[m.Source.Name]++
	}
	var cases [3][]task
	for _, m := range moves {
		// A guest that writes is sent more often over a link that it has to share.
		o := h.outlookOf(m)
		whole, shared := o.link.rate, *o.link
		sharing := float64(min(leaving[m.Source.Name], limits.GetPerSource(), limits.GetPerCluster()))
		shared.rate /= sharing
		shared.before /= sharing
		o.link = &shared
		c := o.play()
		if !c.finishes() && sharing > 1 { // it is tried again, and may have the link to itself by then
			o.link = h.linkOf(m.route())
			c = o.play()
		}
		t := task{route: m.route(), work: c.sent / whole, demand: min(cmp.Or(limitOf(m.Settings), whole)/whole, 1)}
		t.fixed = max(o.total(c)-c.sent/min(o.link.rate, t.demand*whole), 0)
		t.scouting = scouting{source: m.Source.StackID, target: m.Target.StackID}
		if job == Drain {
			t.scouting.job = m.Source.Name
		}
		bounds, _ := h.rangesOf(o, c, false)
		for i, factor := range []float64{bounds.low / o.total(c), 1, bounds.high / o.total(c)} {
			scaled := t
			scaled.fixed, scaled.work = factor*t.fixed, factor*t.work
			cases[i] = append(cases[i], scaled)
		}
	}
	likely := runTasks(cases[1], limits)
	expected := interval{runTasks(cases[0], limits), runTasks(cases[2], limits)}
	expected.include(likely)
	return duration(likely), expected.proto()
}

// timetable is the moves of a plan as they are carried out.
type timetable struct {
	limits           *droverv1.MigrationLimits
	now              float64
	waiting, running []task
	from, to         map[string]int32
	scouted          map[scouting]bool
	// opens has when a job may go on after a first guest, which is never while that is under way.
	opens map[string]float64
}

func runTasks(tasks []task, limits *droverv1.MigrationLimits) float64 {
	t := timetable{
		limits: limits, waiting: tasks,
		from: map[string]int32{}, to: map[string]int32{}, scouted: map[scouting]bool{}, opens: map[string]float64{},
	}
	for len(t.waiting)+len(t.running) > 0 {
		t.advance(t.begin())
	}
	return t.now
}

// begin starts the moves that may, and returns how long it is until a watch lets another.
func (t *timetable) begin() (untilOpen float64) {
	untilOpen = math.Inf(1)
	t.waiting = slices.DeleteFunc(t.waiting, func(next task) bool {
		if int32(len(t.running)) >= max(t.limits.GetPerCluster(), 1) ||
			t.from[next.source] >= max(t.limits.GetPerSource(), 1) || t.to[next.target] >= max(t.limits.GetPerTarget(), 1) {
			return false
		}
		if opens := t.opens[next.scouting.job]; opens > t.now+instant {
			untilOpen = min(untilOpen, opens-t.now)
			return false
		}
		if !t.scouted[next.scouting] {
			next.first, t.scouted[next.scouting] = true, true
			t.opens[next.scouting.job] = math.Inf(1)
		}
		t.from[next.source]++
		t.to[next.target]++
		t.running = append(t.running, next)
		return true
	})
	return untilOpen
}

// instant is less than any time that matters, and more than the errors of rounding.
const instant = 1e-6

// advance lets time pass until a move begins to send or ends, or for the longest time given.
func (t *timetable) advance(longest float64) {
	out, in := map[string]float64{}, map[string]float64{}
	for _, r := range t.running {
		if r.fixed <= instant {
			out[r.source] += r.demand
			in[r.target] += r.demand
		}
	}
	speed := func(r task) float64 { return r.demand / max(out[r.source], in[r.target], 1) }
	for _, r := range t.running {
		if r.fixed > instant {
			longest = min(longest, r.fixed)
		} else {
			longest = min(longest, r.work/speed(r))
		}
	}
	t.now += longest
	for i, r := range t.running {
		if r.fixed > instant {
			t.running[i].fixed -= longest
		} else {
			t.running[i].work -= longest * speed(r)
		}
	}
	t.running = slices.DeleteFunc(t.running, func(r task) bool {
		if r.fixed > instant || r.work > instant {
			return false
		}
		t.from[r.source]--
		t.to[r.target]--
		if r.first {
			t.opens[r.scouting.job] = t.now + watchTime
		}
		return true
	})
}
