package hosts

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type planResult struct {
	Evacuation  string       `json:"evacuation,omitempty"`
	Steps       []stepResult `json:"steps"`
	StoppedVMs  []string     `json:"stoppedVMs,omitempty"`
	LastImages  []string     `json:"lastImages,omitempty"`
	StrayGuests []string     `json:"strayGuests,omitempty"`
	Notes       []string     `json:"notes,omitempty"`
	timeResult
}

// timeResult is a forecast of a total time.
type timeResult struct {
	Duration      string       `json:"duration,omitempty"`
	DurationRange *rangeResult `json:"durationRange,omitempty"`
}

type rangeResult struct {
	Low  string `json:"low"`
	High string `json:"high"`
}

func timeResultOf(likely *durationpb.Duration, expected *droverv1.Range) timeResult {
	if likely == nil {
		return timeResult{}
	}
	bounds := &rangeResult{expected.GetLow().AsDuration().String(), expected.GetHigh().AsDuration().String()}
	return timeResult{likely.AsDuration().String(), bounds}
}

type stepResult struct {
	VM      string `json:"vm"`
	Action  string `json:"action"`
	Source  string `json:"source"`
	Target  string `json:"target"`
	Reason  string `json:"reason"`
	Warning string `json:"warning,omitempty"`
	Basis   basis  `json:"basis,omitempty"`
}

func resultOf(plan *droverv1.Plan) planResult {
	result := planResult{Evacuation: spelling.Of(plan.GetEvacuation()), Steps: []stepResult{}}
	result.timeResult = timeResultOf(plan.GetDuration(), plan.GetDurationRange())
	result.StoppedVMs = plan.GetStoppedVms()
	result.LastImages = plan.GetLastImages()
	result.Notes = plan.GetNotes()
	result.StrayGuests = plan.GetStrayGuests()
	for _, step := range plan.GetSteps() {
		result.Steps = append(result.Steps, stepResult{
			step.GetVm(), spelling.Of(step.GetAction()), step.GetSource(), step.GetTarget(), step.GetReason(), step.GetWarning(), basisOf(step),
		})
	}
	return result
}

// basis is what says that a migration will work.
type basis string

const (
	rehearsed basis = "rehearsed"
	reasoned  basis = "reasoned"
)

func basisOf(step *droverv1.Step) basis {
	switch {
	case step.GetAction() != droverv1.Action_ACTION_MIGRATE:
		return ""
	case step.GetRehearsed():
		return rehearsed
	default:
		return reasoned
	}
}

func (a *app) writePlan(o *env.Output, plan *droverv1.Plan) error {
	if o.Structured() {
		return env.WriteResult(a.Env, o, resultOf(plan))
	}
	for _, note := range plan.GetNotes() {
		a.Notef("note: %s", note)
	}
	defer a.writeLeftovers(plan)
	if len(plan.GetSteps()) == 0 {
		if len(plan.GetStoppedVms())+len(plan.GetStrayGuests()) == 0 {
			a.Printf("There is nothing to move.")
		}
		return nil
	}
	t := env.NewTable("VM", "ACTION", "SOURCE", "TARGET", "REASON")
	for _, step := range plan.GetSteps() {
		t.Add(step.GetVm(), spelling.Of(step.GetAction()), step.GetSource(), cmp.Or(step.GetTarget(), "-"), briefReason(step))
	}
	err := t.Write(a.Stdout)
	a.writeLongReasons(plan.GetSteps())
	a.warnOfSteps(plan.GetSteps())
	a.sayWhatIsRehearsed(plan.GetSteps())
	if verdict := planner.Verdict(plan.GetEvacuation()); verdict != "" {
		a.Printf("%s", verdict)
	}
	if plan.GetDuration() != nil {
		a.Printf("The migrations take about %s.", env.Expected(plan.GetDuration(), plan.GetDurationRange()))
	}
	return err
}

// sayWhatIsRehearsed names the migrations that only the rules vouch for.
func (a *app) sayWhatIsRehearsed(steps []*droverv1.Step) {
	vms := map[basis][]string{}
	for _, step := range steps {
		vms[basisOf(step)] = append(vms[basisOf(step)], step.GetVm())
	}
	switch {
	case len(vms[rehearsed]) > 0 && len(vms[reasoned]) > 0:
		a.Notef("note: the migrations are rehearsed, but for these, which are only reasoned: %s",
			spelling.Some(env.InOrder(vms[reasoned]), env.ShownHosts))
	case len(vms[rehearsed]) > 0:
		a.Notef("note: every migration is rehearsed")
	case len(vms[reasoned]) > 0:
		a.Notef("note: the migrations are only reasoned; drover rehearse tries them with canaries")
	}
}

// warnOfSteps prints each warning of the steps once, with the VMs that it applies to.
func (a *app) warnOfSteps(steps []*droverv1.Step) {
	vms := map[string][]string{}
	for _, step := range steps {
		if step.GetWarning() != "" {
			vms[step.GetWarning()] = append(vms[step.GetWarning()], step.GetVm())
		}
	}
	for _, warning := range slices.Sorted(maps.Keys(vms)) {
		a.Notef("warning: %s: %s", spelling.Some(env.InOrder(vms[warning]), env.ShownHosts), warning)
	}
}

func (a *app) writeLeftovers(plan *droverv1.Plan) {
	if vms := plan.GetStoppedVms(); len(vms) > 0 {
		a.Printf("The only copy of the disks of these stopped VMs stays behind, unless you give --move-stopped: %s",
			strings.Join(env.InOrder(vms), ", "))
	}
	if strays := plan.GetStrayGuests(); len(strays) > 0 {
		a.Printf("These guests run there without being the host's VMs, and block the drain: %s", strings.Join(strays, ", "))
	}
	if images := plan.GetLastImages(); len(images) > 0 {
		a.Printf("No other host has these images: %s", strings.Join(images, ", "))
	}
}
