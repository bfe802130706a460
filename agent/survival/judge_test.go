package survival

import (
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// behaviour changes the evidence and the reading that a guest gives at some time after its resume.
type behaviour func(at time.Duration, e *evidence, v *hypervisor.Vitals)

// balloonUntil answers every period until a time. The answer that was given on the source counts as one at the resume.
func balloonUntil(end, period time.Duration) behaviour {
	return func(at time.Duration, _ *evidence, v *hypervisor.Vitals) {
		v.BalloonPeriod, v.BalloonAnswer = period, 1000+uint64(min(at, end).Truncate(period).Seconds())
	}
}

func noBalloonDriver(_ time.Duration, _ *evidence, v *hypervisor.Vitals) {
	v.BalloonPeriod = time.Second
}

// vcpu adds one that runs and waits for some shares of the time, until a time.
func vcpu(runs, waits float64, end time.Duration) behaviour {
	return func(at time.Duration, _ *evidence, v *hypervisor.Vitals) {
		span := float64(min(at, end))
		v.VCPUs = append(v.VCPUs, hypervisor.VCPUTime{Ran: time.Duration(runs * span), Waited: time.Duration(waits * span)})
	}
}

func requestsUntil(end time.Duration) behaviour {
	return func(at time.Duration, _ *evidence, v *hypervisor.Vitals) {
		v.Requests = uint64(min(at, end).Milliseconds())
	}
}

// agentReplies is an agent that answered before the move.
func agentReplies(reply hypervisor.AgentReply, from time.Duration) behaviour {
	return func(at time.Duration, e *evidence, _ *hypervisor.Vitals) {
		e.agentAnsweredBefore = true
		if at >= from {
			e.agent = reply
		}
	}
}

func from(when time.Duration, change func(*evidence, *hypervisor.Vitals)) behaviour {
	return func(at time.Duration, e *evidence, v *hypervisor.Vitals) {
		if at >= when {
			change(e, v)
		}
	}
}

func happens(what incident, when time.Duration) behaviour {
	return from(when, func(e *evidence, _ *hypervisor.Vitals) { e.incident, e.cause = what, "its cause" })
}

func has(condition droverv1.ConditionType, when time.Duration) behaviour {
	return from(when, func(_ *evidence, v *hypervisor.Vitals) {
		*v = hypervisor.Vitals{State: hypervisor.State{Condition: condition}}
	})
}

func TestJudge(t *testing.T) {
	const s, ever = time.Second, time.Hour
	answers, fallsSilent := balloonUntil(ever, s), balloonUntil(0, s)
	spinning, halted, waking := vcpu(1, 0, ever), vcpu(0.5, 0, s), vcpu(0.02, 0, ever)
	asked := from(s, func(e *evidence, _ *hypervisor.Vitals) { e.disturbed = true })
	for name, c := range map[string]struct {
		guest   []behaviour
		outcome droverv1.SurvivalOutcome
		after   time.Duration
		message string
	}{
		"its balloon answers":         {[]behaviour{answers}, survived, shortestWatch, "balloon"},
		"it is busy, and answers":     {[]behaviour{answers, spinning}, survived, shortestWatch, "balloon"},
		"its balloon is asked slowly": {[]behaviour{balloonUntil(ever, 5*s)}, survived, 5 * s, "balloon"},
		"it is still booting": {
			[]behaviour{spinning, from(4*s, func(_ *evidence, v *hypervisor.Vitals) { v.BalloonAnswer = 1004 })}, survived, 4 * s, "balloon",
		},
		"its agent answers":             {[]behaviour{agentReplies(hypervisor.AgentAnswered, s)}, survived, shortestWatch, "agent answers"},
		"its agent answers late":        {[]behaviour{answers, agentReplies(hypervisor.AgentAnswered, 9*s)}, survived, 9 * s, "agent answers"},
		"it only sends packets":         {[]behaviour{spinning, requestsUntil(ever)}, survived, 2 * s, "network"},
		"it only takes interrupts":      {[]behaviour{noBalloonDriver, waking}, survived, 2 * s, "wake and sleep"},
		"it is idle":                    {[]behaviour{noBalloonDriver, halted}, unknown, longestWatch, "idle"},
		"its balloon is asked too late": {[]behaviour{balloonUntil(ever, 60*s), halted}, unknown, longestWatch, "idle"},
		"it may be busy or spinning":    {[]behaviour{spinning, halted}, unknown, longestWatch, "without rest"},
		"it spins on a crowded host":    {[]behaviour{vcpu(0.3, 0.7, ever)}, unknown, longestWatch, "without rest"},
		"only QEMU announces it":        {[]behaviour{halted, requestsUntil(s)}, unknown, longestWatch, "idle"},

		"it panics":         {[]behaviour{answers, happens(panicked, 0)}, died, readingInterval, "panicked"},
		"it panics later":   {[]behaviour{answers, happens(panicked, shortestWatch)}, died, shortestWatch, "panicked"},
		"its QEMU crashes":  {[]behaviour{happens(qemuFailed, 0)}, died, readingInterval, "QEMU ended"},
		"it is kept so":     {[]behaviour{has(droverv1.ConditionType_CONDITION_TYPE_CRASHED, s)}, died, s, "crashed"},
		"it spins silently": {[]behaviour{fallsSilent, spinning, requestsUntil(s)}, died, longestWatch, "without rest"},
		"it halts":          {[]behaviour{fallsSilent, halted}, died, longestWatch, "silent since; its vCPUs are idle"},
		"all falls silent":  {[]behaviour{fallsSilent, agentReplies(hypervisor.AgentSilent, 6*s)}, died, longestWatch, "guest agent"},

		"it resets":             {[]behaviour{answers, happens(wasReset, 0)}, reset, shortestWatch, "reset"},
		"it is asked to reboot": {[]behaviour{happens(wasReset, 0), asked}, unknown, s, "asked"},
		"it is asked to stop":   {[]behaviour{fallsSilent, asked}, unknown, s, "asked"},
		"it is paused":          {[]behaviour{fallsSilent, has(droverv1.ConditionType_CONDITION_TYPE_PAUSED, 14*s)}, unknown, 14 * s, "paused"},
		"it is destroyed":       {[]behaviour{fallsSilent, happens(ended, 3*s)}, unknown, 3 * s, "its cause"},
		"events were missed":    {[]behaviour{answers, happens(interrupted, 0)}, unknown, readingInterval, "its cause"},
		"its QEMU hangs": {
			[]behaviour{fallsSilent, from(3*s, func(e *evidence, _ *hypervisor.Vitals) { e.hung = true })}, unknown, longestWatch, "did not answer",
		},
		"it shuts down slowly":    {[]behaviour{fallsSilent, requestsUntil(3 * s)}, unknown, longestWatch, "uses its disks"},
		"it stops its agent":      {[]behaviour{fallsSilent, agentReplies(hypervisor.AgentAbsent, s)}, unknown, longestWatch, "closed"},
		"only its agent is stuck": {[]behaviour{answers, agentReplies(hypervisor.AgentSilent, 6*s)}, unknown, longestWatch, "may be alive"},
		"its agent is occupied":   {[]behaviour{halted, agentReplies(hypervisor.AgentAnswered, ever)}, unknown, longestWatch, "may be alive"},
	} {
		var e evidence
		var got *droverv1.Survival
		for got == nil && e.elapsed < ever {
			e.elapsed += readingInterval
			var vitals hypervisor.Vitals
			for _, behave := range c.guest {
				behave(e.elapsed, &e, &vitals)
			}
			e.readings = append(e.readings, reading{e.elapsed, vitals})
			got = judge(&e)
		}
		if got.GetOutcome() != c.outcome || got.GetWatched().AsDuration() != c.after || !strings.Contains(got.GetMessage(), c.message) {
			t.Errorf("%s: got %v; want %s after %s, with %q", name, got, c.outcome, c.after, c.message)
		}
	}
}

func TestSilenceThatWasNotReadIsNoDeath(t *testing.T) {
	silent := hypervisor.Vitals{BalloonPeriod: time.Second, BalloonAnswer: 1000}
	for _, readings := range [][]reading{nil, {{time.Second, silent}, {2 * time.Second, silent}}, {{longestWatch, silent}}} {
		if got := judge(&evidence{elapsed: longestWatch, readings: readings}); got.GetOutcome() != unknown {
			t.Errorf("with %d readings: got %v", len(readings), got)
		}
	}
}
