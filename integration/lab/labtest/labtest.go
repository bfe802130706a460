// Package labtest gives a test a lab of its own.
//
// It builds Drover's programs from the checkout, unless DROVER_BIN names a directory that holds them.
// go test does not know that a test depends on those programs, so run such tests with -count=1.
package labtest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const tailLines = 40

// Require skips the test where no lab can run, and says why. With CI=true it fails the test instead.
// With -short it always skips.
func Require(tb testing.TB) {
	tb.Helper()
	skipIfShort(tb)
	if err := lab.CheckMachine(); err != nil && os.Getenv("CI") == "true" {
		tb.Fatalf("CI must run the tests that need a lab, but %v", err)
	} else if err != nil {
		tb.Skip(err)
	}
}

func skipIfShort(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("-short leaves out the tests that run the built programs")
	}
}

// MachinePackages returns the directory of the packages for a lab of machines, which DROVER_MACHINES
// names. Without that it skips the test, in CI too.
func MachinePackages(tb testing.TB) string {
	tb.Helper()
	dir := os.Getenv("DROVER_MACHINES")
	if dir == "" {
		tb.Skip("whole machines take minutes to boot, so only make test-machines runs this")
	}
	return dir
}

// Options fills in what o leaves out: a temporary directory, the programs and the kernel. It chooses
// emulation, which behaves the same on every machine. It calls Require.
func Options(tb testing.TB, o lab.Options) lab.Options {
	tb.Helper()
	Require(tb)
	if o.Dir == "" {
		o.Dir = tb.TempDir()
	}
	if o.BinDir == "" {
		o.BinDir = BinDir(tb)
	}
	if o.KernelDir == "" {
		o.KernelDir = filepath.Join(BinDir(tb), "lab-kernel")
	}
	if o.Accelerator == droverv1.Accelerator_ACCELERATOR_UNSPECIFIED {
		o.Accelerator = droverv1.Accelerator_ACCELERATOR_EMULATION
	}
	return o
}

// Up starts a lab with Options(tb, o) and removes it when the test ends. If the test has failed, it
// first prints the end of every log. If the test's process dies, the lab removes itself.
func Up(tb testing.TB, o lab.Options) *lab.Lab {
	tb.Helper()
	l, err := lab.Up(tb.Context(), Options(tb, o))
	if err != nil {
		tb.Fatalf("start a lab: %v", err)
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Log(l.LogTails(tailLines))
		}
		if err := l.Down(); err != nil {
			tb.Errorf("remove the lab: %v", err)
		}
	})
	return l
}
