package admin

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) memberCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "Show each coordinator's health and lag", Example: "  drover member list", Args: cobra.NoArgs}
	o := env.OutputFlag(list)
	list.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, _ []string) error {
		response, err := c.Members.ListMembers(ctx, new(droverv1.ListMembersRequest))
		if err != nil {
			return err
		}
		if o.Structured() {
			return a.WriteMessage(o, response)
		}
		err = a.writeMembers(response)
		for _, m := range response.GetMembers() {
			if !m.GetHealth().GetHealthy() {
				a.Printf("%s: %s", m.GetName(), m.GetHealth().GetMessage())
			}
		}
		return err
	})
	command := env.Parent("member", "List, add and remove coordinators, and choose the leader",
		list, a.addMemberCommand(), a.removeMemberCommand(), a.transferCommand())
	command.Aliases = []string{"members", "coordinator", "coordinators"}
	return command
}

func (a *app) addMemberCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "add NAME RAFT-ADDRESS",
		Short:   "Take in a coordinator that runs with join: true, and give it a vote once it has caught up",
		Example: "  drover member add c4 192.0.2.14",
		Args:    cobra.ExactArgs(2),
	}
	o := env.OutputFlag(command)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		response, err := c.Members.AddMember(ctx, &droverv1.AddMemberRequest{Name: args[0], RaftAddress: args[1]})
		if err != nil {
			return err
		}
		defer a.warnIfEven(response.GetMembers())
		return a.Reportf(o, response, "%s is a member, with a vote", args[0])
	})
	return command
}

func (a *app) removeMemberCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "remove COORDINATOR",
		Short:   "Take a coordinator out, unless that would cost the quorum",
		Example: "  drover member remove c2",
		Args:    cobra.ExactArgs(1),
	}
	o := env.OutputFlag(command)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		response, err := c.Members.RemoveMember(ctx, &droverv1.RemoveMemberRequest{Name: args[0]})
		if err != nil {
			return err
		}
		defer a.warnIfEven(response.GetMembers())
		return a.Reportf(o, response, "%s is no longer a member; stop it, and delete its data directory", args[0])
	})
	return command
}

func (a *app) transferCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "transfer [COORDINATOR]",
		Short:   "Hand the leadership to a coordinator, or to any other",
		Example: "  drover member transfer c3",
		Args:    cobra.MaximumNArgs(1),
	}
	o := env.OutputFlag(command)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		response, err := c.Members.TransferLeadership(ctx, &droverv1.TransferLeadershipRequest{Name: cmp.Or(args...)})
		if err != nil {
			return err
		}
		return a.Reportf(o, response, "%s leads", response.GetLeader())
	})
	return command
}

func (a *app) warnIfEven(members []*droverv1.Member) {
	if len(members)%2 == 0 {
		a.Notef("warning: %d coordinators survive no more failures than %d do", len(members), len(members)-1)
	}
}

func (a *app) writeMembers(response *droverv1.ListMembersResponse) error {
	t := env.NewTable("COORDINATOR", "RAFT-ADDRESS", "ROLE", "HEALTH", "LAG", "VERSION")
	for _, m := range response.GetMembers() {
		role := "non-voter"
		health := "Healthy"
		lag := "-"
		if m.GetLeader() {
			role = "leader"
		} else if m.GetVoter() {
			role = "voter"
		}
		if !m.GetHealth().GetHealthy() {
			health = "Unhealthy"
		}
		if m.GetHealth().Lag != nil {
			lag = fmt.Sprint(m.GetHealth().GetLag())
		}
		t.Add(m.GetName(), m.GetRaftAddress(), role, health, lag, cmp.Or(m.GetHealth().GetVersion(), "-"))
	}
	t.SortBy(0)
	err := t.Write(a.Stdout)
	a.Printf("The quorum survives the loss of %s.", spelling.Count(int(response.GetFailureTolerance()), "more coordinator"))
	return err
}
