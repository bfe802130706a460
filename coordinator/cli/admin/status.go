package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/checkup"
	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const shownNames = 5

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "status", Short: "Show the cluster's health on one screen",
		Example: "  drover status\n  drover status --check -o json", Args: cobra.NoArgs,
	}
	check := command.Flags().Bool("check", false, "exit with status 1 if anything needs attention")
	o := env.OutputFlag(command)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, _ []string) error {
		status, err := c.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
		if err != nil {
			return err
		}
		if a.IsTenant() && !*check { // the health of the cluster names other teams' VMs
			return a.Reportf(o, status, "The cluster answers, and %s leads it. A tenant sees only drover get vms and get groups.",
				status.GetLeader())
		}
		members, err := c.Members.ListMembers(ctx, new(droverv1.ListMembersRequest))
		if err != nil {
			return err
		}
		health, err := c.Cluster.GetHealth(ctx, new(droverv1.GetHealthRequest))
		if err != nil {
			return err
		}
		for _, m := range members.GetMembers() {
			if !m.GetHealth().GetHealthy() {
				health.Concerns = slices.Insert(health.Concerns, 0, &droverv1.Concern{
					Reason: "CoordinatorUnhealthy", Count: 1, Names: []string{m.GetName()}, Message: m.GetHealth().GetMessage(),
				})
			}
		}
		if version.Level(status.GetLeaderLevel()) < version.CurrentLevel() {
			health.Notices = append(health.Notices, &droverv1.Concern{
				Reason: string(checkup.UpgradeIncomplete), Count: 1, Names: []string{status.GetLeader()},
				Message: "the leader is older than this drover, and cannot say what else is; " + checkup.AwaitsUpgrade,
			})
		}
		status.Members = members.GetMembers()
		if o.Structured() {
			err = a.WriteMerged(o, status, health)
		} else {
			err = a.writeHealth(members, health)
		}
		if err == nil && *check && len(health.GetConcerns()) > 0 {
			return env.ErrAnswerIsNo
		}
		return err
	})
	return command
}

func (a *app) writeHealth(members *droverv1.ListMembersResponse, health *droverv1.GetHealthResponse) error {
	if err := a.writeMembers(members); err != nil {
		return err
	}
	fmt.Fprintln(a.Stdout)
	a.Printf("Hosts:       %s", byPhases(health.GetHosts()))
	a.Printf("VMs:         %s", byPhases(health.GetVms()))
	a.Printf("Migrations:  %s", byPhases(health.GetMigrations()))
	fmt.Fprintln(a.Stdout)
	if len(health.GetConcerns()) == 0 {
		a.Printf("Nothing needs attention.")
	}
	a.writeConcerns(health.GetConcerns())
	if len(health.GetNotices()) > 0 {
		fmt.Fprintln(a.Stdout)
		a.Printf("Notices:")
		a.writeConcerns(health.GetNotices())
	}
	return nil
}

func (a *app) writeConcerns(concerns []*droverv1.Concern) {
	for _, concern := range concerns {
		names := strings.Join(env.InOrder(concern.GetNames())[:min(len(concern.GetNames()), shownNames)], ", ")
		if more := int(concern.GetCount()) - shownNames; more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		fmt.Fprintln(a.Stdout, env.PaletteOf(a.Stdout).Paint(env.Yellow, concern.GetReason()), env.Escape(names))
		a.Printf("  %s", concern.GetMessage())
	}
}

func byPhases(byPhase map[string]uint32) string {
	var counts []string
	for _, phase := range slices.Sorted(maps.Keys(byPhase)) {
		if byPhase[phase] > 0 {
			counts = append(counts, fmt.Sprint(byPhase[phase], " ", phase))
		}
	}
	if len(counts) == 0 {
		return "none"
	}
	return spelling.List(counts, "and")
}
