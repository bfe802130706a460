package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// Kill sends SIGKILL to a target, and returns once it is dead. For Leader, it returns the coordinator
// that it killed; otherwise t.
func (l *Lab) Kill(ctx context.Context, t Target) (Target, error) {
	if err := l.check(t); err != nil {
		return t, err
	}
	if t.kind == hostKind {
		return t, l.supervisor.Halt(ctx, t.name)
	}
	if t == Leader() {
		name, err := l.Leader(ctx)
		if err != nil {
			return t, err
		}
		t = Coordinator(name)
	}
	return t, l.runnerOf(t.name).kill(ctx, t)
}

// Revive starts a target that is down, with the files that it left, and returns once it is ready:
// a coordinator serves, and a host is Ready. Where that has to wait for others that are still down,
// Revive returns as soon as the target itself answers.
func (l *Lab) Revive(ctx context.Context, t Target) error {
	down, err := l.toRevive(ctx, t)
	if err != nil {
		return err
	}
	return l.revive(ctx, t, down)
}

// ReviveAs revives a whole host with another CPU. From now on it lacks the features in host.Lacks, and no others.
func (l *Lab) ReviveAs(ctx context.Context, host Host) error {
	t := WholeHost(host.Name)
	down, err := l.toRevive(ctx, t)
	if err != nil {
		return err
	}
	if err := checkFeatures(ctx, l.plan.QEMU, host); err != nil {
		return err
	}
	if err := l.hostRunner().setCPU(host); err != nil {
		return err
	}
	return l.revive(ctx, t, down)
}

// PID returns the ID of a daemon's process. For a daemon in a machine, that is its ID inside the machine.
func (l *Lab) PID(ctx context.Context, t Target) (int, error) {
	s, err := l.status(ctx, t)
	if err == nil && !s.running(t) {
		err = fmt.Errorf("%s is not running", t)
	}
	return s.daemons[t.id()].PID, err
}

// toRevive returns the daemons that reviving t starts.
func (l *Lab) toRevive(ctx context.Context, t Target) ([]Target, error) {
	if err := l.check(t); err != nil {
		return nil, err
	}
	s, err := l.status(ctx, t)
	if err != nil {
		return nil, err
	}
	switch {
	case t == Leader():
		down := slices.DeleteFunc(l.daemons(), func(d Target) bool { return d.kind != coordinatorKind || s.running(d) })
		if len(down) == 0 {
			return nil, errors.New("every coordinator is running already")
		}
		return down, nil
	case t.kind == hostKind && s.hostUp(t.name):
		return nil, fmt.Errorf("%s is up; kill it first, or revive %s or %s", t, Agent(t.name), Libvirtd(t.name))
	case t.kind == hostKind:
		return []Target{Agent(t.name), Libvirtd(t.name)}, nil
	case s.running(t):
		return nil, fmt.Errorf("%s is running already", t)
	case t.kind != coordinatorKind && t != Fleet() && !s.hostUp(t.name):
		return nil, fmt.Errorf("%s cannot run while its host is down; revive %s", t, WholeHost(t.name))
	}
	return []Target{t}, nil
}

func (l *Lab) revive(ctx context.Context, t Target, down []Target) error {
	if down[0].kind != coordinatorKind {
		// Otherwise the Ready that ends the wait could date from before the kill.
		if err := l.awaitNotReady(ctx, cmp.Or(t.name, l.plan.Hosts[0])); err != nil {
			return err
		}
	}
	if t.kind == hostKind {
		if err := l.hostRunner().powerOn(ctx, t.name); err != nil {
			return err
		}
	} else {
		for _, daemon := range down {
			if err := l.runnerOf(daemon.name).start(ctx, daemon); err != nil {
				return err
			}
		}
	}
	return l.awaitReady(ctx, down...)
}
