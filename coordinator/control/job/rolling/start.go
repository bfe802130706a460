package rolling

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Selection is what a spec means in a cluster.
type Selection struct {
	// Spec has its defaults filled in.
	Spec *droverv1.MaintenanceSpec
	// Hosts are those to maintain, in order of name.
	Hosts []string
	// AttachTo is the run under way that the spec refers to, or nil.
	AttachTo *droverv1.Maintenance
	// Replaces has the runs that a restart cancels.
	Replaces []*droverv1.Maintenance
	// Refusal says why the spec can be planned but not started, or is nil.
	Refusal error

	// upgraded has the hosts that an earlier run has upgraded, if the rest of the rollout has yet to pass its check against them.
	upgraded []string
}

// Select finds the hosts of a spec, and the runs that already have some of them.
func Select(s *state.State, spec *droverv1.MaintenanceSpec) (*Selection, error) {
	selector, err := object.ParseSelector(state.KindHost, spec.GetSelector(), "")
	if err != nil {
		return nil, apierror.New(apierror.Invalid, "%v", err)
	}
	runOf := map[string]*droverv1.Maintenance{}
	for run := range Active(s) {
		for _, host := range Unfinished(run) {
			runOf[host] = run
		}
	}
	selection := new(Selection)
	var unfinished []string
	var rivals []*droverv1.Maintenance
	for h := range s.Hosts() {
		run := runOf[h.Name]
		begun := run != nil || stageOf(h) != ""
		if !selector.MatchesLabelled(h.Object, h.Label) || spec.GetResume() && !begun {
			continue
		}
		selection.Hosts = append(selection.Hosts, h.Name)
		if begun {
			unfinished = append(unfinished, h.Name)
		}
		if run != nil && !slices.Contains(rivals, run) {
			rivals = append(rivals, run)
		}
	}
	switch {
	case selection.Hosts == nil && spec.GetResume():
		return nil, apierror.New(apierror.NotFound, "there is nothing to resume: no selected host has the label %s", stageLabel)
	case selection.Hosts == nil:
		return nil, apierror.New(apierror.NotFound, "no host matches the selector %q", spec.GetSelector())
	case spec.GetRestart():
		selection.Replaces = rivals
	case len(rivals) == 1 && refersTo(rivals[0], spec, selection.Hosts):
		selection.AttachTo = rivals[0]
		selection.Hosts = slices.DeleteFunc(Unfinished(rivals[0]), func(name string) bool { return s.Host(name) == nil })
	case rivals != nil:
		selection.Refusal = apierror.New(apierror.InUse,
			"an earlier run has not finished %s, and is under way as %s; give its selector to attach to it, or --restart to cancel it",
			spelling.Some(Unfinished(rivals[0]), 5), object.Describe(rivals[0]))
	case unfinished != nil && !spec.GetResume():
		selection.Refusal = apierror.New(apierror.WrongPhase,
			"an earlier run has not finished %s; give --resume to go on with it, or --restart", spelling.Some(unfinished, 5))
	}
	if unfinished != nil {
		selection.upgraded = uncheckedUpgrades(s, selection.Hosts)
	}
	selection.Spec = selection.withDefaults(s, spec)
	return selection, nil
}

// SelectToStart is Select for a call of Maintain. It returns a refusal as an error.
func SelectToStart(s *state.State, request *droverv1.MaintainRequest) (*Selection, error) {
	if request.GetMaintenance() == "" {
		selection, err := Select(s, request.GetSpec())
		if err != nil {
			return nil, err
		}
		return selection, selection.Refusal
	}
	run, err := Named(s, request.GetMaintenance())
	if err != nil {
		return nil, err
	} else if object.Over(run) {
		return nil, errEnded(run)
	}
	selection := &Selection{AttachTo: run}
	selection.Spec = selection.withDefaults(s, request.GetSpec())
	return selection, nil
}

// refersTo reports whether a spec that selects these hosts asks for a run that is already under way.
func refersTo(run *droverv1.Maintenance, spec *droverv1.MaintenanceSpec, hosts []string) bool {
	return run.GetSpec().GetSelector() == spec.GetSelector() || spec.GetResume() && slices.Equal(Unfinished(run), hosts)
}

func (selection *Selection) withDefaults(s *state.State, given *droverv1.MaintenanceSpec) *droverv1.MaintenanceSpec {
	earlierLimit := selection.AttachTo.GetSpec().GetMaxHosts()
	for _, name := range selection.Hosts {
		label, _ := labelOf(s.Host(name), maxHostsLabel)
		if limit, err := strconv.ParseUint(label, 10, 32); err == nil && given.GetResume() {
			earlierLimit = cmp.Or(earlierLimit, uint32(limit))
		}
	}
	spec := proto.CloneOf(given)
	spec.MaxHosts = cmp.Or(spec.GetMaxHosts(), earlierLimit, DefaultMaxHosts)
	spec.MaxStops = cmp.Or(spec.GetMaxStops(), 1)
	spec.Settle = cmp.Or(spec.GetSettle(), durationpb.New(DefaultSettle))
	spec.HealthTimeout = cmp.Or(spec.GetHealthTimeout(), durationpb.New(DefaultHealthTimeout))
	spec.WaveTimeout = cmp.Or(spec.GetWaveTimeout(), durationpb.New(DefaultWaveTimeout))
	return spec
}

// Start returns the run for a selection that has no refusal. That is a changed copy of the run that it attaches to,
// or else a new run with the given metadata.
func Start(selection *Selection, meta *droverv1.ObjectMeta, now time.Time) *droverv1.Maintenance {
	spec := proto.CloneOf(selection.Spec)
	run := proto.CloneOf(selection.AttachTo)
	if run == nil {
		status := &droverv1.MaintenanceStatus{Phase: jobRunning, Message: "labelling the hosts", Due: selection.Hosts}
		status.Upgraded = selection.upgraded
		run = &droverv1.Maintenance{Metadata: meta, Status: status}
	} else {
		earlier := run.GetSpec()
		spec.Selector, spec.All = earlier.GetSelector(), earlier.GetAll()
		spec.Resume, spec.Restart = earlier.GetResume(), earlier.GetRestart()
		spec.ConfirmedStops = append(spec.ConfirmedStops, earlier.GetConfirmedStops()...)
	}
	slices.Sort(spec.GetConfirmedStops())
	spec.ConfirmedStops = slices.Compact(spec.GetConfirmedStops())
	run.Spec = spec
	run.Status.Deadline = timestamppb.New(now.Add(spec.GetWaveTimeout().AsDuration()))
	return run
}
