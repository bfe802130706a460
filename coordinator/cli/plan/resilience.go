package plan

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/query"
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

var resilienceQuery = env.Query[droverv1.ResilienceRequest, droverv1.ResilienceResponse]{
	Remote: droverv1.PlanningServiceClient.Resilience,
	Local:  query.Resilience,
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
		response, err := resilienceQuery.Ask(ctx, a.Env, p, &droverv1.ResilienceRequest{ByLabel: by, Selector: byLabel})
		if err != nil {
			return err
		}
		result := resilienceOf(by, response)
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

func resilienceOf(label string, response *droverv1.ResilienceResponse) resilienceResult {
	result := resilienceResult{Label: label, Resilient: response.GetResilient()}
	for _, loss := range response.GetLosses() {
		row := lossResult{loss.GetDomain(), loss.GetHosts(), int(loss.GetVms()), spelling.Of(loss.GetRestart()), []strandedResult{}}
		for _, stranded := range loss.GetStranded() {
			row.Stranded = append(row.Stranded, strandedResult{stranded.GetVm(), stranded.GetReason()})
		}
		result.Losses = append(result.Losses, row)
	}
	return result
}

func (a *app) writeResilience(result resilienceResult) error {
	t := env.NewTable("LOSS-OF", "HOSTS", "VMS", "RESTART", "STRANDED")
	for _, loss := range result.Losses {
		t.Add(loss.Domain, fmt.Sprint(len(loss.Hosts)), fmt.Sprint(loss.VMs), loss.Restart, fmt.Sprint(len(loss.Stranded)))
	}
	t.SortBy(0)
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
