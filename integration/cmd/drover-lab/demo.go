package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/integration/demo"
	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func demoCommand() *cobra.Command {
	var emulate bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Start a lab, move guests between its hosts, and remove it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			options := lab.Options{Log: progress(cmd)}
			if emulate {
				options.Accelerator = droverv1.Accelerator_ACCELERATOR_EMULATION
			}
			options.Dir, err = os.MkdirTemp("", "drover-demo-")
			if err != nil {
				return err
			}
			began := time.Now()
			l, err := lab.Up(cmd.Context(), options)
			var errDown error
			if err == nil {
				err = demo.Run(cmd.Context(), l, filepath.Join(filepath.Dir(self), "drover"), cmd.OutOrStdout())
				if err != nil && cmd.Context().Err() == nil {
					cmd.PrintErrln(l.LogTails(15))
				}
				errDown = l.Down()
			}
			errDown = errors.Join(errDown, os.RemoveAll(options.Dir))
			switch {
			case errDown != nil:
				return errors.Join(err, errDown)
			case cmd.Context().Err() != nil:
				return errors.New("interrupted; the lab has been removed")
			case err != nil:
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "\nDone in %s, and the lab is removed. To explore one yourself: make lab\n",
				time.Since(began).Round(time.Second))
			return err
		},
	}
	cmd.Flags().BoolVar(&emulate, "emulate", false, "never use KVM")
	return cmd
}
