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
		options  = lab.Options{Detach: true}
		emulate  bool
		hosts    []string
		machines machineFlags
	)
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a lab, and return when it is ready",
		Long: `Start a lab in a new or empty directory, and return when it is ready.

The default hosts are old, mid and new, each with more CPU features than the one before.
Guests run on KVM if the lab's guest boots on it, and under emulation otherwise.

With --machines, each host is a whole Debian machine with Drover's packages, and guests run on its KVM.
The machines run on this machine's KVM if a nested guest boots on that, and under emulation otherwise.`,
		Example: `  sudo drover-lab up --dir /tmp/lab && . /tmp/lab/env
  sudo drover-lab up --dir /tmp/pair --host a --host b:avx2,bmi2 --coordinators 1 --lifetime 1h
  sudo drover-lab up --dir /tmp/mixed --machines --host a --host b --debian a=12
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
			var err error
			options.Machines, err = machines.options()
			if err != nil {
				return err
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
	flags.BoolVar(&emulate, "emulate", false, "never use this machine's KVM")
	flags.StringArrayVar(&hosts, "host", nil, "a host and the CPU features it lacks, as `NAME[:FEATURE,...]`; repeat for more")
	flags.IntVar(&options.Simulated, "simulated", 0, "this `number` of simulated hosts, which need neither root nor libvirt")
	flags.IntVar(&options.Coordinators, "coordinators", 3, "how many coordinators: 1, 3 or 5")
	flags.StringVar(&options.Programs, "programs", "", "start the agents and coordinators from this `directory`, such as a release's")
	flags.DurationVar(&options.Lifetime, "lifetime", 0, "remove the lab after this time, such as 30m (default never)")
	flags.BoolVar(&machines.wanted, "machines", false, "make each host a whole Debian machine")
	flags.StringArrayVar(&machines.releases,
		"debian", nil, "the release of all machines or of one, as `[HOST=]RELEASE`: 12 or 13 (default 13)")
	flags.StringVar(&machines.packages, "packages",
		"", "the `directory` of the machines' .deb files (default: dist, beside this program's directory)")
	return cmd
}

type machineFlags struct {
	wanted   bool
	releases []string
	packages string
}

// options returns nil for a lab without machines.
func (f machineFlags) options() (*lab.Machines, error) {
	if !f.wanted {
		if len(f.releases) > 0 || f.packages != "" {
			return nil, lab.UsageError("--debian and --packages describe machines, so they need --machines")
		}
		return nil, nil
	}
	machines := &lab.Machines{Packages: f.packages}
	for _, release := range f.releases {
		if err := machines.ChooseRelease(release); err != nil {
			return nil, err
		}
	}
	return machines, nil
}

func downCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Kill a lab's processes and remove what it made",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return lab.Down(*dir) },
	}
}
