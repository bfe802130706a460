// Package demo tells Drover's story on a lab. It runs the drover command as a user would, and
// checks each claim against virsh and the guest, so it fails if the story is not true.
package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/guest"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
)

const (
	movable = "web"
	picky   = "db"

	// patience allows for a small, busy machine under emulation.
	patience = 5 * time.Minute
)

type story struct {
	lab    *lab.Lab
	drover string
	out    io.Writer

	web    *guest.Client
	bootID string
	host   string
}

// Run tells the story on a new lab with the default hosts. drover is the path of that program.
func Run(ctx context.Context, l *lab.Lab, drover string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s := &story{lab: l, drover: drover, out: out}
	for i, chapter := range []struct {
		title string
		tell  func(context.Context) error
	}{
		{"Three libvirt hosts, each with more CPU features than the last", s.meetHosts},
		{"Boot two guests on new: web with the fleet's baseline CPU, db with its host's", s.boot},
		{"Move web: first wherever the coordinator likes, then as far as old", s.move},
		{"db would not survive on old, and Drover knows before it tries", s.refuse},
		{"Kill the Raft leader, and migrate again", s.loseLeader},
		{"Drain new: web migrates, and db, which cannot, waits for its host", s.drain},
	} {
		fmt.Fprintf(out, "\n== %d. %s\n", i+1, chapter.title)
		if err := chapter.tell(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *story) meetHosts(ctx context.Context) error { return s.run(ctx, nil, "get", "hosts") }

func (s *story) boot(ctx context.Context) (err error) {
	var manifests []byte
	for _, g := range []struct {
		name string
		mode cpu.Mode
	}{{movable, cpu.Baseline}, {picky, cpu.HostModel}} {
		vm, err := s.lab.Guest(g.name, lab.WithCPUMode(g.mode))
		if err != nil {
			return err
		}
		document, err := manifest.YAML(vm)
		if err != nil {
			return err
		}
		manifests = slices.Concat(manifests, []byte("---\n"), document)
	}
	// A cordon steers the guests to new. Unlike a selector, it does not narrow a baseline.
	for _, command := range []string{
		"cordon old mid", "apply -f -", "wait vm web db --for Running --timeout 2m", "uncordon old mid", "get vms",
	} {
		if err := s.run(ctx, manifests, strings.Fields(command)...); err != nil {
			return err
		}
	}
	s.web, err = s.lab.GuestClient(movable)
	if err != nil {
		return err
	}
	s.bootID, err = s.web.Wait(ctx)
	if err != nil {
		return err
	}
	s.host, err = s.locate(ctx, movable)
	if err != nil {
		return err
	}
	s.say("virsh has %s on %s, and its Linux answers with the boot ID %s.", movable, s.host, s.bootID)
	return nil
}

func (s *story) move(ctx context.Context) error {
	if err := s.migrate(ctx); err != nil || s.host == "old" {
		return err
	}
	return s.migrate(ctx, "--to", "old")
}

func (s *story) refuse(ctx context.Context) error {
	err := s.run(ctx, nil, "migrate", picky, "--to", "old")
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
		return errors.Join(errors.New("the move was not refused"), err)
	}
	host, err := s.locate(ctx, picky)
	if err == nil {
		s.say("virsh has %s still on %s.", picky, host)
	}
	return err
}

func (s *story) loseLeader(ctx context.Context) error {
	killed, err := s.lab.Kill(ctx, lab.Leader())
	if err != nil {
		return err
	}
	s.say("Sent SIGKILL to %s, the leader.", killed)
	if err := s.migrate(ctx, "--to", "new"); err != nil {
		return err
	}
	return s.run(ctx, nil, "status")
}

func (s *story) drain(ctx context.Context) error {
	if err := s.moveBy(ctx, "drain", "new", "--yes"); err != nil {
		return err
	}
	left, err := s.lab.Output(ctx, "new", "virsh", "list", "--all", "--name")
	if err != nil || strings.TrimSpace(left) != "" {
		return errors.Join(fmt.Errorf("virsh shows %q on new", left), err)
	}
	s.say("virsh has nothing on new.")
	if err := s.moveBy(ctx, "uncordon", "new", "--return"); err != nil {
		return err
	}
	if err := s.run(ctx, nil, "wait", "vm", picky, "--for", "Running", "--timeout", "2m"); err != nil {
		return err
	}
	host, err := s.locate(ctx, picky)
	if err == nil {
		s.say("virsh has %s on %s again.", picky, host)
	}
	return err
}

func (s *story) migrate(ctx context.Context, flags ...string) error {
	return s.moveBy(ctx, append([]string{"migrate", movable}, flags...)...)
}

// moveBy runs a command that is to take web to another host, alive.
func (s *story) moveBy(ctx context.Context, command ...string) error {
	outage, err := s.web.Outage(ctx, func() error { return s.run(ctx, nil, command...) })
	if err != nil {
		return err
	}
	bootID, err := s.web.BootID(ctx)
	if err != nil {
		return err
	}
	from := s.host
	s.host, err = s.locate(ctx, movable)
	if err != nil {
		return err
	}
	if bootID != s.bootID || s.host == from {
		return fmt.Errorf("%s was on %s with the boot ID %s, and is on %s with %s", movable, from, s.bootID, s.host, bootID)
	}
	s.say("virsh has %s on %s. It is the same boot (%.8s), and was unreachable for %s.",
		movable, s.host, bootID, outage.Round(time.Millisecond))
	return nil
}

// locate returns the one host on which virsh shows a domain.
func (s *story) locate(ctx context.Context, name string) (string, error) {
	var hosts []string
	for _, host := range s.lab.Hosts() {
		domains, err := s.lab.Output(ctx, host, "virsh", "list", "--name")
		if err != nil {
			return "", err
		}
		if slices.Contains(strings.Fields(domains), name) {
			hosts = append(hosts, host)
		}
	}
	if len(hosts) != 1 {
		return "", fmt.Errorf("virsh shows %s on the hosts %v, and not on exactly one", name, hosts)
	}
	return hosts[0], nil
}

func (s *story) run(ctx context.Context, stdin []byte, args ...string) error {
	fmt.Fprintf(s.out, "\n$ drover %s\n", strings.Join(args, " "))
	command := exec.CommandContext(ctx, s.drover, args...)
	command.Env = append(command.Environ(), s.lab.Env()...)
	// Ctrl-C then reaches the demo alone, which ends the command, and is not taken for its failure.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Stdin = bytes.NewReader(stdin)
	command.Stdout = s.out
	command.Stderr = s.out
	if err := command.Run(); err != nil {
		return fmt.Errorf("drover %s: %w", args[0], err)
	}
	return nil
}

func (s *story) say(format string, args ...any) { fmt.Fprintf(s.out, "\n-> "+format+"\n", args...) }
