package daemon

import (
	"context"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/service"
)

// Program is drover-agent, with the given subcommands. connect returns the hypervisor that a configuration names.
func Program(connect func(*Config) hypervisor.Hypervisor, commands ...service.Command) service.Program[*Config] {
	return service.Program[*Config]{
		Name:          "drover-agent",
		Summary:       "run and migrate the guests of this host, through its libvirt",
		DefaultConfig: "/etc/drover/agent.yaml",
		Load:          LoadConfig,
		Run:           func(ctx context.Context, config *Config) error { return Run(ctx, config, connect(config)) },
		Commands:      commands,
	}
}
