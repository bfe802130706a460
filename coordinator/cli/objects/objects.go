// Package objects has the commands that work on objects of any kind, such as apply, get, edit and delete.
//
// A new kind works with all of them without any code here. It may be given columns of its own in columns.go.
package objects

import (
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
)

// app is the receiver of this package's commands.
type app struct{ *env.Env }

// Commands returns the commands of this package. creators are the subcommands of create that other packages provide.
func Commands(e *env.Env, creators ...*cobra.Command) []*cobra.Command {
	a := &app{e}
	return []*cobra.Command{
		a.applyCommand(), a.diffCommand(), a.createCommand(creators), a.getCommand(), a.describeCommand(), a.deleteCommand(), a.waitCommand(),
		a.editCommand(), a.patchCommand(), a.labelCommand(), a.annotateCommand(),
	}
}
