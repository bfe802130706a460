package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/integration/lab"
)

const targets = `TARGET is one of:
  agent/HOST         the host's agent; its guests run on
  libvirtd/HOST      the host's libvirtd; its guests run on
  host/HOST          everything on the host, guests included
  coordinator/NAME   one coordinator
  fleet              all the hosts of a simulated lab, guests included
  leader             `

func killCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:   "kill TARGET",
		Short: "Send SIGKILL to a part of the lab",
		Long:  "Send SIGKILL to a part of the lab, and return once it is dead.\n\n" + targets + "the coordinator that leads",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			l, target, err := openTarget(*dir, args[0])
			if err != nil {
				return err
			}
			killed, err := l.Kill(cmd.Context(), target)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), killed, "killed")
			return err
		},
	}
}

func reviveCommand(dir *string) *cobra.Command {
	var lacks []string
	cmd := &cobra.Command{
		Use:     "revive TARGET",
		Short:   "Start a killed part of the lab again",
		Long:    "Start a killed part of the lab again, and return once it is ready.\n\n" + targets + "whichever coordinators are down",
		Example: "  drover-lab revive host/new --lacks avx2,bmi2",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			l, target, err := openTarget(*dir, args[0])
			if err != nil {
				return err
			}
			switch {
			case !cmd.Flags().Changed("lacks"):
				err = l.Revive(cmd.Context(), target)
			case target == lab.WholeHost(target.Name()):
				err = l.ReviveAs(cmd.Context(), lab.Host{Name: target.Name(), Lacks: lacks})
			default:
				err = lab.UsageError("--lacks changes a CPU, so it needs the target host/HOST")
			}
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), target, "revived")
			return err
		},
	}
	cmd.Flags().StringSliceVar(&lacks, "lacks", nil, "the CPU `features` that the host lacks from now on, or '' for none")
	return cmd
}

func openTarget(dir, text string) (*lab.Lab, lab.Target, error) {
	target, err := lab.ParseTarget(text)
	if err != nil {
		return nil, target, err
	}
	l, err := lab.Open(dir)
	return l, target, err
}

func cutCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:     "cut PLACE [OTHER...]",
		Short:   "Drop every packet between a host or coordinator and some others, or all",
		Long:    "Drop every packet between a host or coordinator and some others, or all of them. Guests stay reachable.",
		Example: "  drover-lab cut new\n  drover-lab cut new c1 c2 c3",
		Args:    cobra.MinimumNArgs(1),
		RunE: onLab(dir, func(l *lab.Lab, cmd *cobra.Command, args []string) error {
			return l.Cut(cmd.Context(), args[0], args[1:]...)
		}),
	}
}

func healCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:   "heal",
		Short: "Undo every cut",
		Args:  cobra.NoArgs,
		RunE: onLab(dir, func(l *lab.Lab, cmd *cobra.Command, _ []string) error {
			return l.Heal(cmd.Context())
		}),
	}
}
