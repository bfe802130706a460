package lab_test

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
)

func small() lab.Options { return lab.Options{Hosts: []lab.Host{{Name: "only"}}, Coordinators: 1} }

func TestLabsRunSideBySideAndLeaveNoTrace(t *testing.T) {
	labtest.Require(t)
	before := machine(t)
	first, second := labtest.Up(t, small()), labtest.Up(t, small())
	boot(t, first, "only", "guest")
	if domains := virsh(t, second, "only", "list", "--name"); domains != "" {
		t.Errorf("the second lab sees the first's domains: %s", domains)
	}
	if diff := cmp.Diff(before, machine(t)); diff != "" {
		t.Errorf("the labs changed the machine (-before +now):\n%s", diff)
	}
	if _, err := lab.Up(t.Context(), labtest.Options(t, lab.Options{Dir: first.Dir()})); err == nil ||
		!strings.Contains(err.Error(), "holds a lab") {
		t.Errorf("a second lab in one directory: got %v", err)
	}

	firstTraces, secondTraces := tracesOf(t, first), tracesOf(t, second)
	must(t, first.Down())
	if left := firstTraces(); len(left) > 0 {
		t.Errorf("Down left %v", left)
	}
	_, err := second.Leader(t.Context())
	must(t, err)

	must(t, syscall.Kill(supervisorOf(t, second), syscall.SIGKILL))
	must(t, second.Down())
	if left := secondTraces(); len(left) > 0 {
		t.Errorf("after the supervisor was killed, Down left %v", left)
	}
}

func TestLabEndsWithItsOwner(t *testing.T) {
	o := labtest.Options(t, small())
	if dir := os.Getenv("OWNED_LAB"); dir != "" {
		o.Dir = dir
		_, err := lab.Up(t.Context(), o)
		must(t, err)
		fmt.Println("up")
		_, err = io.Copy(io.Discard, os.Stdin)
		must(t, err)
		return
	}

	owner := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), "OWNED_LAB="+o.Dir, "DROVER_BIN="+o.BinDir, "TMPDIR="+t.TempDir())
	_, err := owner.StdinPipe()
	must(t, err)
	stdout, err := owner.StdoutPipe()
	must(t, err)
	must(t, owner.Start())
	lines := bufio.NewReader(stdout)
	if line, _ := lines.ReadString('\n'); line != "up\n" {
		rest, _ := io.ReadAll(lines)
		t.Fatalf("the owner failed: %s%s", line, rest)
	}
	l, err := lab.Open(o.Dir)
	must(t, err)
	traces := tracesOf(t, l)

	must(t, owner.Process.Kill())
	_ = owner.Wait()
	eventually(t, "the lab is gone", func() bool { return len(traces()) == 0 })
}

func TestLabEndsWithItsLifetime(t *testing.T) {
	o := labtest.Options(t, small())
	o.Lifetime, o.Detach = time.Millisecond, true
	if _, err := lab.Up(t.Context(), o); err == nil || !strings.Contains(err.Error(), "lifetime") {
		t.Errorf("got %v, want an error about the lifetime", err)
	}
	if left := filesIn(t, o.Dir); len(left) > 0 {
		t.Errorf("the lab left %v", left)
	}
}

func TestFailedUpExplainsAndLeavesNothing(t *testing.T) {
	labtest.Require(t)
	brokenAgent := t.TempDir()
	must(t, os.WriteFile(filepath.Join(brokenAgent, "drover-agent"), []byte("#!/bin/sh\necho out of oats >&2; exit 3\n"), 0o755))
	for _, program := range []string{"drover-lab", "drover-lab-guest", "drover-coordinator"} {
		must(t, os.Symlink(filepath.Join(labtest.BinDir(t), program), filepath.Join(brokenAgent, program)))
	}
	for want, change := range map[string]func(*lab.Options){
		"out of oats":        func(o *lab.Options) { o.BinDir = brokenAgent },
		"needs the program":  func(o *lab.Options) { o.BinDir = t.TempDir() },
		`cannot lack "avx3"`: func(o *lab.Options) { o.Hosts[0].Lacks = []string{"avx3"} },
	} {
		o := labtest.Options(t, small())
		change(&o)
		if _, err := lab.Up(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		if left := filesIn(t, o.Dir); len(left) > 0 {
			t.Errorf("%s: Up left %v", want, left)
		}
	}
}

// machine describes what a careless lab would change.
func machine(t *testing.T) (facts []string) {
	t.Helper()
	links, err := net.Interfaces()
	must(t, err)
	for _, link := range links {
		facts = append(facts, link.Name)
	}
	for _, file := range []string{"/proc/self/mounts", "/proc/sys/kernel/hostname", "/etc/passwd", "/etc/group", "/etc/hosts"} {
		content, err := os.ReadFile(file)
		must(t, err)
		facts = append(facts, string(content))
	}
	for _, pattern := range []string{"/run/lab", "/run/netns/*", "/run/libvirt*", "/etc/libvirt/*", "/var/*/libvirt", "/usr/sbin/qemu*"} {
		paths, err := filepath.Glob(pattern)
		must(t, err)
		facts = append(facts, paths...)
	}
	return facts
}

// tracesOf returns a function that lists what is left of a lab's processes and files.
func tracesOf(t *testing.T, l *lab.Lab) func() []string {
	t.Helper()
	var namespaces []namespace
	for _, place := range slices.Concat(l.Hosts(), l.Coordinators(), []string{lab.Net}) {
		namespaces = append(namespaces, namespaceOf(t, l, place))
	}
	return func() []string {
		left := filesIn(t, l.Dir())
		for _, ns := range namespaces {
			left = append(left, processesIn(t, ns)...)
		}
		return left
	}
}

func filesIn(t *testing.T, dir string) []string {
	t.Helper()
	files, err := fs.Glob(os.DirFS(dir), "*")
	must(t, err)
	return files
}

// namespace is a PID namespace, as the links in /proc name it.
type namespace string

func namespaceOf(t *testing.T, l *lab.Lab, place string) namespace {
	t.Helper()
	ns := namespace(output(t, l, place, "readlink", "/proc/self/ns/pid"))
	// Holding it open keeps the kernel from giving its number to another test's lab.
	held, err := os.Open(processesIn(t, ns)[0] + "/ns/pid")
	must(t, err)
	t.Cleanup(func() { _ = held.Close() })
	return ns
}

// processesIn returns the directories in /proc of the processes that still execute in ns.
func processesIn(t *testing.T, ns namespace) []string {
	t.Helper()
	all, err := filepath.Glob("/proc/[0-9]*")
	must(t, err)
	return slices.DeleteFunc(all, func(process string) bool {
		link, _ := os.Readlink(process + "/ns/pid")
		program, _ := os.Readlink(process + "/exe") // A process that has exited has none.
		return namespace(link) != ns || program == ""
	})
}

// supervisorOf finds the parent of the only process in Net.
func supervisorOf(t *testing.T, l *lab.Lab) int {
	t.Helper()
	status, err := os.ReadFile(processesIn(t, namespaceOf(t, l, lab.Net))[0] + "/status")
	must(t, err)
	_, rest, _ := strings.Cut(string(status), "PPid:")
	pid, err := strconv.Atoi(strings.Fields(rest)[0])
	must(t, err)
	return pid
}
