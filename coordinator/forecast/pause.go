package forecast

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// handoverMargin is the factor on the usual hand-over that is set aside for it, as it varies from move to move.
	handoverMargin = 1.5
	leastDowntime  = time.Millisecond
)

// LimitsPause reports whether a VM has a guest, and states the longest pause that it bears.
func LimitsPause(vm *droverv1.VirtualMachine) bool {
	return vm.GetSpec().GetMaxPause().AsDuration() > 0 && vm.GetStatus().GetHost() != ""
}

func setAside(l *link) time.Duration { return duration(handoverMargin * l.beyondCopy()).AsDuration() }

// downtimeFor returns what a VM's longest pause leaves for the last copy. It may be negative.
func downtimeFor(vm *droverv1.VirtualMachine, l *link) time.Duration {
	return vm.GetSpec().GetMaxPause().AsDuration() - setAside(l)
}

// PauseJudge judges whether one VM's moves can keep to its longest pause. It goes only by what is stored, so every caller gets the same
// verdict. Most targets are alike in that, and are judged once.
type PauseJudge struct {
	history    *History
	move       Move
	objections map[targetClass]string
}

// JudgePauses returns the judge for a VM that LimitsPause, with the settings that were asked for, which may be nil.
func (h *History) JudgePauses(s *state.State, vm *droverv1.VirtualMachine, asked *droverv1.MigrationSettings) *PauseJudge {
	m := NewMove(s, vm, vm.GetStatus().GetHost(), "", nil)
	m.Settings = Settings(s, vm, asked)
	return &PauseJudge{h, m, map[targetClass]string{}}
}

// Flips reports whether a new reading changes the verdict on a VM's move to a host like its own.
func (h *History) Flips(s *state.State, vm *droverv1.VirtualMachine, reading *droverv1.Reading) bool {
	before, after := h.JudgePauses(s, vm, nil), h.JudgePauses(s, vm, nil)
	after.move.Reading = reading
	return (before.Objection(before.move.Source) == "") != (after.Objection(after.move.Source) == "")
}

// targetClass is all that an objection depends on of a target.
type targetClass struct {
	link        *link
	stack       state.StackID
	level       version.Level
	cpus        quantity.MilliCPU
	userfaultfd bool
	zstdFailed  bool
}

// Objection says why a move to a target cannot keep to the longest pause, as a clause about that target, or returns "".
func (j *PauseJudge) Objection(target *state.Host) string {
	h, m := j.history, j.move
	m.Target = target
	platform := m.Target.Status().GetPlatform()
	class := targetClass{
		h.linkOf(m.route()), m.Target.StackID, m.Target.Level(), m.Target.Capacity.CPU,
		platform == nil || platform.Userfaultfd == nil || platform.GetUserfaultfd(), h.zstdFailed[m.Target.Name],
	}
	objection, judged := j.objections[class]
	if !judged {
		m.Settings = proto.CloneOf(m.Settings)
		objection = h.objection(m)
		j.objections[class] = objection
	}
	return objection
}

func (h *History) objection(m Move) string {
	l, bears, asked := h.linkOf(m.route()), m.VM.GetSpec().GetMaxPause().AsDuration(), m.Settings.GetMaxDowntime().AsDuration()
	switch left := downtimeFor(m.VM, l); {
	case left < leastDowntime && l.handoverAssumed:
		return fmt.Sprintf("the hand-over alone is assumed to pause the guest for up to %s, and it bears %s "+
			"(raise its maxPause, or measure the hand-over with drover rehearse)", setAside(l), bears)
	case left < leastDowntime:
		return fmt.Sprintf("the hand-over alone can pause the guest for %s, and it bears %s (raise its maxPause)", setAside(l), bears)
	case asked > left:
		return fmt.Sprintf("a downtime of %s and the hand-over can pause the guest for %s, and it bears %s "+
			"(ask for at most %s, or raise its maxPause)", asked, asked+setAside(l), bears, left)
	}
	h.Tune(m)
	o := h.outlookOf(m)
	c := o.play()
	if c.ending != Stuck {
		return ""
	}
	rate, ways := o.link.rate, []string{"raise its maxPause"}
	if limit := limitOf(m.Settings); limit > 0 && limit < rate {
		rate, ways = limit, append(ways, "raise the limit on bandwidth")
	}
	if asked > 0 {
		ways = append(ways, "ask for more downtime")
	}
	if !m.Settings.GetAllowThrottling() {
		ways = append(ways, "allow throttling")
	}
	return fmt.Sprintf("the guest writes to %.0f MiB in a second, so at %.0f MiB/s it would be paused for about %s, and it bears %s "+
		"(%s, or use post-copy)", o.guest.writes(1)/mebibyte, rate/mebibyte, duration(c.pause).AsDuration(), bears, strings.Join(ways, ", "))
}

// Differ reports whether two readings of a guest are so far apart that its moves may go otherwise. Either may be nil.
func Differ(a, b *droverv1.Reading) bool {
	// A sample of pages cannot show less than leastChange.
	const factor, leastChange = 1.5, 2 * mebibyte
	if a.GetWritten() == nil || b.GetWritten() == nil {
		return (a.GetWritten() == nil) != (b.GetWritten() == nil)
	}
	apart := func(x, y float64) bool { return !within(x+leastChange, y+leastChange, factor) }
	x, y := guest{pace: 1, written: pointsOf(a)}, guest{pace: 1, written: pointsOf(b)}
	return apart(float64(a.GetUsedBytes()), float64(b.GetUsedBytes())) ||
		apart(x.writes(0.2), y.writes(0.2)) || apart(x.writes(1), y.writes(1))
}
