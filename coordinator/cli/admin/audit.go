package admin

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) auditCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "audit [KIND [NAME]]", Short: "Show who changed what, oldest first",
		Example: "  drover audit vm db\n  drover audit --user deploy-bot -o json", Args: cobra.MaximumNArgs(2),
	}
	user := command.Flags().String("user", "", "only the changes of the user with this `name`")
	o := env.ListFlags(command)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		request := &droverv1.ListAuditRequest{User: *user, Filter: new(droverv1.ListEventsRequest)}
		if len(args) > 0 {
			kind, names, err := env.ParseObjects(args)
			if err != nil {
				return err
			}
			request.Filter.Kind = kind
			if len(names) > 0 {
				request.Filter.Name = names[0]
			}
		}
		changes, err := c.ListAudit(ctx, request)
		if err != nil {
			return err
		} else if o.Structured() {
			return a.WriteMessage(o, &droverv1.ListAuditResponse{Events: changes})
		}
		t := env.NewTable("TIME", "USER", "CALL", "OBJECT", "CHANGE")
		for _, e := range changes {
			t.Add(env.Timestamp(e.GetTime()), e.GetUser(), e.GetReason(), env.SubjectOf(e), e.GetMessage())
		}
		return a.WriteTable(o, t, 0)
	})
	return command
}
