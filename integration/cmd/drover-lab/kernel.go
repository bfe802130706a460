package main

import (
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/kernel"
)

func kernelCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:   "kernel --dir DIR",
		Short: "Fetch the guest's kernel once, for many labs",
		Long: `Download the distribution's kernel for VMs with apt and unpack it into DIR, unless it is there.
This installs nothing and needs no root.

up takes its kernel from the directory lab-kernel beside this program, and otherwise fetches its own.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// $DROVER_LAB will not do here: down would leave the kernel behind in the lab's directory.
			if !cmd.Flags().Changed("dir") || *dir == "" {
				return lab.UsageError("kernel needs --dir, such as --dir bin/lab-kernel")
			}
			cache := kernel.Dir(*dir)
			if cache.Complete() {
				return nil
			}
			progress(cmd).Info("fetching the guest's kernel with apt", "into", *dir)
			return cache.Fetch(cmd.Context())
		},
	}
}
