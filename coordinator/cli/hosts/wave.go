package hosts

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// hostsPerCall keeps a change of labels within the size of one call.
	hostsPerCall = 16
	// lingering is how long a command's children may keep its output open, and it may outlast Ctrl-C.
	lingering = 2 * time.Second
)

// roll carries out the waves, each planned afresh from the cluster as it then is.
func (m *maintenance) roll(ctx context.Context, s *state.State) (err error) {
	if err := m.enrol(ctx, s); err != nil {
		return err
	}
	for n := 1; len(m.question.Hosts) > 0; {
		s, err = m.ClusterState(ctx, m.planning)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(m.question.Hosts, func(name string) bool { return s.Host(name) == nil }); i >= 0 {
			return s.NotFound(state.KindHost, m.question.Hosts[i])
		}
		wave := m.question.Next(s)
		for _, step := range wave.GetSteps() {
			if step.GetAction() == droverv1.Action_ACTION_BLOCKED {
				return fmt.Errorf("%s cannot be emptied, as %s is blocked: %s", step.GetSource(), step.GetVm(), step.GetReason())
			}
		}
		if waited, err := m.clearOverlaps(ctx, wave.Overlaps); err != nil {
			return fmt.Errorf("%s was not drained. %w", spelling.List(wave.Hosts, "and"), err)
		} else if waited {
			continue
		}
		if err := m.AskToStop(ctx, &m.draining.Consent, wave.GetSteps()); err != nil {
			return fmt.Errorf("%s was not drained, because %w", spelling.List(wave.Hosts, "and"), err)
		}
		m.Notef("wave %d: draining %s", n, spelling.List(wave.Hosts, "and"))
		if err := m.takeDown(ctx, s, wave); err != nil {
			return err
		}
		m.question.First = nil
		n++
	}
	return nil
}

// enrol marks the hosts as due. One that an earlier run has down stays down.
func (m *maintenance) enrol(ctx context.Context, s *state.State) error {
	byStage := map[stage][]string{}
	var cordoned []string
	for _, name := range m.question.Hosts {
		switch h := s.Host(name); {
		case stageOf(h) == "" && h.Object.GetSpec().GetUnschedulable():
			cordoned = append(cordoned, name)
			fallthrough
		case stageOf(h) == "":
			byStage[due] = append(byStage[due], name)
		case stageOf(h) == serviced && m.restart:
			byStage[down] = append(byStage[down], name)
		}
	}
	if err := m.label(ctx, cordoned, map[string]string{keepCordonLabel: "true"}); err != nil {
		return err
	}
	return errors.Join(m.mark(ctx, due, byStage[due]...), m.mark(ctx, down, byStage[down]...))
}

func (m *maintenance) mark(ctx context.Context, s stage, hosts ...string) error {
	return m.label(ctx, hosts, map[string]string{stageLabel: string(s), maxHostsLabel: fmt.Sprint(m.question.MaxHosts)})
}

func (m *maintenance) label(ctx context.Context, hosts []string, labels map[string]string) error {
	for some := range slices.Chunk(hosts, hostsPerCall) {
		if _, err := m.Client.Hosts.Label(ctx, &droverv1.LabelRequest{Hosts: some, Set: labels}); err != nil {
			return err
		}
	}
	return nil
}

// takeDown takes one wave through every stage that it has not been through.
func (m *maintenance) takeDown(ctx context.Context, s *state.State, wave planner.Wave) error {
	hosts := wave.Hosts
	unserviced := slices.DeleteFunc(slices.Clone(hosts), func(name string) bool { return stageOf(s.Host(name)) == serviced })
	if len(unserviced) > 0 {
		if err := m.mark(ctx, down, unserviced...); err != nil {
			return err
		}
		if err := m.drainWave(ctx, wave, unserviced); err != nil {
			return err
		}
	}
	for _, name := range unserviced {
		if m.command == "" && !m.Ask(ctx, name+" is empty. Is its maintenance done?") {
			return fmt.Errorf("the maintenance of %s was not confirmed, and it stays cordoned", name)
		}
	}
	display := &env.Display{Notes: m.Stderr}
	failures := make([]error, len(hosts))
	var workers sync.WaitGroup
	for i, name := range hosts {
		workers.Go(func() { failures[i] = m.bringBack(ctx, display, s.Host(name)) })
	}
	workers.Wait()
	m.question.Hosts = slices.DeleteFunc(m.question.Hosts, func(name string) bool {
		i := slices.Index(hosts, name)
		return i >= 0 && failures[i] == nil
	})
	return errors.Join(failures...)
}

