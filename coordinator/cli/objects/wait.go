package objects

import (
	"context"
	"time"

	"github.com/spf13/cobra"
)

func (a *app) waitCommand() *cobra.Command {
	var condition string
	var timeout time.Duration
	command := &cobra.Command{
		Use:     "wait KIND NAME... --for PHASE|delete",
		Short:   "Wait until objects are in a phase, or gone",
		Long:    "Wait fails early for a VM that has failed and a migration or a job that has ended otherwise.",
		Example: "  drover wait vm api-1 --for Running --timeout 60s",
		Args:    cobra.MinimumNArgs(1),
		RunE:    a.Runs(func(ctx context.Context, args []string) error { return a.Wait(ctx, args, condition, timeout) }),
	}
	command.Flags().StringVar(&condition, "for", "", "a `phase`, such as Running, Stopped, Ready or Succeeded, or delete")
	command.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long to wait; 0 is for ever")
	cobra.CheckErr(command.MarkFlagRequired("for"))
	return command
}
