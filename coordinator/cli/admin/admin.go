// Package admin has the commands that look after the control plane, and those that manage who may use it.
package admin

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
)

// app is the receiver of this package's commands.
type app struct{ *env.Env }

// ControlPlaneCommands returns the commands for the health, members and snapshots of the control plane.
func ControlPlaneCommands(e *env.Env) []*cobra.Command {
	a := &app{e}
	snapshot := env.Parent("snapshot", "Back up and restore all that the control plane stores", a.snapshotCommands()...)
	snapshot.Long = "These hold the cluster's objects, and no VM's disks. For those, see drover snapshot and drover backup."
	cluster := env.Parent("cluster", "Save and restore the control plane", snapshot)
	return []*cobra.Command{a.statusCommand(), a.versionCommand(), a.uiCommand(), a.memberCommand(), cluster}
}

// FormerSnapshotCommands returns the commands of drover cluster snapshot, hidden, for their first spelling under drover snapshot.
// No command for a VM's snapshots has any of their names.
func FormerSnapshotCommands(e *env.Env) []*cobra.Command {
	commands := (&app{e}).snapshotCommands()
	for _, command := range commands {
		command.Hidden = true
		if accepts := command.Args; accepts != nil {
			command.Args = func(command *cobra.Command, args []string) error {
				if len(args) == 2 {
					return fmt.Errorf("this is drover cluster snapshot %s, for the control plane; "+
						"for a VM, run drover snapshot create or drover snapshot revert", command.Name())
				}
				return accepts(command, args)
			}
		}
	}
	return commands
}

// AccessCommands returns the commands for users, tokens, contexts and the audit log.
func AccessCommands(e *env.Env) []*cobra.Command {
	a := &app{e}
	return []*cobra.Command{a.loginCommand(), a.whoAmICommand(), a.contextCommand(), a.userCommand(), a.tokenCommand(), a.auditCommand()}
}
