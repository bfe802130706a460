package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func upgradeCommand(dir *string) *cobra.Command {
	var programs string
	cmd := &cobra.Command{
		Use:   "upgrade TARGET",
		Short: "Restart an agent or a coordinator on another build of its program",
		Long: `Stop an agent or a coordinator with SIGTERM, start it on another build of its program, and
return once it is ready. TARGET is agent/HOST or coordinator/NAME.`,
		Example: "  drover-lab upgrade coordinator/c1\n  drover-lab upgrade agent/mid --programs /usr/bin",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			l, target, err := openTarget(*dir, args[0])
			if err != nil {
				return err
			}
			if err := l.Upgrade(cmd.Context(), target, programs); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), target, "upgraded")
			return err
		},
	}
	cmd.Flags().StringVar(&programs, "programs", "", "the `directory` of the program (default: that of the drover-lab which started the lab)")
	return cmd
}
