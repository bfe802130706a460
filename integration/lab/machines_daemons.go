package lab

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"
	"strings"

	"github.com/drover-kvm/drover/integration/lab/supervisor"
)

// units are the systemd services behind the daemons of a machine.
var units = map[kind]string{agentKind: "drover-agent", libvirtdKind: "libvirtd"}

//go:embed control-unit
var controlUnit string

func (m machines) control(ctx context.Context, host string, args ...string) (string, error) {
	return m.script(ctx, host, "ask systemd to "+strings.Join(args, " "), nil, controlUnit, args...)
}

func (m machines) kill(ctx context.Context, t Target) error {
	s, err := m.status(ctx, t)
	if err != nil {
		return err
	}
	if s.hostUp(t.name) && !s.running(t) {
		return fmt.Errorf("%s is not running on %s", t.kind, t.name)
	}
	_, err = m.control(ctx, t.name, "kill", units[t.kind])
	return err
}

func (m machines) start(ctx context.Context, t Target) error {
	_, err := m.control(ctx, t.name, "start", units[t.kind])
	return err
}

func (m machines) observe(ctx context.Context, s status, host string) error {
	if !s.hostUp(host) {
		if exit := s.daemons[WholeHost(host).id()].Exit; exit != "" {
			s.daemons[Agent(host).id()] = supervisor.State{Exit: "its machine, whose QEMU ended with " + exit}
		}
		return nil
	}
	shown, err := m.control(ctx, host, "show", units[agentKind], units[libvirtdKind])
	if err != nil {
		return err
	}
	properties := parseUnits(shown)
	for k, unit := range units {
		s.daemons[Target{k, host}.id()] = stateOfUnit(properties[unit+".service"], properties[unit+".socket"])
	}
	return nil
}

// parseUnits reads the output of systemctl show into the properties of each unit.
func parseUnits(shown string) map[string]map[string]string {
	all := map[string]map[string]string{}
	for block := range strings.SplitSeq(shown, "\n\n") {
		properties := map[string]string{}
		for line := range strings.SplitSeq(block, "\n") {
			name, value, _ := strings.Cut(line, "=")
			properties[name] = value
		}
		all[properties["Id"]] = properties
	}
	return all
}

// stateOfUnit counts a service as running if systemd is about to start it, or would at the next call.
func stateOfUnit(service, socket map[string]string) supervisor.State {
	pid, _ := strconv.Atoi(service["MainPID"]) // It is 0 for a service without a process.
	switch {
	case strings.Contains(service["DropInPaths"], "lab-killed.conf"):
		return supervisor.State{}
	case service["ActiveState"] == "failed" || service["SubState"] == "auto-restart":
		return supervisor.State{Exit: fmt.Sprintf("%s %s", service["Result"], service["ExecMainStatus"])}
	}
	return supervisor.State{Running: pid != 0 || service["Job"] != "" || socket["ActiveState"] == "active", PID: pid}
}
