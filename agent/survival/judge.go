package survival

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/hypervisor"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	survived = droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_SURVIVED
	unknown  = droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_UNKNOWN
	reset    = droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_RESET
	died     = droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_DIED
)

const (
	// shortestWatch gives a guest time to fail. By then QEMU has also sent the packets that announce the guest on its new
	// host, which libvirt counts as the guest's own.
	shortestWatch = 1500 * time.Millisecond
	longestWatch  = 15 * time.Second
	// leastSilence is how much of the watch the readings must cover before silence counts as death.
	leastSilence = 10 * time.Second
	// longestBalloonPeriod leaves a balloon driver time for at least two answers.
	longestBalloonPeriod = 5 * time.Second
	// A vCPU that runs, or waits to, for more than this share of the time may be spinning.
	spinningShare = 0.75
)

// incident is something that ends a watch, whatever the readings say.
type incident int

const (
	panicked incident = iota + 1
	qemuFailed
	wasReset
	// ended is any other end of the domain: shut down, destroyed, saved or migrated on.
	ended
	// interrupted means that something may have been missed, or that a failure could have another cause than the move.
	interrupted
)

// evidence is all that is known of a guest since its migration.
type evidence struct {
	// elapsed counts from the resume.
	elapsed time.Duration
	// incident is the first that happened, if any. cause describes one that is ended or interrupted.
	incident incident
	cause    string
	// disturbed is set once Drover has been asked to stop or reboot the guest.
	disturbed bool
	// agentAnsweredBefore is what the source saw. agent is the latest reply on this host, or 0.
	agentAnsweredBefore bool
	agent               hypervisor.AgentReply
	// readings has the oldest first. It leaves out those of a QEMU that hung, which set hung instead.
	readings []reading
	hung     bool
}

type reading struct {
	at time.Duration
	hypervisor.Vitals
}

// judge returns what the evidence shows, or nil if the watch should go on.
func judge(e *evidence) *droverv1.Survival {
	outcome, message := e.conclude()
	if outcome == 0 {
		return nil
	}
	return &droverv1.Survival{Outcome: outcome, Message: message, Watched: durationpb.New(e.elapsed.Round(100 * time.Millisecond))}
}

func (e *evidence) conclude() (droverv1.SurvivalOutcome, string) {
	condition := e.latest().State.Condition
	switch {
	case e.incident == panicked:
		return died, "its kernel panicked"
	case e.incident == qemuFailed:
		return died, "its QEMU ended unexpectedly"
	case e.incident == ended, e.incident == interrupted:
		return unknown, e.cause
	case e.disturbed:
		return unknown, "it was asked to stop or to reboot"
	case e.incident == wasReset && e.elapsed < shortestWatch:
		return 0, "" // the assignment that asked for the reboot may still be on its way
	case e.incident == wasReset:
		return reset, "it was reset, which is either a crash or a reboot of its own"
	case condition == droverv1.ConditionType_CONDITION_TYPE_CRASHED:
		return died, "libvirt has stopped it as crashed"
	case condition != 0:
		return unknown, "it is paused, suspended or shutting down"
	case e.elapsed < shortestWatch:
		return 0, ""
	}
	if sign := e.signOfLife(); sign != "" {
		return survived, sign
	}
	if e.elapsed < longestWatch {
		return 0, ""
	}
	return e.explainSilence()
}

// signOfLife returns why the guest counts as alive, or "". It takes only the best kind of sign that this guest can give.
func (e *evidence) signOfLife() string {
	switch {
	case e.agentAnsweredBefore && e.agent == hypervisor.AgentAnswered:
		return "its guest agent answers"
	case e.agentAnsweredBefore:
		return ""
	case e.balloonAnswers():
		return "its kernel answers through the balloon"
	case e.balloonAnsweredBefore():
		return ""
	case e.makesRequests():
		return "it uses its disks or its network"
	case e.runsAndRests():
		return "its vCPUs wake and sleep"
	default:
		return ""
	}
}

// explainSilence judges a guest that has given no sign of life for the whole watch. It is dead only if something that
// answered before the move has stopped, and nothing else shows that it lives.
func (e *evidence) explainSilence() (droverv1.SurvivalOutcome, string) {
	from, to := e.settled(), e.latest()
	switch {
	case e.hung || to.at-from.at < leastSilence:
		return unknown, "its QEMU or libvirt did not answer for part of the watch"
	case e.agentAnsweredBefore && e.agent == hypervisor.AgentAbsent:
		return unknown, "its guest agent has closed its channel, as it does when the guest shuts down"
	case e.agentAnsweredBefore && (e.agent != hypervisor.AgentSilent || e.balloonAnswers() || e.makesRequests()):
		return unknown, "its guest agent answered before the move and no longer does, but the guest may be alive"
	case e.agentAnsweredBefore:
		return died, fmt.Sprintf("its guest agent answered before the move, and has been silent since; %s", e.describeVCPUs())
	case e.balloonAnsweredBefore() && e.makesRequests():
		return unknown, "its balloon driver has stopped answering, but it uses its disks or its network"
	case e.balloonAnsweredBefore():
		return died, fmt.Sprintf("its kernel answered through the balloon before the move, and has been silent since; %s", e.describeVCPUs())
	default:
		return unknown, fmt.Sprintf("it has no guest agent or balloon driver to ask, and %s", e.describeVCPUs())
	}
}

func (e *evidence) describeVCPUs() string {
	if spins(e.settled(), e.latest()) {
		return "a vCPU runs without rest"
	}
	return "its vCPUs are idle"
}

func (e *evidence) latest() reading {
	if len(e.readings) == 0 {
		return reading{}
	}
	return e.readings[len(e.readings)-1]
}

// settled returns the first reading that the arrival itself no longer affects, or else the latest.
func (e *evidence) settled() reading {
	for _, r := range e.readings {
		if r.at >= shortestWatch {
			return r
		}
	}
	return e.latest()
}

func (e *evidence) balloonAnsweredBefore() bool {
	if len(e.readings) == 0 {
		return false
	}
	first := e.readings[0]
	return first.BalloonAnswer != 0 && first.BalloonPeriod > 0 && first.BalloonPeriod <= longestBalloonPeriod
}

// balloonAnswers ignores the first answer, which may have been given on the source.
func (e *evidence) balloonAnswers() bool {
	return len(e.readings) > 0 && e.latest().BalloonAnswer > e.readings[0].BalloonAnswer
}

func (e *evidence) makesRequests() bool { return e.latest().Requests > e.settled().Requests }

// runsAndRests reports whether the vCPUs take interrupts. Running alone proves nothing, as a kernel that has panicked spins.
func (e *evidence) runsAndRests() bool {
	from, to := e.settled(), e.latest()
	if from.at == to.at || spins(e.readings[len(e.readings)-2], to) {
		return false
	}
	for i := range min(len(from.VCPUs), len(to.VCPUs)) {
		if to.VCPUs[i].Ran > from.VCPUs[i].Ran {
			return true
		}
	}
	return false
}

// spins reports whether any vCPU wanted to run for nearly all of the time between two readings.
func spins(from, to reading) bool {
	for i := range min(len(from.VCPUs), len(to.VCPUs)) {
		wanted := to.VCPUs[i].Ran + to.VCPUs[i].Waited - from.VCPUs[i].Ran - from.VCPUs[i].Waited
		if wanted.Seconds() > spinningShare*(to.at-from.at).Seconds() {
			return true
		}
	}
	return false
}
