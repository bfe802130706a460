package service

import (
	"cmp"
	"flag"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

func (p Program[C]) example(command Command) string {
	return "  " + p.Name + " " + cmp.Or(command.Example, strings.TrimSpace(command.Name+" --config "+p.DefaultConfig))
}

func (p Program[C]) usage(flags *flag.FlagSet, command Command) {
	out := flags.Output()
	if command.Name != "" {
		fmt.Fprintf(out, "Usage: %s [FLAGS]\n  %s\n", strings.TrimSpace(p.Name+" "+command.Name+" "+command.Operands), command.Summary)
	} else {
		fmt.Fprintf(out, "Usage: %s [COMMAND] [FLAGS]\n  %s\n\nWithout a command, it runs until it is stopped. "+
			"Each command has its own --help.\n", p.Name, p.Summary)
		for _, command := range p.Commands {
			fmt.Fprintf(out, "  %-8s %s\n", command.Name, command.Summary)
		}
	}
	fmt.Fprintf(out, "\nFlags:\n")
	flags.PrintDefaults()
	fmt.Fprintf(out, "\nExample:\n%s\n", p.example(command))
}

// Command describes the program for a writer of manual pages. It cannot be run.
func (p Program[C]) Command() *cobra.Command {
	describe := func(use, summary string, command Command) *cobra.Command {
		described := &cobra.Command{Use: use, Short: summary, Example: p.example(command), Run: func(*cobra.Command, []string) {}}
		flags, _ := p.newFlags()
		command.Prepare(flags)
		described.Flags().AddGoFlagSet(flags)
		return described
	}
	root := describe(p.Name, p.Summary, Command{Prepare: p.prepareDaemon})
	for _, command := range p.Commands {
		root.AddCommand(describe(strings.TrimSpace(command.Name+" "+command.Operands), command.Summary, command))
	}
	return root
}
