package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type resilienceResult struct {
	Label     string       `json:"label,omitempty"`
	Resilient bool         `json:"resilient"`
	Losses    []lossResult `json:"losses"`
}

type lossResult struct {
	Domain   string           `json:"domain"`
	Hosts    []string         `json:"hosts"`
	VMs      int              `json:"vms"`
	Restart  string           `json:"restart"`
	Stranded []strandedResult `json:"stranded"`
}

type strandedResult struct {
	VM     string `json:"vm"`
	Reason string `json:"reason"`
}

func (a *app) resilienceCommand() *cobra.Command {
	var by, byLabel string
	var check bool
	command := &cobra.Command{
		Use:     "resilience [--by LABEL]",
		Short:   "Say whether the VMs of any one host, or zone, could all restart elsewhere",
		Example: "  drover resilience --by topology.kubernetes.io/zone",
		Args:    cobra.NoArgs,
	}
	flags := command.Flags()
	o := env.OutputFlag(command)
	p := env.PlanningFlags(command)
	flags.StringVar(&by, "by", "", "lose together the hosts that share a value of this `label`")
	flags.StringVarP(&byLabel, "selector", "l", "", "lose only hosts with these labels")
	flags.BoolVar(&check, "check", false, "exit with status 1 if any VM would be stranded")
	flags.Bool("dry-run", true, "accepted like the other planners'; nothing is ever changed")
	cobra.CheckErr(flags.MarkHidden("dry-run"))
	command.RunE = a.Runs(func(ctx context.Context, _ []string) error {
		chosen, err := env.HostFilter(byLabel)
		if err != nil {
			return err
		}
		s, err := a.ClusterState(ctx, p)
		if err != nil {
			return err
		}
		losses := planner.Resilience(s, by, chosen)
		if len(losses) == 0 {
			return noHostToLose(by, byLabel)
		}
		result := resilienceOf(by, losses)
		if o.Structured() {
			err = env.WriteResult(a.Env, o, result)
		} else {
			err = a.writeResilience(result)
		}
		if err == nil && check && !result.Resilient {
			return env.ErrAnswerIsNo
		}
		return err
	})
	return command
}

func noHostToLose(by, byLabel string) error {
	if labels := strings.Trim(by+","+byLabel, ","); labels != "" {
		return fmt.Errorf("there is no host to lose; none has the labels %q", labels)
	}
	return errors.New("there is no host to lose: the cluster has none")
}

func resilienceOf(label string, losses []planner.Loss) resilienceResult {
	result := resilienceResult{Label: label, Resilient: true}
	for _, loss := range losses {
		row := lossResult{loss.Domain, loss.Hosts, loss.VMs, spelling.Of(loss.Restart), []strandedResult{}}
		for _, stranded := range loss.Stranded {
			row.Stranded = append(row.Stranded, strandedResult(stranded))
		}
		result.Losses = append(result.Losses, row)
		result.Resilient = result.Resilient && loss.Restart == droverv1.Evacuation_EVACUATION_FULL
	}
	return result
}

func (a *app) writeResilience(result resilienceResult) error {
	t := env.NewTable("LOSS-OF", "HOSTS", "VMS", "RESTART", "STRANDED")
	for _, loss := range result.Losses {
		t.Add(loss.Domain, fmt.Sprint(len(loss.Hosts)), fmt.Sprint(loss.VMs), loss.Restart, fmt.Sprint(len(loss.Stranded)))
	}
	err := t.Write(a.Stdout)
	for _, loss := range result.Losses {
		for _, stranded := range loss.Stranded {
			a.Printf("Without %s, %s could not start: %s", loss.Domain, stranded.VM, stranded.Reason)
		}
	}
	if result.Resilient {
		a.Printf("Every VM could restart after the loss of any one %s.", cmp.Or(result.Label, "host"))
	}
	return err
}
