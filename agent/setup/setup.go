// Package setup has the commands with which an operator prepares a host: drover-agent join and drover-agent check.
//
// join gets the host a certificate and writes its configuration. check says what is wrong with the host and how to fix it,
// and leaves nothing behind. Neither needs a running agent.
package setup

import (
	"github.com/drover-kvm/drover/agent/daemon"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/service"
)

// Commands returns the subcommands of drover-agent. connect returns the hypervisor that a configuration names.
func Commands(connect func(*daemon.Config) hypervisor.Hypervisor) []service.Command {
	return []service.Command{joinCommand(), checkCommand(connect)}
}
