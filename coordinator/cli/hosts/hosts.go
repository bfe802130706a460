// Package hosts has the commands that change hosts, and those that move VMs off them: drain, maintain and rebalance.
package hosts

import (
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
)

// app is the receiver of this package's commands.
type app struct{ *env.Env }

// withResultsAsNotes returns an app that writes only to standard error, for a part of a command whose result is something else.
func (a *app) withResultsAsNotes() *app {
	e := *a.Env
	e.Stdout = e.Stderr
	return &app{&e}
}

// Commands returns the commands that change hosts.
func Commands(e *env.Env) []*cobra.Command {
	a := &app{e}
	return []*cobra.Command{
		a.cordonCommand(), a.uncordonCommand(), a.taintCommand(), a.aggregateCommand(), a.flavorCommand(),
		a.fenceCommand(), a.poolCommand(),
	}
}

// MaintenanceCommands returns the commands that start jobs.
func MaintenanceCommands(e *env.Env) []*cobra.Command {
	a := &app{e}
	return []*cobra.Command{a.drainCommand(), a.maintainCommand(), a.rebalanceCommand()}
}

// CreateFlavorCommand returns drover create flavor.
func CreateFlavorCommand(e *env.Env) *cobra.Command { return (&app{e}).createFlavorCommand("flavor") }

// CreateAggregateCommand returns drover create aggregate.
func CreateAggregateCommand(e *env.Env) *cobra.Command {
	return (&app{e}).createAggregateCommand("aggregate")
}
