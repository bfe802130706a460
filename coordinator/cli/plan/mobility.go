package plan

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/fvbommel/sortorder"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// namedTargets limits the targets listed for each VM, so that the output does not grow with VMs times hosts.
const namedTargets = 32

type mobilityOptions struct {
	*env.Planning
	without, add, drop []string
	like, selector, to string
}

type mobilityResult struct {
	Stranded int          `json:"stranded"`
	VMs      []vmMobility `json:"vms"`
}

type vmMobility struct {
	VM        string   `json:"vm"`
	Host      string   `json:"host"`
	Reachable uint32   `json:"reachable"`
	Rehearsed uint32   `json:"rehearsed"`
	Before    uint32   `json:"before"`
	Targets   []string `json:"targets"`
	Stranded  bool     `json:"stranded"`
	Cause     string   `json:"cause,omitempty"`
	Remedy    string   `json:"remedy,omitempty"`
	// Outdated is the API's message.
	Outdated json.RawMessage `json:"outdated,omitempty"`
}

func mobilityResultOf(survey []*droverv1.Mobility) (result mobilityResult, err error) {
	result = mobilityResult{VMs: make([]vmMobility, len(survey))}
	for i, m := range survey {
		stranded := m.GetReachable() == 0
		result.VMs[i] = vmMobility{
			VM: m.GetVm(), Host: m.GetHost(), Reachable: m.GetReachable(), Before: m.GetBefore(), Targets: orEmpty(m.GetTargets()),
			Rehearsed: m.GetRehearsed(), Stranded: stranded, Cause: m.GetCause(), Remedy: m.GetRemedy(),
		}
		if stranded {
			result.Stranded++
		}
		if m.GetOutdated() != nil && err == nil {
			result.VMs[i].Outdated, err = manifest.JSON(m.GetOutdated())
		}
	}
	return result, err
}

func (a *app) mobilityCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "mobility [FILE...]",
		Short: "Count the hosts that each running VM can reach, stranded VMs first",
		Long: "A host is within reach if the VM could migrate there were it ready, uncordoned and empty.\n" +
			"Files of libvirt's XML stand in for a cluster: domains are the VMs, and the rest the hosts.",
		Example: "  drover mobility --without h7 --add new-server.xml\n  drover mobility --drop-feature hle --drop-feature rtm\n" +
			"  drover mobility --upgrade-like h1\n  drover mobility --to h9",
	}
	o := env.OutputFlag(command)
	options := mobilityOptions{Planning: env.PlanningFlags(command)}
	flags := command.Flags()
	flags.StringSliceVar(&options.without, "without", nil, "what if this `host` were gone")
	flags.StringArrayVar(&options.add, "add", nil, "what if the hosts in this `file` were added")
	flags.StringSliceVar(&options.drop, "drop-feature", nil, "what if every present host lost this CPU `feature`")
	flags.StringVar(&options.to, "to", "", "list only the VMs that cannot use this `host`, and say why")
	flags.StringVar(&options.like, "upgrade-like", "", "name the guests that giving the other hosts this `host`'s software would hinder")
	flags.StringVarP(&options.selector, "selector", "l", "", "with --upgrade-like: upgrade only the hosts with these `labels`")
	command.MarkFlagsMutuallyExclusive("to", "upgrade-like")
	command.RunE = a.Runs(func(ctx context.Context, files []string) error {
		if flags.Changed("upgrade-like") || flags.Changed("selector") {
			return a.upgradeLike(ctx, o, files, &options)
		}
		named := uint32(env.ShownHosts + 1) // SomeOf names one more host instead of ending with "and 1 more"
		if o.Structured() {
			named = namedTargets
		}
		survey, err := a.mobility(ctx, files, &options, named)
		if apierror.Reason(err) == apierror.NotFound { // a host of --without
			return env.WrongCall(err)
		}
		if err != nil {
			return err
		}
		if o.Structured() {
			result, err := mobilityResultOf(survey)
			return cmp.Or(err, env.WriteResult(a.Env, o, result))
		}
		slices.SortStableFunc(survey, func(x, y *droverv1.Mobility) int {
			return cmp.Or(cmp.Compare(x.GetReachable(), y.GetReachable()), sortorder.NaturalCompare(x.GetVm(), y.GetVm()))
		})
		if options.to != "" {
			return a.writeShutOut(options.to, survey)
		}
		return a.writeMobility(survey)
	})
	return command
}

