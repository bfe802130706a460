package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func upCommand(dir *string) *cobra.Command {
	var (
		options = lab.Options{Detach: true}
		emulate bool
		hosts   []string
	)
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a lab, and return when it is ready",
		Long: `Start a lab in a new or empty directory, and return when it is ready.

The default hosts are old, mid and new, each with more CPU features than the one before.
Guests run on KVM if the lab's guest boots on it, and under emulation otherwise.`,
		Example: `  sudo drover-lab up --dir /tmp/lab && . /tmp/lab/env
  sudo drover-lab up --dir /tmp/pair --host a --host b:avx2,bmi2 --coordinators 1 --lifetime 1h
  drover-lab up --dir /tmp/fleet --simulated 500`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Coordinators == 0 { // To lab.Up, that would mean the default.
				return lab.UsageError("a lab has 1, 3 or 5 coordinators, not 0")
			}
			if options.Simulated == 0 && cmd.Flags().Changed("simulated") {
				return lab.UsageError("a simulated fleet has at least 1 host")
			}
			options.Dir, options.Log = *dir, progress(cmd)
			if emulate {
				options.Accelerator = droverv1.Accelerator_ACCELERATOR_EMULATION
			}
			for _, host := range hosts {
				options.Hosts = append(options.Hosts, lab.ParseHost(host))
			}
			l, err := lab.Up(cmd.Context(), options)
			if err != nil {
				return err
			}
			names := strings.Join(l.Hosts(), ", ")
			if l.Simulated() && options.Simulated > 3 {
				names = l.Hosts()[0] + " to " + l.Hosts()[options.Simulated-1]
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "The lab is ready: hosts %s (%s); coordinators %s.\nTo use it, run:  %s\n",
				names, l.Engine(), strings.Join(l.Coordinators(), ", "), l.SourceCommand())
			return err
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&emulate, "emulate", false, "never use KVM")
	flags.StringArrayVar(&hosts, "host", nil, "a host and the CPU features it lacks, as `NAME[:FEATURE,...]`; repeat for more")
	flags.IntVar(&options.Simulated, "simulated", 0, "this `number` of simulated hosts, which need neither root nor libvirt")
	flags.IntVar(&options.Coordinators, "coordinators", 3, "how many coordinators: 1, 3 or 5")
	flags.StringVar(&options.Programs, "programs", "", "start the agents and coordinators from this `directory`, such as a release's")
	flags.DurationVar(&options.Lifetime, "lifetime", 0, "remove the lab after this time, such as 30m (default never)")
	return cmd
}

func downCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Kill a lab's processes and remove what it made",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return lab.Down(*dir) },
	}
}
