package hosts

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// A host carries these labels until its maintenance is over, so that it can be resumed from anywhere.
const (
	stageLabel = state.MaintenanceLabel
	// keepCordonLabel marks a host that was cordoned before, and so stays cordoned.
	keepCordonLabel = "drover.io/maintenance-keep-cordon"
	maxHostsLabel   = "drover.io/maintenance-max-hosts"
)

// stage is a value of stageLabel.
type stage string

const (
	due      stage = "due"
	down     stage = "down"
	serviced stage = "serviced"
)

func stageOf(h *state.Host) stage {
	value, _ := h.Label(stageLabel)
	return stage(value)
}

// maintenance is one run of drover maintain.
type maintenance struct {
	*app
	planning *env.Planning
	draining *draining
	question planner.Maintenance

	selector, command string
	all, dryRun       bool
	resume, restart   bool
	// limited is set if --max-hosts was given.
	limited               bool
	settle, healthTimeout time.Duration
}

func (a *app) maintainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "maintain --selector LABELS|--all [--exec COMMAND]",
		Short: "Take hosts down in waves: drain, run a command, wait for health, uncordon",
		Long: "The command runs on this machine, in sh, once for each host, whose name is in $DROVER_HOST.\n" +
			"Without one, maintain waits for you to confirm each host. It stops at the first failure.\n" +
			"A wave stays within one zone, leaves a host in service, and stops at most one VM of a set that is\n" +
			"spread, kept apart or in one group.",
		Example: `  drover maintain --selector rack=r1 --exec 'ssh "$DROVER_HOST" ./upgrade'`,
		Args:    cobra.NoArgs,
	}
	m := &maintenance{app: a, planning: env.PlanningFlags(command), draining: drainFlags(command)}
	flags, o := command.Flags(), env.OutputFlag(command)
	flags.StringVarP(&m.selector, "selector", "l", "", "the hosts, by their `labels`")
	flags.BoolVar(&m.all, "all", false, "every host")
	flags.StringVar(&m.command, "exec", "", "the `command` that services a drained host")
	flags.IntVar(&m.question.MaxHosts, "max-hosts", 10, "the most `hosts` to have down at once")
	flags.IntVar(&m.question.MaxStops, "max-stops",
		1, "the most `VMs` to have down at once of a set that is spread, kept apart or in one group")
	flags.BoolVar(&m.question.AcrossZones, "across-zones", false, "let a wave have hosts of several zones")
	flags.BoolVar(&m.question.AllAtOnce, "all-at-once", false, "let a wave have every host that is in service")
	flags.DurationVar(&m.settle, "settle", 15*time.Second, "how long a host must stay ready after its command")
	flags.DurationVar(&m.healthTimeout, "health-timeout", 30*time.Minute, "how long to wait for a host, and then for its stopped VMs")
	flags.BoolVar(&m.resume, "resume", false, "go on with the hosts that an earlier run did not finish")
	flags.BoolVar(&m.restart, "restart", false, "take every selected host, though an earlier run did not finish")
	flags.BoolVar(&m.dryRun, "dry-run", false, "print the waves, and change nothing")
	command.MarkFlagsOneRequired("selector", "all", "resume")
	command.MarkFlagsMutuallyExclusive("selector", "all")
	command.MarkFlagsMutuallyExclusive("resume", "restart")
	command.RunE = a.Runs(func(ctx context.Context, _ []string) error {
		switch {
		case flags.Changed("selector") && strings.TrimSpace(m.selector) == "":
			return env.WrongCallf("--selector is empty; for every host, give --all")
		case flags.Changed("exec") && strings.TrimSpace(m.command) == "":
			return env.WrongCallf("--exec is empty; leave it out to confirm each host yourself")
		case m.question.MaxHosts < 1:
			return env.WrongCallf("--max-hosts must be 1 or more")
		case m.question.MaxStops < 1:
			return env.WrongCallf("--max-stops must be 1 or more")
		case m.settle < 0 || m.healthTimeout <= m.settle:
			return env.WrongCallf("--settle must be from 0s to less than --health-timeout")
		case o.Structured() && !m.dryRun:
			return env.WrongCallf("--output needs --dry-run")
		}
		m.limited = flags.Changed("max-hosts")
		return m.run(ctx, o)
	})
	return command
}

