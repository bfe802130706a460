package main

import (
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func guestCommand(dir *string) *cobra.Command {
	var mode, memory string
	var local bool
	cmd := &cobra.Command{
		Use:   "guest NAME",
		Short: "Print the manifest of a VM that boots the lab's guest",
		Long: `Print the JSON manifest of a VM that boots the lab's guest.

Its annotation ` + lab.AddressAnnotation + ` is the IP address at which it serves HTTP. A name keeps
its address for as long as the lab lives.`,
		Example: "  drover-lab guest web --cpu-mode baseline | drover apply -f -",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options := []lab.GuestOption{lab.WithMemory(memory)}
			if local {
				options = append(options, lab.WithLocalDisk())
			}
			if mode != "" {
				number, err := spelling.Parse(droverv1.CPUMode(0).Descriptor(), mode)
				if err != nil {
					return lab.UsageError("--cpu-mode: " + err.Error())
				}
				options = append(options, lab.WithCPUMode(droverv1.CPUMode(number)))
			}
			l, err := lab.Open(*dir)
			if err != nil {
				return err
			}
			vm, err := l.Guest(args[0], options...)
			if err != nil {
				return err
			}
			text, err := manifest.JSON(vm)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		},
	}
	cmd.Flags().StringVar(&mode, "cpu-mode", "", "the VM's CPU `mode`, such as baseline (default the cluster's)")
	cmd.Flags().StringVar(&memory, "memory", lab.GuestMemory, "the VM's memory, as a `quantity`")
	cmd.Flags().BoolVar(&local, "local-disk", false, "put its disk into the pool that each host has to itself")
	return cmd
}
