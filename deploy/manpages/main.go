// Manpages writes a manual page for every command of every program into a directory.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	agent "github.com/drover-kvm/drover/agent/daemon"
	"github.com/drover-kvm/drover/agent/setup"
	"github.com/drover-kvm/drover/coordinator/cli"
	coordinator "github.com/drover-kvm/drover/coordinator/daemon"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "Usage: manpages DIR")
		os.Exit(2)
	}
	write := func(root *cobra.Command, section string) error {
		root.DisableAutoGenTag = true
		return doc.GenManTree(root, &doc.GenManHeader{Section: section, Source: "Drover", Manual: "Drover manual"}, os.Args[1])
	}
	agentCommand := agent.Program(nil, setup.Commands(nil)...).Command()
	if err := errors.Join(write(cli.Command(), "1"), write(agentCommand, "8"), write(coordinator.Program().Command(), "8")); err != nil {
		fmt.Fprintln(os.Stderr, "manpages:", err)
		os.Exit(1)
	}
}