// bringBack services a drained host, and returns it to use.
func (m *maintenance) bringBack(ctx context.Context, display *env.Display, h *state.Host) error {
	if stageOf(h) != serviced {
		if err := m.service(ctx, display, h.Name); err != nil {
			return fmt.Errorf("the command for %s failed, and it stays cordoned: %w", h.Name, err)
		}
		if err := m.mark(ctx, serviced, h.Name); err != nil {
			return err
		}
	}
	ctx, cancel := env.WithTimeout(ctx, m.healthTimeout)
	defer cancel()
	if err := m.awaitHealth(ctx, h.Name); err != nil {
		return err
	}
	_, keep := h.Label(keepCordonLabel)
	if keep {
		display.Notef("%s is healthy, and stays cordoned as it was before", h.Name)
	} else {
		if _, err := m.Client.Hosts.Uncordon(ctx, &droverv1.UncordonRequest{Host: h.Name}); err != nil {
			return err
		}
		display.Notef("%s is healthy, and uncordoned", h.Name)
	}
	if err := m.awaitRestarts(ctx, h.Name, keep); err != nil {
		return err
	}
	_, err := m.Client.Hosts.Label(ctx, &droverv1.LabelRequest{
		Hosts: []string{h.Name}, Remove: []string{stageLabel, keepCordonLabel, maxHostsLabel},
	})
	return err
}

// service runs the operator's command, if there is one. The host's name is never part of its text.
func (m *maintenance) service(ctx context.Context, display *env.Display, host string) error {
	if m.command == "" {
		return nil
	}
	command := exec.CommandContext(ctx, "sh", "-c", m.command, "sh", host)
	output, input := io.Pipe()
	command.Env = append(os.Environ(), "DROVER_HOST="+host)
	command.Stdout = input
	command.Stderr = input
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = lingering
	var relay sync.WaitGroup
	relay.Go(func() {
		for lines := bufio.NewReader(output); ; {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			display.Notef("%s: %s", host, line)
		}
	})
	err := command.Run()
	_ = input.Close() // it never fails
	relay.Wait()
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil // it succeeded, and left something running
	}
	return err
}

// awaitHealth returns once a host has been ready throughout the time to settle. A command that
// reboots it may well return before it is seen to go.
func (m *maintenance) awaitHealth(ctx context.Context, name string) error {
	for {
		if err := m.WaitFor(ctx, state.KindHost, name, env.Goal{
			Phase: spelling.Of(droverv1.HostPhase_HOST_PHASE_READY),
		}); err != nil || m.settle == 0 {
			return err
		}
		settling, cancel := env.WithTimeout(ctx, m.settle)
		err := m.WaitFor(settling, state.KindHost, name, env.Goal{Phase: spelling.Of(droverv1.HostPhase_HOST_PHASE_NOT_READY)})
		settled := settling.Err() != nil && ctx.Err() == nil
		cancel()
		if settled {
			return nil
		}
		if err != nil {
			return fmt.Errorf("cannot tell whether %s stays ready: %w", name, errors.Join(context.Cause(ctx), err))
		}
	}
}

// awaitRestarts returns once the VMs that a host's drain stopped are running, so that the next wave's budgets count them.
// Of a host that stays cordoned, only those that were given another can be.
func (m *maintenance) awaitRestarts(ctx context.Context, host string, cordoned bool) error {
	drain, err := client.Get[*droverv1.Drain](ctx, m.Client, host)
	if apierror.Reason(err) == apierror.NotFound {
		return nil // it was deleted before a resume, and the next wave still waits for the VMs of its sets
	} else if err != nil {
		return err
	}
	for _, step := range object.Steps(drain) {
		if !object.Stops(step) || cordoned && step.GetTarget() == "" {
			continue
		}
		vm, err := client.Get[*droverv1.VirtualMachine](ctx, m.Client, step.GetVm())
		if apierror.Reason(err) == apierror.NotFound || vm.GetSpec().GetPowerState() == droverv1.PowerState_POWER_STATE_STOPPED {
			continue
		}
		if err := m.WaitFor(ctx, state.KindVM, step.GetVm(), env.Goal{
			Phase: spelling.Of(droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING),
		}); err != nil {
			return err
		}
	}
	return nil
}
