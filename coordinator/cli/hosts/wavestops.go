package hosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// clearOverlaps waits for the VMs that have to run again before others of their sets are stopped, and
// reports whether there were any. It refuses the overlaps that waiting would not end.
func (m *maintenance) clearOverlaps(ctx context.Context, overlaps []planner.Overlap) (waited bool, err error) {
	overlaps = slices.DeleteFunc(slices.Clone(overlaps), planner.Overlap.Unavoidable)
	for _, overlap := range overlaps {
		if len(overlap.Held) > 0 {
			return false, fmt.Errorf("%s; uncordon that host, or raise --max-stops", overlap)
		} else if len(overlap.Awaited) == 0 {
			return false, fmt.Errorf("%s; move one of them, or raise --max-stops", overlap)
		}
	}
	ctx, cancel := env.WithTimeout(ctx, m.healthTimeout)
	defer cancel()
	for _, overlap := range overlaps {
		m.Notef("%s", overlap)
		for _, vm := range overlap.Awaited {
			if err := m.awaitReturn(ctx, vm); err != nil {
				return false, fmt.Errorf("%s does not run again, and is one of %s: %w", vm, overlap.Set, cmp.Or(context.Cause(ctx), err))
			}
		}
	}
	return len(overlaps) > 0, nil
}

// awaitReturn also returns if the VM's user stops or deletes it.
func (m *maintenance) awaitReturn(ctx context.Context, name string) error {
	return m.Client.WaitFor(ctx, state.KindVM, name, func(typed object.Typed) (bool, error) {
		vm, _ := typed.(*droverv1.VirtualMachine)
		if env.Final(vm) {
			return false, errors.New("it has failed: " + vm.GetStatus().GetMessage())
		}
		return !planner.Returning(vm), nil
	})
}

// drainWave drains some hosts of a wave. A migration that fails can turn into a stop, so even --yes
// is not passed on while the hosts have VMs of a set: each stop beyond the plan is judged first.
func (m *maintenance) drainWave(ctx context.Context, wave planner.Wave, hosts []string) error {
	if !wave.HasSets {
		return m.drain(ctx, new(env.Output), m.draining, hosts)
	}
	allowed := &draining{timeout: m.draining.timeout}
	stops := slices.DeleteFunc(slices.Clone(wave.GetSteps()), func(step *droverv1.Step) bool { return !object.Stops(step) })
	for {
		allowed.VMs = append(allowed.VMs, allowed.Lacks(stops)...)
		if _, err := m.Client.Maintenance.Drain(ctx, allowed.request(hosts)); err != nil {
			return err
		}
		jobs, err := m.FollowJobs(ctx, state.KindDrain, hosts...)
		if err != nil {
			return err
		}
		more := unconfirmedSteps(jobs)
		if allowed.Lacks(more) == nil {
			return m.ReportJobs(new(env.Output), jobs)
		}
		stops = append(stops, more...)
		if err := m.allowStops(ctx, wave.Hosts, stops, more); err != nil {
			return errors.Join(m.ReportJobs(new(env.Output), jobs), err)
		}
	}
}

func unconfirmedSteps(jobs []object.Job) (steps []*droverv1.Step) {
	for _, job := range jobs {
		for _, step := range object.Steps(job) {
			if step.GetPhase() == droverv1.StepPhase_STEP_PHASE_UNCONFIRMED {
				steps = append(steps, step)
			}
		}
	}
	return steps
}

// allowStops judges all the stops of a wave, and gets consent for those that were not planned.
func (m *maintenance) allowStops(ctx context.Context, hosts []string, all, unplanned []*droverv1.Step) error {
	for _, step := range unplanned {
		m.Notef("%s: %s", step.GetVm(), step.GetReason())
	}
	for waited := true; waited; {
		s, err := m.ClusterState(ctx, m.planning)
		if err != nil {
			return err
		}
		waited, err = m.clearOverlaps(ctx, m.question.Overlaps(s, hosts, all))
		if err != nil {
			return fmt.Errorf("the drain of %s needs a stop that was not planned. %w", spelling.List(hosts, "and"), err)
		}
	}
	return m.AskToStop(ctx, &m.draining.Consent, unplanned)
}
