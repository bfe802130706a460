// Drover-agent runs and migrates the guests of one host, through its libvirt.
package main

import (
	"os"

	"github.com/drover-kvm/drover/agent/daemon"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/hypervisor/libvirt"
	"github.com/drover-kvm/drover/agent/setup"
)

func connect(config *daemon.Config) hypervisor.Hypervisor {
	return libvirt.New(config.LibvirtSocket, config.Accelerator)
}

func main() {
	os.Exit(daemon.Program(connect, setup.Commands(connect)...).Main(os.Args[1:], os.Stdout, os.Stderr))
}
