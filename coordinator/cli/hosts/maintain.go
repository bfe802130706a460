package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maintainFlags are the flags of drover maintain.
type maintainFlags struct {
	output   *env.Output
	planning *env.Planning
	draining *draining
	// spec has the flags that go into the request as they are.
	spec *droverv1.MaintenanceSpec

	command                            string
	dryRun                             bool
	maxHosts, maxStops                 int
	settle, healthTimeout, waveTimeout time.Duration
}

func (a *app) maintainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "maintain --selector LABELS|--all [--exec COMMAND]",
		Short: "Take hosts down in waves: drain, run a command, wait for health, uncordon",
		Long: "The command runs on this machine, in sh, once for each host, whose name is in $DROVER_HOST.\n" +
			"Without one, maintain waits for you to confirm each host. It stops at the first failure.\n" +
			"A wave stays within one zone, leaves a host in service, and stops at most one VM of a set that is\n" +
			"spread, kept apart or in one group.\n" +
			"The cluster runs the waves. If this program ends early, run it again to attach to them, or give them up\n" +
			"with drover cancel maintenance NAME.",
		Example: `  drover maintain --selector rack=r1 --exec 'ssh "$DROVER_HOST" ./upgrade'`,
		Args:    cobra.NoArgs,
	}
	f := &maintainFlags{
		output:   env.OutputFlag(command),
		planning: env.PlanningFlags(command),
		draining: drainFlags(command),
		spec:     new(droverv1.MaintenanceSpec),
	}
	flags := command.Flags()
	flags.StringVarP(&f.spec.Selector, "selector", "l", "", "the hosts, by their `labels`")
	flags.BoolVar(&f.spec.All, "all", false, "every host")
	flags.StringVar(&f.command, "exec", "", "the `command` that services a drained host")
	flags.IntVar(&f.maxHosts, "max-hosts", rolling.DefaultMaxHosts, "the most `hosts` to have down at once")
	flags.IntVar(&f.maxStops, "max-stops", 1, "the most `VMs` to have down at once of a set that is spread, kept apart or in one group")
	flags.BoolVar(&f.spec.AcrossZones, "across-zones", false, "let a wave have hosts of several zones")
	flags.BoolVar(&f.spec.AllAtOnce, "all-at-once", false, "let a wave have every host that is in service")
	flags.DurationVar(&f.settle, "settle", rolling.DefaultSettle, "how long a host must stay ready after its command")
	flags.DurationVar(&f.healthTimeout, "health-timeout", rolling.DefaultHealthTimeout,
		"how long to wait for a host, and then for its stopped VMs")
	flags.DurationVar(&f.waveTimeout, "wave-timeout", rolling.DefaultWaveTimeout, "how long one wave may take, with its commands")
	flags.BoolVar(&f.spec.Resume, "resume", false, "go on with the hosts that an earlier run did not finish")
	flags.BoolVar(&f.spec.Restart, "restart", false, "take every selected host, though an earlier run did not finish")
	flags.BoolVar(&f.spec.AllowStranding, "allow-stranding", false,
		"go on even if the first wave's upgrade, on the other hosts, would strand guests or make them one-way")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the waves, and change nothing")
	command.MarkFlagsOneRequired("selector", "all", "resume")
	command.MarkFlagsMutuallyExclusive("selector", "all")
	command.MarkFlagsMutuallyExclusive("resume", "restart")
	command.RunE = a.Runs(func(ctx context.Context, _ []string) error {
		if err := f.check(flags.Changed); err != nil {
			return err
		}
		if err := f.completeSpec(flags.Changed); err != nil {
			return err
		}
		return a.maintain(ctx, f)
	})
	return command
}

func (f *maintainFlags) check(given func(flag string) bool) error {
	switch {
	case given("selector") && strings.TrimSpace(f.spec.GetSelector()) == "":
		return env.WrongCallf("--selector is empty; for every host, give --all")
	case given("exec") && strings.TrimSpace(f.command) == "":
		return env.WrongCallf("--exec is empty; leave it out to confirm each host yourself")
	case f.maxHosts < 1:
		return env.WrongCallf("--max-hosts must be 1 or more")
	case f.maxStops < 1:
		return env.WrongCallf("--max-stops must be 1 or more")
	case f.settle < 0 || f.healthTimeout <= f.settle:
		return env.WrongCallf("--settle must be from 0s to less than --health-timeout")
	}
	return f.planning.CheckDryRun(f.dryRun)
}

