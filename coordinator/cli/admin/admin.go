// Package admin has the commands that look after the control plane, and those that manage who may use it.
package admin

import (
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
)

// app is the receiver of this package's commands.
type app struct{ *env.Env }

// ControlPlaneCommands returns the commands for the health, members and snapshots of the control plane.
func ControlPlaneCommands(e *env.Env) []*cobra.Command {
	a := &app{e}
	return []*cobra.Command{a.statusCommand(), a.uiCommand(), a.memberCommand(), a.snapshotCommand()}
}

// AccessCommands returns the commands for users, tokens, contexts and the audit log.
func AccessCommands(e *env.Env) []*cobra.Command {
	a := &app{e}
	return []*cobra.Command{a.loginCommand(), a.contextCommand(), a.userCommand(), a.tokenCommand(), a.auditCommand()}
}
