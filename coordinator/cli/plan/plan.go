// Package plan has the commands that answer questions about a cluster, or about files that describe one. None changes anything.
package plan

import (
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
)

// app is the receiver of this package's commands.
type app struct{ *env.Env }

// Commands returns the commands of this package.
func Commands(e *env.Env) []*cobra.Command {
	a := &app{e}
	return []*cobra.Command{
		a.explainCommand(), a.capacityCommand(), a.resilienceCommand(), a.mobilityCommand(), a.cpuCommand(), a.hazardsCommand(),
		a.topCommand(),
	}
}
