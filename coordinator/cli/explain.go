package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/control/placement"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "explain vm NAME",
		Short:   "Say which hosts a VM can go to, best first, and why not the others",
		Long:    "For a running VM the hosts are judged as migration targets, and otherwise as its first host.",
		Example: "  drover explain vm db\n  drover explain vm db --from cluster.yaml -o json",
		Args:    cobra.RangeArgs(1, 2),
	}
	o, p, tolerated := outputFlag(command), planningFlags(command), tolerationFlag(command, "judge the VM as if it also had this toleration")
	command.RunE = a.runs(func(ctx context.Context, args []string) error {
		name, err := parseName(state.KindVM, args)
		if err != nil {
			return err
		}
		response, err := a.explain(ctx, &droverv1.ExplainRequest{Vm: name, Tolerations: *tolerated}, p)
		if err != nil {
			return err
		}
		explanation := response.GetExplanation()
		if o.structured() {
			return a.writeMessage(o, explanation)
		}
		t := table{[][]string{{"HOST", "VERDICT", "RULE", "REASON"}}}
		for i, rating := range explanation.GetRatings() {
			host, verdict := rating.GetHost(), fmt.Sprintf("choice %d", i+1)
			for _, score := range rating.GetScores() {
				t.add(host, verdict, score.GetRule(), fmt.Sprintf("scores %d of 1000", score.GetScore()))
				host, verdict = "", ""
			}
			for _, warning := range rating.GetWarnings() {
				t.add("", "warning", warning.GetRule(), warning.GetMessage())
			}
			if rules := rating.GetUnjudged(); len(rules) > 0 {
				t.add("", "not judged", "-", "a fact is unknown for "+spelling.List(rules, "and"))
			}
		}
		for _, rejection := range explanation.GetRejected() {
			host, verdict := rejection.GetHost(), "rejected"
			for _, reason := range rejection.GetReasons() {
				t.add(host, verdict, reason.GetRule(), reason.GetMessage())
				host, verdict = "", ""
			}
		}
		return t.write(a.stdout)
	})
	return command
}

func (a *app) explain(ctx context.Context, request *droverv1.ExplainRequest, p *planning) (*droverv1.ExplainResponse, error) {
	if !p.offline() {
		c, err := a.connect()
		if err != nil {
			return nil, err
		}
		return c.VMs.Explain(ctx, request)
	}
	p.subject = request.GetVm()
	s, err := a.clusterState(ctx, p)
	if err != nil {
		return nil, err
	}
	return placement.Explain(s, request)
}
