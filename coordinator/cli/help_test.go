package cli_test

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli"
)

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		if !strings.Contains(command.Example, "drover ") {
			t.Errorf("%s has no example", command.CommandPath())
		}
		for line := range strings.Lines(command.Example) {
			_, call, _ := strings.Cut(line, "drover ")
			if end := strings.IndexAny(call, `#>|'"`); end >= 0 {
				call = call[:end] + "rest"
			}
			found, args, err := cli.Command().Find(strings.Fields(call))
			if err == nil && !strings.Contains(call, "--toleration") {
				err = found.ParseFlags(args)
			}
			if err != nil {
				t.Errorf("%s: %v", strings.TrimSpace(line), err)
			}
		}
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit(cli.Command())
}
