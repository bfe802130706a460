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
func Require(t testing.TB) {
	t.Helper()
	if err := lab.CheckMachine(); err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("CI must run the tests that need a lab, but %v", err)
	} else if err != nil {
		t.Skip(err)
	}
}

// Options fills in what o leaves out: a temporary directory, the programs and the kernel. It chooses
// emulation, which behaves the same on every machine. It calls Require.
func Options(t testing.TB, o lab.Options) lab.Options {
	t.Helper()
	Require(t)
	if o.Dir == "" {
		o.Dir = t.TempDir()
	}
	if o.BinDir == "" {
		o.BinDir = BinDir(t)
	}
	if o.KernelDir == "" {
		o.KernelDir = filepath.Join(BinDir(t), "lab-kernel")
	}
	if o.Accelerator == droverv1.Accelerator_ACCELERATOR_UNSPECIFIED {
		o.Accelerator = droverv1.Accelerator_ACCELERATOR_EMULATION
	}
	return o
}

// Up starts a lab with Options(t, o) and removes it when the test ends. If the test has failed, it
// first prints the end of every log. If the test's process dies, the lab removes itself.
func Up(t testing.TB, o lab.Options) *lab.Lab {
	t.Helper()
	l, err := lab.Up(t.Context(), Options(t, o))
	if err != nil {
		t.Fatalf("start a lab: %v", err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(l.LogTails(tailLines))
		}
		if err := l.Down(); err != nil {
			t.Errorf("remove the lab: %v", err)
		}
	})
	return l
}
