// Drover-coordinator is one member of a Drover cluster's control plane.
package main

import (
	"os"

	"github.com/drover-kvm/drover/coordinator/daemon"
	"github.com/drover-kvm/drover/pkg/service"
)

func main() {
	program := service.Program[*daemon.Config]{
		Name:          "drover-coordinator",
		DefaultConfig: "/etc/drover/coordinator.yaml",
		Load:          daemon.LoadConfig,
		Run:           daemon.Run,
		Commands:      []service.Command[*daemon.Config]{daemon.RecoverCommand()},
	}
	os.Exit(program.Main(os.Args[1:], os.Stdout, os.Stderr))
}
