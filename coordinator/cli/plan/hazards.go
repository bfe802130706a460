package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/hazard"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) hazardsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "hazards [NAME...]",
		Short: "List the rules that judge a move beside the CPU, and what the cluster does about each",
		Long: "With names, it also gives each one's remedy and source. An admin changes an effect under hazards in the\n" +
			"ClusterConfig, as in hazards: {older-qemu: Refuse, mtu: Warn}.",
		Example: "  drover hazards\n  drover hazards mtu\n  drover hazards --defaults",
	}
	o := env.OutputFlag(command)
	defaults := command.Flags().Bool("defaults", false, "show this program's defaults, without asking a cluster")
	command.RunE = a.Runs(func(ctx context.Context, names []string) error {
		list, err := a.listHazards(ctx, *defaults)
		if err == nil && len(names) > 0 {
			list.Hazards, err = hazardsNamed(list.GetHazards(), names)
		}
		switch {
		case err != nil:
			return err
		case o.Structured():
			return a.WriteMessage(o, list)
		case len(names) > 0:
			return a.describeHazards(list.GetHazards())
		}
		t := env.NewTable("NAME", "EFFECT", "CONDITION")
		for _, h := range list.GetHazards() {
			t.Add(h.GetName(), effectOf(h), h.GetCondition())
		}
		return t.Write(a.Stdout)
	})
	return command
}

func (a *app) listHazards(ctx context.Context, defaults bool) (*droverv1.ListHazardsResponse, error) {
	if defaults {
		return &droverv1.ListHazardsResponse{Hazards: hazard.List(nil)}, nil
	}
	c, err := a.Connect()
	if err != nil {
		return nil, err
	}
	return c.Cluster.ListHazards(ctx, new(droverv1.ListHazardsRequest))
}

func hazardsNamed(all []*droverv1.Hazard, names []string) (chosen []*droverv1.Hazard, err error) {
	var known []string
	for _, h := range all {
		known = append(known, h.GetName())
	}
	for _, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			return nil, env.WrongCallf("unknown hazard %q%s", name, spelling.Suggest(name, known))
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

func effectOf(h *droverv1.Hazard) string {
	if h.GetEffect() == h.GetDefaultEffect() {
		return spelling.Of(h.GetEffect())
	}
	return fmt.Sprintf("%s (by default %s)", spelling.Of(h.GetEffect()), spelling.Of(h.GetDefaultEffect()))
}

func (a *app) describeHazards(hazards []*droverv1.Hazard) error {
	for i, h := range hazards {
		if i > 0 {
			fmt.Fprintln(a.Stdout)
		}
		s := new(env.Sheet)
		s.Line("Name", h.GetName())
		s.Line("Effect", effectOf(h))
		s.Line("Condition", h.GetCondition())
		s.Line("Remedy", h.GetRemedy())
		s.Line("Source", h.GetSource())
		if err := s.Write(a.Stdout); err != nil {
			return err
		}
	}
	return nil
}