func (f *maintainFlags) completeSpec(given func(flag string) bool) error {
	spec := f.spec
	if given("max-hosts") { // otherwise the earlier run's limit applies, if there is one
		spec.MaxHosts = uint32(min(f.maxHosts, math.MaxInt32))
	}
	spec.MaxStops = uint32(min(f.maxStops, math.MaxInt32))
	spec.AllowStops = f.draining.All
	spec.DrainTimeout = f.draining.request(nil).GetSpec().GetTimeout()
	spec.Settle = durationpb.New(f.settle)
	spec.HealthTimeout = durationpb.New(f.healthTimeout)
	spec.WaveTimeout = durationpb.New(f.waveTimeout)
	violations := validate.Message(spec)
	if len(violations) == 0 {
		return nil
	}
	flag := map[string]string{"drainTimeout": "--timeout", "waveTimeout": "--wave-timeout"}[violations[0].Field]
	return env.WrongCallf("%s", validate.Violation{Field: cmp.Or(flag, violations[0].Field), Message: violations[0].Message})
}

func (a *app) maintain(ctx context.Context, f *maintainFlags) error {
	plan, err := a.planWaves(ctx, f)
	if err != nil {
		return err
	}
	if plan.GetRefusal() != "" && !f.dryRun {
		return errors.New(plan.GetRefusal())
	}
	if f.dryRun {
		return a.writeWaves(f.output, plan)
	}
	narrator := a
	if f.output.Structured() {
		narrator = a.withResultsAsNotes()
	}
	if err := narrator.writeWaves(new(env.Output), plan); err != nil {
		return err
	}
	var steps []*droverv1.Step
	for _, wave := range plan.GetWaves() {
		if !(planner.Wave{Plan: wave.GetPlan()}).Blocked() {
			steps = append(steps, wave.GetPlan().GetSteps()...)
		}
	}
	if err := a.AskToStop(ctx, &f.draining.Consent, steps); err != nil {
		return fmt.Errorf("nothing was done, because %w", err)
	}
	f.spec.ConfirmedStops = f.draining.VMs

	status, err := a.Client.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
	if err != nil {
		return err
	}
	var waves waveRunner = leaderRunner{a.Client}
	if version.Level(status.GetLevel()) < version.Operations {
		a.Notef("note: this command runs the waves itself until every coordinator is upgraded, so they stop if it does")
		waves = &localRunner{env: a.Env, planning: f.planning}
	}
	at := newAttendant(narrator, f, waves)
	err = at.attend(ctx)
	if f.output.Structured() && at.latest != nil {
		return errors.Join(err, a.WriteMessage(f.output, at.latest))
	}
	return err
}

func (a *app) planWaves(ctx context.Context, f *maintainFlags) (*droverv1.WavesResponse, error) {
	return env.Query[droverv1.WavesRequest, droverv1.WavesResponse]{
		Remote: droverv1.PlanningServiceClient.Waves,
		Local: func(s *state.State, request *droverv1.WavesRequest) (*droverv1.WavesResponse, error) {
			if f.planning.Offline() {
				return query.Waves(s, request, nil, nil)
			}
			status, err := a.Client.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
			if err != nil {
				return nil, err
			}
			return query.Waves(s, request, status.GetMembers(), nil)
		},
	}.Ask(ctx, a.Env, f.planning, &droverv1.WavesRequest{Spec: f.spec})
}

type waveResult struct {
	Hosts []string `json:"hosts"`
	planResult
	Warnings []string `json:"warnings,omitempty"`
}

func (a *app) writeWaves(o *env.Output, plan *droverv1.WavesResponse) error {
	waves := plan.GetWaves()
	if o.Structured() {
		var result struct {
			Waves []waveResult `json:"waves"`
			timeResult
		}
		result.timeResult = timeResultOf(plan.GetDuration(), plan.GetDurationRange())
		for _, wave := range waves {
			result.Waves = append(result.Waves, waveResult{wave.GetHosts(), resultOf(wave.GetPlan()), wave.GetWarnings()})
		}
		return env.WriteResult(a.Env, o, result)
	}
	for i, wave := range waves {
		a.Printf("Wave %d of %d: %s", i+1, len(waves), spelling.List(env.InOrder(wave.GetHosts()), "and"))
		if err := a.writePlan(o, wave.GetPlan()); err != nil {
			return err
		}
		for _, warning := range wave.GetWarnings() {
			a.Printf("%s.", warning)
		}
		a.Printf("")
	}
	if plan.GetDuration().AsDuration() > 0 {
		a.Printf("In all, migrating and settling take about %s, beside the work on the hosts.",
			env.Expected(plan.GetDuration(), plan.GetDurationRange()))
	}
	return nil
}
