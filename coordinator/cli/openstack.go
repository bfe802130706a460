package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/objects"
)

// addOpenStackVerbs gives drover aggregate and drover flavor the verbs list, show and delete. Each is one of the commands for
// any kind, with its flags, and with the kind filled in.
func (a *app) addOpenStackVerbs(root *cobra.Command) {
	for _, kind := range []string{"aggregate", "flavor"} {
		parent := named(root.Commands(), kind)
		for verb, general := range map[string]string{"list": "get", "show": "describe", "delete": "delete"} {
			command := named(objects.Commands(a.Env), general)
			run := command.RunE
			command.RunE = func(c *cobra.Command, args []string) error { return run(c, append([]string{kind}, args...)) }
			command.Use, command.Args = verb+" ["+strings.ToUpper(kind)+"...]", cobra.ArbitraryArgs
			command.Short, command.Long = fmt.Sprintf("OpenStack's spelling of drover %s %s", general, kind), ""
			command.Example = fmt.Sprintf("  drover %s %s Broadwell", kind, verb)
			parent.AddCommand(command)
		}
		parent.Use += "|list|show|delete"
	}
}

func named(commands []*cobra.Command, name string) *cobra.Command {
	return commands[slices.IndexFunc(commands, func(c *cobra.Command) bool { return c.Name() == name })]
}
