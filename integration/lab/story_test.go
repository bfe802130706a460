package lab_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/guest"
	"github.com/drover-kvm/drover/integration/lab/labtest"
)

// TestLab checks the lab's promises through virsh and the guest, without asking Drover to do anything.
func TestLab(t *testing.T) {
	// Too long for a socket's address, and hard on any script.
	dir := filepath.Join(t.TempDir(), "a lab's $directory, "+strings.Repeat("long ", 25))
	l := labtest.Up(t, lab.Options{Dir: dir})

	for _, chapter := range []struct {
		name string
		run  func(*testing.T, *lab.Lab)
	}{
		{"each host has more features than the one before", featuresGrow},
		{"commands run in places", commandsRun},
		{"a link is slowed and freed", linkIsSlowed},
		{"a guest works, and outlives its host's daemons", guestWorks},
		{"a host dies with its guests and returns with another CPU", hostReturns},
		{"the leader dies and returns", leaderReturns},
		{"the probe for KVM knows a boot when it sees one", probeJudges},
	} {
		t.Run(chapter.name, func(t *testing.T) { chapter.run(t, l) })
	}
}

func featuresGrow(t *testing.T, l *lab.Lab) {
	var before []string
	for _, host := range []string{"old", "mid", "new"} {
		has := features(t, l, host)
		if len(has) <= len(before) || slices.ContainsFunc(before, func(f string) bool { return !slices.Contains(has, f) }) {
			t.Errorf("%s has %v, which is not strictly more than %v", host, has, before)
		}
		if slices.Contains(has, "avx2") == (host == "old") {
			t.Errorf("only old should lack avx2, and %s has %v", host, has)
		}
		before = has
	}
}

func commandsRun(t *testing.T, l *lab.Lab) {
	dir := t.TempDir()
	cmd := exec.Command(filepath.Join(labtest.BinDir(t), "drover-lab"), "exec", "mid", "--", "sh", "-c", "cat >note; virsh hostname; exit 7")
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), l.Env()...)
	cmd.Stdin = strings.NewReader("hello")
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 || strings.TrimSpace(string(output)) != "mid" {
		t.Errorf("got %q, %v; want mid and exit status 7", output, err)
	}
	if note, err := os.ReadFile(filepath.Join(dir, "note")); string(note) != "hello" {
		t.Errorf("standard input reached the working directory as %q, %v", note, err)
	}
	if _, err := l.Output(t.Context(), "nowhere", "true"); err == nil || !strings.Contains(err.Error(), "old, mid, new") {
		t.Errorf("got %v, want an error that lists the places", err)
	}
}

func linkIsSlowed(t *testing.T, l *lab.Lab) {
	const rate, size = 8 * lab.Megabit, 1 << 20
	ctx := t.Context()
	listener, err := l.ListenIn(ctx, lab.Net)
	must(t, err)
	defer func() { _ = listener.Close() }()
	send := func() time.Duration {
		conn, err := l.DialFrom(ctx, "old", listener.Addr().String())
		must(t, err)
		began := time.Now()
		go func() {
			_, _ = conn.Write(make([]byte, size)) // the reader counts what arrives
			_ = conn.Close()
		}()
		accepted, err := listener.Accept()
		must(t, err)
		defer func() { _ = accepted.Close() }()
		if n, err := io.Copy(io.Discard, accepted); n != size {
			t.Fatalf("%d of %d bytes arrived: %v", n, size, err)
		}
		return time.Since(began)
	}

	must(t, l.LimitLink(ctx, lab.Gigabit))
	must(t, l.LimitLink(ctx, rate, "old"))
	// A busy machine can only make it slower.
	if took := send(); took < 800*time.Millisecond {
		t.Errorf("1 MiB took only %s at 8 Mbit/s", took)
	}
	must(t, l.LimitLink(ctx, lab.Unlimited))
	must(t, l.LimitLink(ctx, lab.Unlimited))
	if limited, err := l.LinkIsLimited(ctx, "old"); limited || err != nil {
		t.Errorf("the limit is still there: %t, %v", limited, err)
	}
}

