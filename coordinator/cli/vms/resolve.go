package vms

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) resolveCommand() *cobra.Command {
	request := new(droverv1.ResolveRequest)
	command := &cobra.Command{
		Use:     "resolve MIGRATION|VM --on HOST",
		Short:   "Settle an Unresolved migration that only a person can",
		Long:    "The migration's message says when this is needed, what to check, and what each answer does.",
		Example: "  drover describe migration db-4f21c0\n  drover resolve db-4f21c0 --on h1",
		Args:    cobra.RangeArgs(1, 2),
	}
	o := env.OutputFlag(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) (err error) {
		request.Migration, err = a.migrationNamed(ctx, args)
		if err != nil {
			return err
		}
		response, err := a.Client.Migrations.Resolve(ctx, request)
		if err != nil {
			return err
		}
		m, err := a.Follow(ctx, response.GetMigration())
		if err != nil {
			return err
		}
		if warning := m.GetStatus().GetWarning(); warning != "" {
			a.Notef("warning: %s", warning)
		}
		host := m.GetStatus().GetTarget()
		if m.GetStatus().GetVerdict() == droverv1.Verdict_VERDICT_STAYED {
			host = m.GetStatus().GetSource()
		}
		return a.Reportf(o, m, "%s is settled on %s: %s", env.ReferenceTo(m), host, m.GetStatus().GetMessage())
	})
	command.Flags().StringVar(&request.Host, "on", "", "the `host` that has the VM's current state")
	cobra.CheckErr(command.MarkFlagRequired("on"))
	return command
}
