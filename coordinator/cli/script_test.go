package cli_test

import (
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/drover-kvm/drover/coordinator/cli"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"drover": func() { os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) },
	})
}

// Each script in testdata uses the command without a cluster. integration/e2e uses it with one.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits STATUS ARG... runs drover, which must end with that status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if err := ts.Exec("drover", args[1:]...); err == nil || err.Error() != "exit status "+args[0] {
					ts.Fatalf("got %v, want exit status %s", err, args[0])
				}
			},
		},
	})
}
