package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/place"
)

// A lab runs these commands itself, so that it needs no further programs.

func superviseCommand(dir *string) *cobra.Command {
	var lifetime time.Duration
	cmd := &cobra.Command{
		Use:    lab.SuperviseCommand,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(cmd *cobra.Command, _ []string) error { return lab.Supervise(cmd.Context(), *dir, lifetime) },
	}
	cmd.Flags().DurationVar(&lifetime, "lifetime", 0, "")
	return cmd
}

func fleetCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:    lab.FleetCommand,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			l, err := lab.Open(*dir)
			if err != nil {
				return err
			}
			return l.RunFleet(cmd.Context())
		},
	}
}

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:    lab.InitCommand,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(*cobra.Command, []string) error { return place.Init() },
	}
}

func fenceAgentCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:    lab.FenceCommand,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			l, err := lab.Open(*dir)
			if err != nil {
				return err
			}
			status, err := l.FenceAgent(cmd.Context(), cmd.InOrStdin())
			if err == nil && status != 0 {
				err = exitStatus(status)
			}
			return err
		},
	}
}
