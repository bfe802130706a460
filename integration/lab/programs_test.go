package lab_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
)

func TestADaemonKeepsItsProgramUntilItIsUpgraded(t *testing.T) {
	labtest.Require(t)
	own, other := labtest.BinDir(t), t.TempDir()
	for _, program := range []string{"drover-agent", "drover-coordinator"} {
		must(t, os.Symlink(filepath.Join(own, program), filepath.Join(other, program)))
	}
	o := small()
	o.Programs = other
	l := labtest.Up(t, o)
	ctx := t.Context()
	agent := lab.Agent("only")
	coordinator := lab.Coordinator("c1")
	runsFrom := func(daemon lab.Target, want string) {
		t.Helper()
		pid, err := l.PID(ctx, daemon)
		must(t, err)
		command, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		must(t, err)
		if program, _, _ := strings.Cut(string(command), "\x00"); filepath.Dir(program) != want {
			t.Errorf("%s runs %s, want a program in %s", daemon, program, want)
		}
	}
	fails := func(daemon lab.Target, programs, want string) {
		t.Helper()
		if err := l.Upgrade(ctx, daemon, programs); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("upgrading %s: got %v, want an error with %q", daemon, err, want)
		}
	}

	fails(lab.Libvirtd("only"), "", "name agent/HOST or coordinator/NAME")
	fails(lab.Agent("absent"), "", "has no host")
	fails(coordinator, t.TempDir(), "has no program drover-coordinator")
	runsFrom(coordinator, other)

	broken := t.TempDir()
	must(t, os.WriteFile(filepath.Join(broken, "drover-coordinator"), []byte("#!/bin/sh\necho out of oats >&2; exit 3\n"), 0o755))
	fails(coordinator, broken, "out of oats")
	must(t, l.Upgrade(ctx, coordinator, ""))
	runsFrom(coordinator, own)

	_, err := l.Kill(ctx, lab.WholeHost("only"))
	must(t, err)
	reopened, err := lab.Open(l.Dir())
	must(t, err)
	must(t, reopened.Revive(ctx, lab.WholeHost("only")))
	runsFrom(agent, other)
}
