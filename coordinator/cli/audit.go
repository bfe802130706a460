package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) auditCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "audit [KIND [NAME]]", Short: "Show who changed what, oldest first",
		Example: "  drover audit vm db\n  drover audit --user deploy-bot -o json", Args: cobra.MaximumNArgs(2),
	}
	user := command.Flags().String("user", "", "only the changes of the user with this `name`")
	o := outputFlag(command)
	command.RunE = a.runsWith(func(ctx context.Context, c *client.Client, args []string) error {
		request := &droverv1.ListAuditRequest{User: *user, Filter: new(droverv1.ListEventsRequest)}
		if len(args) > 0 {
			kind, names, err := parseObjects(args)
			if err != nil {
				return err
			}
			if request.Filter.Kind = kind; len(names) > 0 {
				request.Filter.Name = names[0]
			}
		}
		changes, err := c.ListAudit(ctx, request)
		if err != nil {
			return err
		} else if o.structured() {
			return a.writeMessage(o, &droverv1.ListAuditResponse{Events: changes})
		}
		t := table{[][]string{{"TIME", "USER", "CALL", "OBJECT", "CHANGE"}}}
		for _, e := range changes {
			t.add(moment(e.GetTime()), e.GetUser(), e.GetReason(), subjectOf(e), e.GetMessage())
		}
		return a.writeTable(o, t, 0)
	})
	return command
}

// subjectOf names what an event is about, which may be a user, a coordinator or the whole cluster.
func subjectOf(e *droverv1.Event) string {
	if kindNames[e.GetKind()] != nil {
		return reference(e.GetKind(), e.GetName())
	} else if e.GetName() == "" {
		return "-"
	}
	return e.GetName()
}
