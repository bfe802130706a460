package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// dryRunValue is a boolean --dry-run that also takes kubectl's values.
type dryRunValue struct{ pflag.Value }

func (v dryRunValue) Set(text string) error {
	switch text {
	case "client", "server":
		text = "true"
	case "none":
		text = "false"
	}
	return v.Value.Set(text)
}

// IsBoolFlag keeps the help from showing a default.
func (dryRunValue) IsBoolFlag() bool { return true }

func acceptKubectlDryRuns(command *cobra.Command) {
	if flag := command.Flags().Lookup("dry-run"); flag != nil {
		flag.Value = dryRunValue{flag.Value}
	}
	for _, child := range command.Commands() {
		acceptKubectlDryRuns(child)
	}
}
