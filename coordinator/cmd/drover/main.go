// Drover is the command-line client of a Drover cluster, and a planner that needs none.
package main

import (
	"os"

	"github.com/drover-kvm/drover/coordinator/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