func (m *maintenance) run(ctx context.Context, o *env.Output) error {
	chosen, err := env.HostFilter(m.selector)
	err = errors.Join(err, m.planning.CheckDryRun(m.dryRun))
	if err != nil {
		return err
	}
	s, err := m.ClusterState(ctx, m.planning)
	if err != nil {
		return err
	}
	if err := m.choose(ctx, s, chosen); err != nil {
		return err
	}
	waves, err := m.question.Plan(s)
	if err == nil {
		err = m.writeWaves(o, waves)
	}
	if err != nil || m.dryRun {
		return err
	}
	var steps []*droverv1.Step
	for _, wave := range slices.DeleteFunc(waves, planner.Wave.Blocked) {
		steps = append(steps, wave.GetSteps()...)
	}
	if err := m.AskToStop(ctx, &m.draining.Consent, steps); err != nil {
		return fmt.Errorf("nothing was done, because %w", err)
	}
	total := len(m.question.Hosts)
	if err := m.roll(ctx, s); err != nil {
		return fmt.Errorf("%w\nmaintenance has stopped with %s left; to go on, run the same command with --resume",
			err, spelling.Count(len(m.question.Hosts), "host"))
	}
	m.Printf("%s maintained", spelling.Count(total, "host"))
	return nil
}

// choose fills in the hosts of the question.
func (m *maintenance) choose(ctx context.Context, s *state.State, chosen func(*state.Host) bool) error {
	var unfinished []string
	for h := range s.Hosts() {
		if !chosen(h) || m.resume && stageOf(h) == "" {
			continue
		}
		m.question.Hosts = append(m.question.Hosts, h.Name)
		if stageOf(h) != "" {
			unfinished = append(unfinished, h.Name)
		}
		if stageOf(h) == down || stageOf(h) == serviced {
			if _, keep := h.Label(keepCordonLabel); !keep {
				m.question.Reopened = append(m.question.Reopened, h.Name)
			}
			m.question.First = append(m.question.First, h.Name)
		}
		limit, _ := h.Label(maxHostsLabel)
		if n, _ := strconv.Atoi(limit); m.resume && !m.limited && n > 0 {
			m.question.MaxHosts = n
		}
	}
	switch {
	case m.question.Hosts == nil && m.resume:
		return errors.New("there is nothing to resume: no selected host has the label " + stageLabel)
	case m.question.Hosts == nil:
		return fmt.Errorf("no host matches the selector %q", m.selector)
	case unfinished != nil && !m.resume && !m.restart && !m.dryRun:
		return fmt.Errorf("an earlier run has not finished %s; give --resume to go on with it, or --restart", spelling.Some(unfinished, 5))
	case m.planning.Offline():
		return nil
	}
	// A host that has a coordinator's name is taken to run it, and the rest have to keep their quorum.
	status, err := m.Client.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
	for _, member := range status.GetMembers() {
		m.question.Apart = append(m.question.Apart, member.GetName())
	}
	return err
}

type waveResult struct {
	Hosts []string `json:"hosts"`
	planResult
	Warnings []string `json:"warnings,omitempty"`
}

func (m *maintenance) writeWaves(o *env.Output, waves []planner.Wave) (err error) {
	var result struct {
		Waves []waveResult `json:"waves"`
	}
	for i, wave := range waves {
		var warnings []string
		for _, overlap := range wave.Overlaps {
			warnings = append(warnings, overlap.String())
		}
		result.Waves = append(result.Waves, waveResult{wave.Hosts, resultOf(wave.Plan), warnings})
		if o.Structured() {
			continue
		}
		m.Printf("Wave %d of %d: %s", i+1, len(waves), spelling.List(wave.Hosts, "and"))
		err = errors.Join(err, m.writePlan(o, wave.Plan))
		for _, warning := range warnings {
			m.Printf("%s.", warning)
		}
		m.Printf("")
	}
	if o.Structured() {
		return env.WriteResult(m.Env, o, result)
	}
	return err
}
