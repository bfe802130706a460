package objects

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"

	"github.com/spf13/cobra"
)

func (a *app) waitCommand() *cobra.Command {
	var condition string
	var timeout time.Duration
	command := &cobra.Command{
		Use:     "wait KIND NAME... --for PHASE|delete",
		Short:   "Wait until objects are in a phase, or gone",
		Long:    "Wait fails early for a VM that has failed and a migration or a job that has ended otherwise.",
		Example: "  drover wait vm api-1 --for Running --timeout 60s\n  drover wait vms -l app=api --for delete",
		Args:    cobra.MinimumNArgs(1),
	}
	o, selector := env.OutputFlag(command, env.FormatName), env.SelectorFlag(command, "objects")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		kind, names, err := env.ParseObjects(args)
		if err != nil {
			return err
		}
		goal, err := env.ParseGoal(kind, condition)
		if err == nil {
			names, err = a.awaited(ctx, kind, names, *selector, goal)
		}
		if err == nil {
			err = a.Wait(ctx, o, kind, names, goal, timeout)
		}
		if err != nil {
			return err
		} else if !goal.Deleted {
			return a.WriteLatest(ctx, o, kind, names...)
		}
		var gone []env.Outcome
		for _, name := range names {
			gone = append(gone, env.OutcomeOf(kind, name, "deleted"))
		}
		return a.WriteOutcomes(o, gone...)
	})
	command.Flags().StringVar(&condition, "for", "", "a `phase`, such as Running, Stopped, Ready or Succeeded, or delete")
	command.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long to wait; 0 is for ever")
	cobra.CheckErr(command.MarkFlagRequired("for"))
	return command
}

// awaited returns the names to wait for. Those that are given need not exist, and a selector need match nothing if that is the goal.
func (a *app) awaited(ctx context.Context, kind droverv1.Kind, names []string, selector env.Selector, goal env.Goal) ([]string, error) {
	choose := a.ChooseSome
	if selector == "" && len(names) > 0 {
		return names, nil
	} else if selector != "" && goal.Deleted {
		choose = a.Choose
	}
	objects, err := choose(ctx, kind, names, selector)
	return env.NamesOf(objects), err
}
