// Drover-agent runs and migrates the guests of one host, through its libvirt.
package main

import (
	"context"
	"os"

	"github.com/drover-kvm/drover/agent/daemon"
	"github.com/drover-kvm/drover/agent/hypervisor/libvirt"
	"github.com/drover-kvm/drover/pkg/service"
)

func main() {
	program := service.Program[*daemon.Config]{
		Name:          "drover-agent",
		DefaultConfig: "/etc/drover/agent.yaml",
		Load:          daemon.LoadConfig,
		Run: func(ctx context.Context, config *daemon.Config) error {
			return daemon.Run(ctx, config, libvirt.New(config.LibvirtSocket, config.Accelerator))
		},
	}
	os.Exit(program.Main(os.Args[1:], os.Stdout, os.Stderr))
}
