package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/integration/lab"
)

func upgradeCommand(dir *string) *cobra.Command {
	var programs, packages string
	cmd := &cobra.Command{
		Use:   "upgrade TARGET",
		Short: "Restart an agent or a coordinator on another build of its program",
		Long: `Stop an agent or a coordinator with SIGTERM, start it on another build of its program, and
return once it is ready. TARGET is agent/HOST or coordinator/NAME.

The agent of a machine is upgraded by installing packages, which restart it.`,
		Example: "  drover-lab upgrade coordinator/c1\n  drover-lab upgrade agent/mid --programs /usr/bin",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if programs != "" && packages != "" {
				return lab.UsageError("give --programs or, for the agent of a machine, --packages, and not both")
			}
			l, target, err := openTarget(*dir, args[0])
			if err != nil {
				return err
			}
			if err := l.Upgrade(cmd.Context(), target, cmp.Or(programs, packages)); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), target, "upgraded")
			return err
		},
	}
	cmd.Flags().StringVar(&programs, "programs", "", "the `directory` of the program (default: that of the drover-lab which started the lab)")
	cmd.Flags().StringVar(&packages, "packages",
		"", "for a machine, the `directory` of the .deb files (default: the one that the lab was started from)")
	return cmd
}
