package inprocess_test

import (
	"testing"

	"github.com/drover-kvm/drover/integration/inprocess"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type (
	cluster = inprocess.Cluster
	host    = inprocess.Host
	vm      = inprocess.VM
)

// A story that never touches a coordinator has only one, as Raft's heartbeats are most of what a second of the clock costs.
var (
	oneCoordinator    = inprocess.Options{Coordinators: 1, Hosts: 3}
	threeCoordinators = inprocess.Options{Coordinators: 3, Hosts: 3}
)

const (
	stopped = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STOPPED
	crashed = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED
	unknown = droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_UNKNOWN

	succeeded  = droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED
	failed     = droverv1.MigrationPhase_MIGRATION_PHASE_FAILED
	unresolved = droverv1.MigrationPhase_MIGRATION_PHASE_UNRESOLVED
)

// subtest plays a story in a cluster of its own.
func subtest(t *testing.T, name string, options inprocess.Options, story func(*cluster)) {
	t.Run(name, func(t *testing.T) { inprocess.Run(t, options, story) })
}

func expect[T comparable](c *cluster, what string, got, want T) {
	c.Helper()
	if got != want {
		c.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// expectUndisturbed checks that a guest runs on a host, and has never had to boot again.
func expectUndisturbed(c *cluster, guest *vm, on *host) {
	c.Helper()
	expect(c, "the host that runs "+guest.Name, guest.RunsOn(), on)
	expect(c, "the boots of "+guest.Name, guest.Boots(), 1)
}

func expectPausedOn(c *cluster, guest *vm, on *host) {
	c.Helper()
	if copies := guest.Copies(); len(copies) != 1 || copies[0].Running || copies[0].Host != on.Name {
		c.Fatalf("%s has the copies %+v, want one that is paused on %s", guest, copies, on)
	}
}

func expectRefused(c *cluster, what string, err error) {
	c.Helper()
	if err == nil {
		c.Fatalf("%s was not refused", what)
	}
	c.Tell("%s is refused: %v", what, err)
}
