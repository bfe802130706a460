package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "explain vm NAME",
		Short: "Say which hosts a VM can go to, best first, and why not the others",
		Long:  "For a running VM the hosts are judged as migration targets, and otherwise as its first host.",
		Args:  cobra.RangeArgs(1, 2),
	}
	o, p := outputFlag(command), planningFlags(command)
	command.RunE = a.runs(func(ctx context.Context, args []string) error {
		name, err := parseName(state.KindVM, args)
		if err != nil {
			return err
		}
		explanation, err := a.explain(ctx, name, p)
		if err != nil {
			return err
		}
		if o.structured() {
			return a.writeMessage(o, explanation)
		}
		t := table{[][]string{{"HOST", "VERDICT", "RULE", "REASON"}}}
		for i, host := range explanation.GetFeasible() {
			t.add(host, fmt.Sprintf("choice %d", i+1))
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

func (a *app) explain(ctx context.Context, name string, p *planning) (*droverv1.Explanation, error) {
	if !p.offline() {
		c, err := a.connect()
		if err != nil {
			return nil, err
		}
		response, err := c.VMs.Explain(ctx, &droverv1.ExplainRequest{Vm: name})
		return response.GetExplanation(), err
	}
	s, err := a.clusterState(ctx, p)
	if err != nil {
		return nil, err
	}
	vm := s.VM(name)
	if vm == nil {
		return nil, s.NotFound(state.KindVM, name)
	}
	return scheduler.Explain(s, vm), nil
}
