// Drover-coordinator is one member of a Drover cluster's control plane.
package main

import (
	"os"

	"github.com/drover-kvm/drover/coordinator/daemon"
)

func main() {
	os.Exit(daemon.Program().Main(os.Args[1:], os.Stdout, os.Stderr))
}
