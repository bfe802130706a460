package cli_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli"
)

// leaves returns the commands that do work, by their names without the program's.
func leaves(command *cobra.Command, into map[string]*cobra.Command) map[string]*cobra.Command {
	if !command.HasSubCommands() {
		into[strings.TrimPrefix(command.CommandPath(), "drover ")] = command
	}
	for _, child := range command.Commands() {
		leaves(child, into)
	}
	return into
}

// checkFlag fails for a command that should have a flag and lacks it, and for an exception that is no longer needed.
func checkFlag(t *testing.T, letter, name string, applies func(*cobra.Command) bool, exceptions map[string]string) {
	all := leaves(cli.Command(), map[string]*cobra.Command{})
	for path, command := range all {
		flag := command.Flags().ShorthandLookup(letter)
		if lacks := applies(command) && (flag == nil || flag.Name != name); lacks != (exceptions[path] != "") {
			t.Errorf("drover %s: lacks --%s: %t; excepted because: %q", path, name, lacks, exceptions[path])
		}
	}
	for path := range exceptions {
		if all[path] == nil {
			t.Errorf("drover %s is excepted, and does not exist", path)
		}
	}
}

func TestEveryCommandTakesAnOutputFormat(t *testing.T) {
	checkFlag(t, "o", "output", func(*cobra.Command) bool { return true }, map[string]string{
		"console": "it is interactive, and drover logs has -o",
		"vnc":     "it prints one address, and serves until it is interrupted",
		"ui":      "it prints one address, and serves until it is interrupted",
	})
}

func TestEveryCommandThatTakesNamesTakesASelector(t *testing.T) {
	const isNew, noLabels = "the name is of something new", "what it names has no labels"
	names := regexp.MustCompile(`\b(NAME|VM|HOST|BACKUP|MIGRATION|AGGREGATE|FLAVOR|CLOSEDPAIR|IMAGE|GROUP|KIND)\b`)
	takesNames := func(command *cobra.Command) bool {
		operands, _, _ := strings.Cut(strings.Replace(command.Use, "[-", "-", 1), " -")
		return names.MatchString(operands)
	}
	checkFlag(t, "l", "selector", takesNames, map[string]string{
		"create vm": isNew, "create group": isNew, "create aggregate": isNew, "create flavor": isNew,
		"aggregate create": isNew, "flavor create": isNew, "image import": isNew,
		"member add": noLabels, "user add": noLabels, "token create": noLabels, "hazards": noLabels,
		"cluster snapshot confirm": "the names are the operator's own list, against which the cluster's is checked",
		"user groups":              "it grants rights, which must not depend on labels that an operator can set",
		"snapshot confirm":         "it is the former spelling of that",
	})
}
