package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/integration/lab/supervisor"
)

// Target is a part of a lab that can be killed and revived.
type Target struct {
	kind kind
	name string
}

type kind string

const (
	agentKind       kind = "agent"
	libvirtdKind    kind = "libvirtd"
	hostKind        kind = "host"
	coordinatorKind kind = "coordinator"
	leaderKind      kind = "leader"
	fleetKind       kind = "fleet"
)

// Agent is the agent of a host. Guests outlive it.
func Agent(host string) Target { return Target{agentKind, host} }

// Libvirtd is the libvirtd of a host. Guests outlive it.
func Libvirtd(host string) Target { return Target{libvirtdKind, host} }

// WholeHost is everything on a host, guests included.
func WholeHost(name string) Target { return Target{hostKind, name} }

// Coordinator is one coordinator.
func Coordinator(name string) Target { return Target{coordinatorKind, name} }

// Leader means, to Kill, the coordinator that leads. To Revive it means every coordinator that is down.
func Leader() Target { return Target{kind: leaderKind} }

// Fleet is all the hosts of a simulated lab, guests included.
func Fleet() Target { return Target{kind: fleetKind} }

// ParseTarget reads what String writes.
func ParseTarget(text string) (Target, error) {
	prefix, name, _ := strings.Cut(text, "/")
	t := Target{kind(prefix), name}
	if text == Leader().String() || text == Fleet().String() ||
		name != "" && slices.Contains([]kind{agentKind, libvirtdKind, hostKind, coordinatorKind}, t.kind) {
		return t, nil
	}
	return Target{}, usagef("%q is not a target; use agent/HOST, libvirtd/HOST, host/HOST, coordinator/NAME, leader or fleet", text)
}

// Name is that of the target's host or coordinator.
func (t Target) Name() string { return t.name }

func (t Target) String() string { return strings.TrimSuffix(string(t.kind)+"/"+t.name, "/") }

func (t Target) id() supervisor.DaemonID {
	return supervisor.DaemonID{Place: t.name, Name: string(t.kind)}
}

func (t Target) logName() string { return strings.Replace(t.String(), "/", "-", 1) }

// check refuses a target that this lab does not have.
func (l *Lab) check(t Target) error {
	what, names := hostKind, l.plan.Hosts
	if t.kind == coordinatorKind {
		what, names = coordinatorKind, l.plan.Coordinators
	}
	switch {
	case t == Leader() || t == Fleet() && l.Simulated():
	case t == Fleet():
		return usagef("only a simulated lab has a fleet; name a host")
	case what == hostKind && l.Simulated():
		return usagef("simulated hosts share one process, the target fleet")
	case !slices.Contains(names, t.name):
		return fmt.Errorf("the lab has no %s %q; it has %s", what, t.name, strings.Join(names, ", "))
	}
	return nil
}

// daemons lists the targets that are one process each. An agent comes before its libvirtd, since
// its log is the one that tells why a host is not Ready.
func (l *Lab) daemons() []Target {
	var all []Target
	for _, name := range l.plan.Coordinators {
		all = append(all, Coordinator(name))
	}
	if l.Simulated() {
		return append(all, Fleet())
	}
	for _, name := range l.plan.Hosts {
		all = append(all, Agent(name), Libvirtd(name))
	}
	return all
}

// spawn starts a daemon.
func (l *Lab) spawn(ctx context.Context, t Target) error {
	program, err := l.program(t)
	if err != nil {
		return err
	}
	if l.Simulated() {
		return l.spawnSimulated(ctx, t, program)
	}
	command := map[kind][]string{
		libvirtdKind:    {program},
		agentKind:       {program, "--config", inside.host(t.name, agentConfig)},
		coordinatorKind: {program, "--config", inside.coordinator(t.name, coordinatorConfig)},
	}[t.kind]
	env := append(daemonEnv(), "DROVER_HOOKS="+inside.host(t.name, hooksDir))
	return l.supervisor.Spawn(ctx, supervisor.Daemon{ID: t.id(), Command: command, Env: env, Log: l.dir.log(t.logName())})
}
