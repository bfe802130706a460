package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/place"
)

// hiddenCommands are those that a lab runs itself, so that it needs no further programs.
func hiddenCommands(dir *string) []*cobra.Command {
	var lifetime time.Duration
	supervise := hidden(lab.SuperviseCommand, func(cmd *cobra.Command, _ []string) error {
		return lab.Supervise(cmd.Context(), *dir, lifetime)
	})
	supervise.Flags().DurationVar(&lifetime, "lifetime", 0, "")
	chassis := hidden(lab.ChassisCommand, onLab(dir, func(l *lab.Lab, cmd *cobra.Command, args []string) error {
		return l.ControlChassis(cmd.Context(), args[0], args[1:], cmd.OutOrStdout())
	}))
	chassis.Args = cobra.MinimumNArgs(1)
	return []*cobra.Command{
		supervise,
		chassis,
		hidden(lab.InitCommand, func(*cobra.Command, []string) error { return place.Init() }),
		hidden(lab.FleetCommand, onLab(dir, func(l *lab.Lab, cmd *cobra.Command, _ []string) error { return l.RunFleet(cmd.Context()) })),
		hidden(lab.FenceCommand, onLab(dir, runFenceAgent)),
	}
}

func hidden(name string, run func(*cobra.Command, []string) error) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, Args: cobra.NoArgs, RunE: run}
}

func runFenceAgent(l *lab.Lab, cmd *cobra.Command, _ []string) error {
	status, err := l.FenceAgent(cmd.Context(), cmd.InOrStdin())
	if err == nil && status != 0 {
		err = exitStatus(status)
	}
	return err
}
