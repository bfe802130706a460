// Package e2e tests the built programs on real libvirt hosts. What Drover says is checked against
// virsh and the guest, and never against Drover alone.
package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/guest"
	"github.com/drover-kvm/drover/integration/lab/labtest"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// patience only keeps a broken test from hanging. Nothing is expected to come near it.
const patience = 3 * time.Minute

// cluster is a lab, and the test that is using it.
type cluster struct {
	*testing.T
	lab *lab.Lab
}

// up starts a lab that may run beside another, as a test spends much of its time waiting.
func up(t *testing.T, options lab.Options) cluster {
	t.Parallel()
	return upAlone(t, options)
}

// upAlone is for a test that needs the machine's CPUs.
func upAlone(t *testing.T, options lab.Options) cluster { return cluster{t, labtest.Up(t, options)} }

// part runs a subtest on the same lab. Each builds on the last, so a failure ends the test.
func (c cluster) part(name string, test func(cluster)) {
	if !c.Run(name, func(t *testing.T) { test(cluster{t, c.lab}) }) {
		c.FailNow()
	}
}

func (c cluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	c.Cleanup(cancel)
	return ctx
}

func (c cluster) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// eventually asks less often the longer it has waited. Most conditions start a program, which takes CPU time from the guests.
func (c cluster) eventually(what string, holds func() bool) {
	c.Helper()
	for began := time.Now(); !holds(); {
		waited := time.Since(began)
		if waited > patience {
			c.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(min(50*time.Millisecond+waited/20, 300*time.Millisecond))
	}
}

type result struct {
	stdout, stderr string
	status         int
}

// program returns the path of one of the built programs, unless name is a full path already.
func (c cluster) program(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(labtest.BinDir(c), name)
}

// begin starts one of the built programs with the lab's environment, and returns a way to wait for it.
func (c cluster) begin(stdin []byte, program string, args ...string) func() result {
	c.Helper()
	command := exec.CommandContext(c.ctx(), c.program(program), args...)
	command.Env = append(command.Environ(), c.lab.Env()...)
	return c.start(command, stdin)
}

func (c cluster) start(command *exec.Cmd, stdin []byte) func() result {
	c.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdin = bytes.NewReader(stdin)
	command.Stdout = &stdout
	command.Stderr = &stderr
	c.check(command.Start())
	return func() result {
		c.Helper()
		if err := command.Wait(); !errors.As(err, new(*exec.ExitError)) {
			c.check(err)
		}
		return result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
	}
}

func (c cluster) try(format string, args ...any) result {
	c.Helper()
	return c.begin(nil, "drover", strings.Fields(fmt.Sprintf(format, args...))...)()
}

func (c cluster) succeeded(r result) string {
	c.Helper()
	if r.status != 0 {
		c.Fatalf("exit status %d:\n%s%s", r.status, r.stdout, r.stderr)
	}
	return r.stdout
}

// drover runs a command that must succeed, and returns its output.
func (c cluster) drover(format string, args ...any) string {
	c.Helper()
	return c.succeeded(c.try(format, args...))
}

// failed checks that a command ended with a status, and said each of the phrases on standard error.
func (c cluster) failed(r result, status int, phrases ...string) {
	c.Helper()
	if r.status != status {
		c.Fatalf("exit status %d, want %d:\n%s%s", r.status, status, r.stdout, r.stderr)
	}
	c.contains(r.stderr, phrases...)
}

func (c cluster) contains(text string, phrases ...string) {
	c.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			c.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}

func (c cluster) tryApply(vm *droverv1.VirtualMachine) result {
	c.Helper()
	text, err := manifest.YAML(vm)
	c.check(err)
	return c.begin(text, "drover", "apply", "-f", "-")()
}

func (c cluster) vm(name string) *droverv1.VirtualMachine {
	c.Helper()
	documents, err := manifest.Read(name, []byte(c.drover("get vm %s -o json", name)))
	c.check(err)
	vm, _ := documents[0].Object.(*droverv1.VirtualMachine)
	return vm
}

func (c cluster) guestManifest(name string, mode cpu.Mode) *droverv1.VirtualMachine {
	c.Helper()
	vm, err := c.lab.Guest(name, lab.WithCPUMode(mode))
	c.check(err)
	return vm
}

// place creates a VM on a host, by cordoning the others meanwhile.
func (c cluster) place(vm *droverv1.VirtualMachine, host string) {
	c.Helper()
	others := strings.Join(slices.DeleteFunc(c.lab.Hosts(), func(h string) bool { return h == host }), " ")
	c.drover("cordon %s", others)
	c.succeeded(c.tryApply(vm))
	c.drover("wait vm %s --for Running --timeout %s", vm.GetMetadata().GetName(), patience)
	c.drover("uncordon %s", others)
}

// boot is one boot of the lab's guest.
type boot struct {
	*guest.Client
	name, id string
}

func (c cluster) awaitGuest(name string) boot {
	c.Helper()
	client, err := c.lab.GuestClient(name)
	c.check(err)
	id, err := client.Wait(c.ctx())
	c.check(err)
	return boot{client, name, id}
}

func (c cluster) boot(name string, mode cpu.Mode, host string) boot {
	c.Helper()
	c.place(c.guestManifest(name, mode), host)
	return c.awaitGuest(name)
}

func (c cluster) virsh(host string, args ...string) string {
	c.Helper()
	return c.on(host, "virsh", args...)
}

// on runs a command on a host, and returns its output.
func (c cluster) on(host, program string, args ...string) string {
	c.Helper()
	output, err := c.lab.Output(c.ctx(), host, program, args...)
	c.check(err)
	return output
}

// copies returns every copy of a domain that virsh shows on the hosts, as "HOST:STATE".
func (c cluster) copies(name string, hosts ...string) string {
	c.Helper()
	if len(hosts) == 0 {
		hosts = c.lab.Hosts()
	}
	var found []string
	for _, host := range hosts {
		for line := range strings.Lines(c.virsh(host, "list", "--all")) {
			if fields := strings.Fields(line); len(fields) >= 3 && fields[1] == name {
				found = append(found, host+":"+fields[2])
			}
		}
	}
	return strings.Join(found, " ")
}

// runsOn checks that the one copy of a domain runs on host, and that Drover says so.
func (c cluster) runsOn(name, host string) {
	c.Helper()
	if got := c.copies(name); got != host+":running" {
		c.Fatalf("virsh shows %s as %q, want it running on %s alone", name, got, host)
	}
	if got := c.vm(name).GetStatus().GetHost(); got != host {
		c.Fatalf("Drover has %s on %q, and virsh on %s", name, got, host)
	}
}

// livesOn checks what runsOn does, and also that the guest has not rebooted.
func (c cluster) livesOn(b boot, host string) {
	c.Helper()
	c.runsOn(b.name, host)
	if id := c.awaitGuest(b.name).id; id != b.id {
		c.Fatalf("%s has rebooted: its boot ID was %s, and is %s", b.name, b.id, id)
	}
}

func (c cluster) kill(target lab.Target) {
	c.Helper()
	_, err := c.lab.Kill(c.ctx(), target)
	c.check(err)
}

func (c cluster) revive(target lab.Target) {
	c.Helper()
	c.check(c.lab.Revive(c.ctx(), target))
}

func (c cluster) await(name, phase string) {
	c.Helper()
	c.drover("wait vm %s --for %s --timeout %s", name, phase, patience)
}
