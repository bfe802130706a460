package cli

import (
	"context"

	"github.com/spf13/cobra"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "Show the coordinators and their leader", Args: cobra.NoArgs}
	o := outputFlag(command)
	command.RunE = a.runs(func(ctx context.Context, _ []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		status, err := c.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
		if err != nil {
			return err
		}
		if o.structured() {
			return a.writeMessage(o, status)
		}
		t := table{[][]string{{"COORDINATOR", "RAFT-ADDRESS", "ROLE"}}}
		for _, member := range status.GetMembers() {
			role := "member"
			if member.GetName() == status.GetLeader() {
				role = "leader"
			}
			t.add(member.GetName(), member.GetRaftAddress(), role)
		}
		return t.write(a.stdout)
	})
	return command
}
