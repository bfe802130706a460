// Package vms has the commands that create, power, migrate and adopt VMs, and that import their images.
package vms

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
)

// app is the receiver of this package's commands.
type app struct{ *env.Env }

// Commands returns the top-level commands of this package.
func Commands(e *env.Env) []*cobra.Command {
	a := &app{e}
	return slices.Concat([]*cobra.Command{a.startCommand(), a.stopCommand(), a.restartCommand()}, a.operationCommands(), []*cobra.Command{
		a.logsCommand(), a.consoleCommand(), a.vncCommand(), a.screenshotCommand(),
		a.migrateCommand(), a.rehearseCommand(), a.reopenCommand(), a.cancelCommand(), a.resolveCommand(),
		a.imageCommand(), a.adoptCommand(), a.releaseCommand(),
	})
}

// CreateCommand returns drover create vm.
func CreateCommand(e *env.Env) *cobra.Command { return (&app{e}).createVMCommand() }
