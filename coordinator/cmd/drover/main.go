// Drover is the command-line client of a Drover cluster, and a planner that needs none.
package main

import (
	"os"
	"runtime/debug"

	"github.com/drover-kvm/drover/coordinator/cli"
)

func main() {
	// Nearly all that a planner allocates lives until it exits, so collecting is time lost.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300)
	}
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