func guestWorks(t *testing.T, l *lab.Lab) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	modern, ancient := boot(t, l, "new", "modern"), boot(t, l, "old", "ancient")
	id, err := modern.Wait(ctx)
	must(t, err)
	_, err = ancient.Wait(ctx)
	must(t, err)

	for g, want := range map[*guest.Client]bool{modern: true, ancient: false} {
		executed, err := g.AVX2(ctx)
		must(t, err)
		info, err := g.CPUInfo(ctx)
		must(t, err)
		if listed := slices.Contains(strings.Fields(info), "avx2"); executed != want || listed != want {
			t.Errorf("%s lists avx2: %t, and executes it: %t; want %t", g.Address(), listed, executed, want)
		}
	}

	note := []byte("across two sectors")
	must(t, modern.WriteDisk(ctx, 4090, note))
	read, err := modern.ReadDisk(ctx, 4090, len(note))
	must(t, err)
	volume, err := os.ReadFile(filepath.Join(l.PoolDir(), "modern.raw"))
	must(t, err)
	if !bytes.Equal(read, note) || !bytes.HasPrefix(volume[4090:], note) {
		t.Errorf("wrote %q, read %q, and the volume has %q", note, read, volume[4090:][:len(note)])
	}

	must(t, modern.Dirty(ctx, 64<<20, 16<<20))
	eventually(t, "the guest has dirtied its working set twice", func() bool {
		dirtied, err := modern.Dirtied(ctx)
		return err == nil && dirtied > 32<<20
	})
	must(t, modern.Dirty(ctx, 0, 0))

	const pause = 300 * time.Millisecond
	outage, err := modern.Outage(ctx, func() error {
		virsh(t, l, "new", "suspend", "modern")
		time.Sleep(pause)
		virsh(t, l, "new", "resume", "modern")
		return nil
	})
	if err != nil || outage < pause {
		t.Errorf("a pause of %s was measured as %s, %v", pause, outage, err)
	}

	for _, daemon := range []lab.Target{lab.Agent("new"), lab.Libvirtd("new")} {
		_, err := l.Kill(ctx, daemon)
		must(t, err)
		if after, err := modern.BootID(ctx); after != id {
			t.Errorf("without %s, the boot ID is %q, %v; want %q", daemon, after, err, id)
		}
		must(t, l.Revive(ctx, daemon))
	}
	if state := virsh(t, l, "new", "domstate", "modern"); state != "running" {
		t.Errorf("the new libvirtd finds the guest %s", state)
	}

	// libvirt reports the complaint of whichever QEMU is first, and they word it differently.
	if err := migrate(t, l, "ancient", "old", "mid", "new"); err == nil || !regexp.MustCompile(`[Cc]ertificate|TLS`).MatchString(err.Error()) {
		t.Errorf("migrating to a host with another's name: got %v, want its certificate refused", err)
	}
	outage, err = ancient.Outage(ctx, func() error { return migrate(t, l, "ancient", "old", "new", "new") })
	must(t, err)
	t.Logf("a migration made the guest unreachable for %s", outage)

	virsh(t, l, "new", "shutdown", "modern")
	must(t, ancient.PowerOff(ctx))
	eventually(t, "both guests are off", func() bool {
		return virsh(t, l, "new", "list", "--name") == ""
	})
}

func hostReturns(t *testing.T, l *lab.Lab) {
	boot(t, l, "mid", "doomed")
	bootID := func() string { return output(t, l, "mid", "cat", "/proc/sys/kernel/random/boot_id") }
	firstBoot, mid := bootID(), namespaceOf(t, l, "mid")
	visitor := exec.Command("sleep", "600")
	must(t, l.Start(t.Context(), "mid", visitor))

	_, err := l.Kill(t.Context(), lab.WholeHost("mid"))
	must(t, err)
	if err := visitor.Wait(); err == nil {
		t.Error("a command on the host ended well")
	}
	if left := processesIn(t, mid); len(left) > 0 {
		t.Errorf("these outlived their host: %v", left)
	}
	if err := l.Revive(t.Context(), lab.Agent("mid")); err == nil || !strings.Contains(err.Error(), "revive host/mid") {
		t.Errorf("reviving the agent of a dead host: got %v, want the way out", err)
	}

	must(t, l.ReviveAs(t.Context(), lab.Host{Name: "mid", Lacks: []string{"sse4.2"}}))
	if has := features(t, l, "mid"); slices.Contains(has, "sse4.2") || !slices.Contains(has, "adx") {
		t.Errorf("mid should now have adx and lack sse4.2, and has %v", has)
	}
	if domains := virsh(t, l, "mid", "list", "--all", "--name"); domains != "" || bootID() == firstBoot {
		t.Errorf("mid came back with the domains %q and the boot ID %s; before, it had %s", domains, bootID(), firstBoot)
	}
}

func leaderReturns(t *testing.T, l *lab.Lab) {
	killed, err := l.Kill(t.Context(), lab.Leader())
	must(t, err)
	if next, err := l.Leader(t.Context()); err != nil || next == killed.Name() {
		t.Errorf("after killing %s, the leader is %q, %v", killed, next, err)
	}
	must(t, l.Revive(t.Context(), lab.Leader()))
	if err := l.Revive(t.Context(), killed); err == nil || !strings.Contains(err.Error(), "running already") {
		t.Errorf("reviving %s again: got %v", killed, err)
	}
}

func probeJudges(t *testing.T, l *lab.Lab) {
	must(t, l.BootGuest(t.Context(), time.Minute, "-accel", "tcg", "-cpu", "qemu64"))
	err := l.BootGuest(t.Context(), 200*time.Millisecond, "-accel", "tcg", "-S")
	if err == nil || !strings.Contains(err.Error(), "did not boot") {
		t.Errorf("a CPU that never runs: got %v", err)
	}
}