// mobility names that many targets of each VM. Without a what-if it uses SurveyMobility, which older leaders have too.
func (a *app) mobility(ctx context.Context, files []string, options *mobilityOptions, named uint32) ([]*droverv1.Mobility, error) {
	if len(files)+len(options.add)+len(options.drop) > 0 || options.Local() || options.to != "" {
		return a.whatIf(ctx, files, options, named)
	}
	c, err := a.Connect()
	if err != nil {
		return nil, err
	}
	survey, err := c.SurveyMobility(ctx, &droverv1.SurveyMobilityRequest{Without: options.without, NamedTargets: named})
	if status.Code(err) == codes.Unimplemented {
		return a.whatIf(ctx, files, options, named)
	}
	return survey, err
}

func (a *app) writeMobility(survey []*droverv1.Mobility) error {
	if len(survey) == 0 {
		a.Notef("No VM is running.")
		return nil
	}
	t, stranded := env.NewTable("VM", "HOST", "REACHABLE", "TARGETS"), 0
	anyRehearsed := slices.ContainsFunc(survey, func(m *droverv1.Mobility) bool { return m.GetRehearsed() > 0 })
	if anyRehearsed {
		t = env.NewTable("VM", "HOST", "REACHABLE", "TARGETS", "REHEARSED")
	}
	for _, m := range survey {
		reachable := fmt.Sprint(m.GetReachable())
		targets := spelling.SomeOf(env.InOrder(m.GetTargets()), env.ShownHosts, int(m.GetReachable()))
		if m.GetBefore() != m.GetReachable() {
			reachable += fmt.Sprintf(" (now %d)", m.GetBefore())
		}
		if m.GetReachable() == 0 {
			targets, stranded = "none: stranded", stranded+1
		}
		row := []string{m.GetVm(), m.GetHost(), reachable, targets}
		if anyRehearsed {
			row = append(row, fmt.Sprintf("%d of %d", m.GetRehearsed(), m.GetReachable()))
		}
		t.Add(row...)
	}
	err := t.Write(a.Stdout)
	if !anyRehearsed && stranded < len(survey) {
		a.Notef("note: these moves are only reasoned; drover rehearse tries them with canaries")
	}
	for _, m := range survey[:stranded] {
		fmt.Fprintln(a.Stdout)
		a.Printf("%s is stranded on %s.", m.GetVm(), m.GetHost())
		a.Printf("  Cause:  %s", m.GetCause())
		a.Printf("  Remedy: %s", m.GetRemedy())
	}
	a.writeOutdated(survey)
	return err
}

// writeOutdated gives a line to each group of VMs that are behind in the same way.
func (a *app) writeOutdated(survey []*droverv1.Mobility) {
	alike, helped := map[string][]string{}, false
	for _, m := range survey {
		if outdated := m.GetOutdated(); outdated != nil {
			what := planner.DescribeOutdated(outdated)
			alike[what] = append(alike[what], m.GetVm())
			helped = helped || planner.RestartHelps(outdated)
		}
	}
	if len(alike) > 0 {
		fmt.Fprintln(a.Stdout)
		a.Printf("Outdated:")
	}
	for _, how := range slices.Sorted(maps.Keys(alike)) {
		a.Printf("  %s: %s", spelling.Some(alike[how], env.ShownHosts), how)
	}
	if helped {
		a.Notef("note: drover restart --all --outdated restarts them, a few at a time")
	}
}

func (a *app) writeShutOut(host string, survey []*droverv1.Mobility) error {
	if len(survey) == 0 {
		a.Printf("Every running VM can use %s.", host)
		return nil
	}
	t := env.NewTable("VM", "HOST", "CANNOT USE "+host+", AS", "REMEDY")
	for _, m := range survey {
		t.Add(m.GetVm(), m.GetHost(), m.GetCause(), m.GetRemedy())
	}
	return t.Write(a.Stdout)
}
