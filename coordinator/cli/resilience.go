package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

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
	flags, o, p := command.Flags(), outputFlag(command), planningFlags(command)
	flags.StringVar(&by, "by", "", "lose together the hosts that share a value of this `label`")
	flags.StringVarP(&byLabel, "selector", "l", "", "lose only hosts with these labels")
	flags.BoolVar(&check, "check", false, "exit with status 1 if any VM would be stranded")
	flags.Bool("dry-run", true, "accepted like the other planners'; nothing is ever changed")
	cobra.CheckErr(flags.MarkHidden("dry-run"))
	command.RunE = a.runs(func(ctx context.Context, _ []string) error {
		chosen, err := hostFilter(byLabel)
		if err != nil {
			return err
		}
		s, err := a.clusterState(ctx, p)
		if err != nil {
			return err
		}
		losses := planner.Resilience(s, by, chosen)
		if len(losses) == 0 {
			return noHostToLose(by, byLabel)
		}
		result := resilienceOf(by, losses)
		if o.structured() {
			err = writeResult(a, o, result)
		} else {
			err = a.writeResilience(result)
		}
		if err == nil && check && !result.Resilient {
			return errAnswerIsNo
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
		result.Losses, result.Resilient = append(result.Losses, row), result.Resilient && loss.Restart == droverv1.Evacuation_EVACUATION_FULL
	}
	return result
}

func (a *app) writeResilience(result resilienceResult) error {
	t := table{[][]string{{"LOSS-OF", "HOSTS", "VMS", "RESTART", "STRANDED"}}}
	for _, loss := range result.Losses {
		t.add(loss.Domain, fmt.Sprint(len(loss.Hosts)), fmt.Sprint(loss.VMs), loss.Restart, fmt.Sprint(len(loss.Stranded)))
	}
	err := t.write(a.stdout)
	for _, loss := range result.Losses {
		for _, stranded := range loss.Stranded {
			a.printf("Without %s, %s could not start: %s", loss.Domain, stranded.VM, stranded.Reason)
		}
	}
	if result.Resilient {
		a.printf("Every VM could restart after the loss of any one %s.", cmp.Or(result.Label, "host"))
	}
	return err
}
