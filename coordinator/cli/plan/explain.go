package plan

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fvbommel/sortorder"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/control/placement"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "explain vm NAME | KIND[.FIELD...]",
		Short: "Say which hosts a VM can go to and why not the others, or describe the fields of a kind",
		Long: "For a running VM the hosts are judged as migration targets, and otherwise as its first host. The best comes first.\n" +
			"The reference of fields needs no cluster.",
		Example: "  drover explain vm db\n  drover explain vm db --from cluster.yaml -o json\n  drover explain vm.spec.disks",
		Args:    cobra.RangeArgs(1, 2),
	}
	o := env.OutputFlag(command)
	p := env.PlanningFlags(command)
	tolerated := env.TolerationFlag(command, "judge the VM as if it also had this toleration")
	recursive := command.Flags().Bool("recursive", false, "list the fields within fields too, without their descriptions")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		kind, path, isPath := parseFieldPath(args[0])
		if !isPath || len(args) > 1 || p.Offline() || len(*tolerated) > 0 {
			return a.explainVM(ctx, o, p, args, *tolerated)
		}
		if !*recursive && a.hasVM(ctx, args[0]) { // a VM can have a name such as backup or node.example.com
			return a.explainVM(ctx, o, p, args, nil)
		}
		return a.explainFields(ctx, o, kind, path, *recursive)
	})
	return command
}

// hasVM waits only briefly for the cluster, as the reference of fields has to work without one.
func (a *app) hasVM(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := a.GetNamed(ctx, state.KindVM, []string{name})
	return err == nil
}

func (a *app) explainVM(ctx context.Context, o *env.Output, p *env.Planning, args []string, tolerated env.Tolerations) error {
	name, err := env.ParseName(state.KindVM, args)
	if err != nil {
		return err
	}
	response, err := a.explain(ctx, &droverv1.ExplainRequest{Vm: name, Tolerations: tolerated}, p)
	if err != nil {
		return err
	}
	explanation := response.GetExplanation()
	if o.Structured() {
		return a.WriteMessage(o, explanation)
	}
	t := env.NewTable("HOST", "VERDICT", "RULE", "REASON")
	for i, rating := range explanation.GetRatings() {
		host, verdict := rating.GetHost(), fmt.Sprintf("choice %d", i+1)
		for _, score := range rating.GetScores() {
			t.Add(host, verdict, score.GetRule(), fmt.Sprintf("scores %d of 1000", score.GetScore()))
			host, verdict = "", ""
		}
		if rehearsal := rating.GetRehearsal(); rehearsal != "" {
			t.Add("", "rehearsed", "rehearsal", "a canary with its hardware has made such a move, in "+rehearsal)
		} else if rating.GetReasoned() {
			t.Add("", "reasoned", "-", "no rule is against it, and no such move has been rehearsed")
		}
		for _, warning := range rating.GetWarnings() {
			t.Add("", "warning", warning.GetRule(), warning.GetMessage())
		}
		if rules := rating.GetUnjudged(); len(rules) > 0 {
			t.Add("", "not judged", "-", "a fact is unknown for "+spelling.List(rules, "and"))
		}
	}
	slices.SortStableFunc(explanation.GetRejected(), func(x, y *droverv1.Rejection) int {
		return sortorder.NaturalCompare(x.GetHost(), y.GetHost())
	})
	for _, rejection := range explanation.GetRejected() {
		host, verdict := rejection.GetHost(), "rejected"
		for _, reason := range rejection.GetReasons() {
			t.Add(host, verdict, reason.GetRule(), reason.GetMessage())
			host, verdict = "", ""
		}
	}
	return t.Write(a.Stdout)
}

func (a *app) explain(ctx context.Context, request *droverv1.ExplainRequest, p *env.Planning) (*droverv1.ExplainResponse, error) {
	if !p.Offline() {
		c, err := a.Connect()
		if err != nil {
			return nil, err
		}
		return c.VMs.Explain(ctx, request)
	}
	p.Subject = request.GetVm()
	s, err := a.ClusterState(ctx, p)
	if err != nil {
		return nil, err
	}
	return placement.Explain(s, request)
}
