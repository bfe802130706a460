package job

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// leastJobTime is the least time that a job gets by default.
	leastJobTime = time.Hour
	// reasonsSize is the bytes that all the reasons of a plan may take in the log.
	reasonsSize = 96 << 10
)

// Drain cordons hosts, plans them together, and reserves the plan's targets.
func Drain(t *txn.Turn, request *droverv1.DrainRequest) (*droverv1.DrainResponse, error) {
	hosts, response := request.GetHosts(), new(droverv1.DrainResponse)
	question := planner.Drain{Hosts: hosts, Attempts: map[string]uint32{}}
	for _, host := range hosts {
		if t.State().Host(host) == nil {
			return nil, t.State().NotFound(state.KindHost, host)
		}
		// Whoever confirms a stop by name is not asking for the migration to be tried again.
		for _, step := range inPhase(object.Steps(t.State().Get(state.KindDrain, host)), unconfirmed) {
			if slices.Contains(request.GetSpec().GetConfirmedStops(), step.GetVm()) {
				question.Attempts[step.GetVm()] = step.GetAttempts()
			}
		}
	}
	if request.GetDryRun() {
		return &droverv1.DrainResponse{Plan: planner.WithLeftovers(question.Plan(t.Fleet()), t.State(), hosts)}, nil
	}
	_, err := t.Serve(request, func(d *txn.Draft) error {
		plan := question.Plan(d.Fleet())
		var jobs []object.Job
		for _, host := range hosts {
			drain := openDrain(d, host, cmp.Or(request.GetSpec(), new(droverv1.DrainSpec)))
			takePlan(d, drain, plan, len(hosts) > 1)
			drain.Status.Deadline = deadlineOf(d, drain.GetStatus().GetSteps(), request.GetSpec().GetTimeout().AsDuration())
			d.Note(drain, "Draining", "emptying %s of %s", host, spelling.Count(len(slices.Collect(d.State().VMsOn(host))), "VM"))
			jobs = append(jobs, drain)
		}
		reserve(d, jobs...)
		return nil
	})
	response.Plan = planner.WithLeftovers(new(droverv1.Plan), t.State(), hosts)
	for _, host := range hosts {
		if drain := state.Setting[*droverv1.Drain](t.State(), host); drain != nil {
			response.Drains = append(response.Drains, drain)
			response.Plan.Evacuation = drain.GetStatus().GetEvacuation()
			response.Plan.Steps = append(response.Plan.Steps, slices.DeleteFunc(slices.Clone(drain.GetStatus().GetSteps()), isOver)...)
		}
	}
	return response, err
}

// openDrain cordons a host and returns its drain, with nothing waiting. If the host has not been back
// in service since the last one, what that has done is kept, so that all of it can be undone.
func openDrain(d *txn.Draft, name string, spec *droverv1.DrainSpec) *droverv1.Drain {
	host, kept := txn.Edit(d, d.State().Host(name).Object), []droverv1.StepPhase{underWay, unconfirmed}
	if host.GetSpec().GetUnschedulable() && !state.Setting[*droverv1.Drain](d.State(), name).GetStatus().GetSuperseded() {
		kept = append(kept, done)
	}
	SetCordon(d, host, true)
	drain, err := txn.EditNamed[*droverv1.Drain](d, name)
	if err != nil {
		drain = &droverv1.Drain{Metadata: d.NewMeta(name)}
		d.Create(drain)
	} else if object.JobEnded(drain) {
		drain.Metadata.CreationTimestamp = d.Timestamp()
	}
	drain.Spec = proto.CloneOf(spec)
	drain.Status = &droverv1.JobStatus{Phase: jobRunning, Steps: inPhase(drain.GetStatus().GetSteps(), kept...)}
	return drain
}

func deadlineOf(d *txn.Draft, steps []*droverv1.Step, timeout time.Duration) *timestamppb.Timestamp {
	var needed time.Duration
	for _, step := range inPhase(steps, waiting) {
		vm := d.State().VM(step.GetVm())
		needed += migration.TimeAllowed(migration.MostBytesToCopy(d, vm, slices.DeleteFunc(slices.Clone(vm.GetStatus().GetPools()), func(p *droverv1.Pool) bool { return !p.GetLocal() })), 0)
	}
	return timestamppb.New(d.Now().Add(cmp.Or(timeout, max(leastJobTime, needed))))
}

// takePlan replaces the steps of a drain that have not begun with a plan's, or with its own part of a shared one.
func takePlan(d *txn.Draft, drain *droverv1.Drain, plan *droverv1.Plan, shared bool) {
	status, before := drain.GetStatus(), map[string]*droverv1.Step{}
	for _, step := range status.GetSteps() {
		before[step.GetVm()] = step
	}
	steps := inPhase(status.GetSteps(), done, underWay)
	for _, step := range plan.GetSteps() {
		old := before[step.GetVm()]
		if old.GetPhase() == underWay || shared && step.GetSource() != drain.GetMetadata().GetName() {
			continue
		}
		step.Reason = txn.ClipTo(step.GetReason(), min(reasonsSize/len(plan.GetSteps()), txn.MaxMessage))
		if old.GetPhase() == unconfirmed && step.GetAction() == migrate && attemptsSpent(d, old) {
			old = nil // it has been given new attempts
		}
		if old.GetPhase() == done {
			steps = slices.DeleteFunc(steps, func(other *droverv1.Step) bool { return other == old })
		} else if step.GetPhase() != underWay {
			step.Attempts = old.GetAttempts()
			step.Migration = old.GetMigration()
			step.Message = old.GetMessage()
		}
		step.Phase, steps = cmp.Or(step.GetPhase(), firstPhase(step, drain.GetSpec())), append(steps, step)
	}
	status.Steps, status.Evacuation = steps, plan.GetEvacuation()
}

func firstPhase(step *droverv1.Step, spec *droverv1.DrainSpec) droverv1.StepPhase {
	switch {
	case step.GetAction() == droverv1.Action_ACTION_BLOCKED:
		return blocked
	case object.Stops(step) && !spec.GetAllowStops() && !slices.Contains(spec.GetConfirmedStops(), step.GetVm()):
		return unconfirmed
	default:
		return waiting
	}
}

// replan reports whether it planned. It does so once in a turn, which bounds both the work and what a
// disagreement between planner and judge could cost. Nor does it while room is being made, as the
// planner would not count on that room.
func replan(d *txn.Draft, drain *droverv1.Drain, quick bool) bool {
	host, steps := drain.GetMetadata().GetName(), drain.GetStatus().GetSteps()
	if d.Replanned[host] || slices.ContainsFunc(inPhase(steps, underWay), func(step *droverv1.Step) bool { return !movesWithOthers(drain, step) }) {
		return false
	}
	d.Replanned[host] = true
	attempts := map[string]uint32{}
	for _, step := range slices.DeleteFunc(slices.Clone(steps), isOver) {
		attempts[step.GetVm()] = step.GetAttempts()
	}
	takePlan(d, drain, planner.Drain{Hosts: []string{host}, Attempts: attempts, Quick: quick}.Plan(d.Fleet()), false)
	reserve(d, drain)
	return true
}

// planIsOutdated reports whether a drain's host has a VM that it has no step for, one whose attempts are spent,
// or one whose guest has come to be waited for or is no longer.
func planIsOutdated(d *txn.Draft, drain *droverv1.Drain) bool {
	planned := map[string]bool{}
	for _, step := range drain.GetStatus().GetSteps() {
		planned[step.GetVm()] = !isOver(step)
		if step.GetPhase() == waiting && step.GetAction() == migrate && movesWithOthers(drain, step) && attemptsSpent(d, step) {
			return true
		}
		if !isOver(step) && step.GetPhase() != underWay && movesWithOthers(drain, step) && step.GetAwaitsGuest() != (scheduler.AwaitedCondition(d.State(), d.State().VM(step.GetVm())) != nil) {
			return true
		}
	}
	for vm := range d.State().VMsOn(drain.GetMetadata().GetName()) {
		if !planned[vm.GetMetadata().GetName()] {
			return true
		}
	}
	return false
}

func attemptsSpent(d *txn.Draft, step *droverv1.Step) bool {
	return d.State().AttemptsSpent(d.State().VM(step.GetVm()), step.GetAttempts())
}

// whyNotEmpty says why a host is not yet empty, or returns "".
func whyNotEmpty(d *txn.Draft, host string) string {
	for vm := range d.State().VMsOn(host) {
		return host + " still has " + object.Describe(vm)
	}
	for m := range d.State().MigrationsOn(host) {
		if d.State().Unsettled(m.GetSpec().GetVm(), host) != nil {
			return host + " has yet to finish with " + object.Describe(m)
		}
	}
	return ""
}

// DescribeStray says which guest runs on a host that does not own it, or returns "".
func DescribeStray(h *state.Host) string {
	if names := h.StrayGuests(); len(names) > 0 {
		return fmt.Sprintf("%s runs the domain %s, which has Drover's mark and is not its VM; see drover describe host %[1]s", h.Name, names[0])
	}
	return ""
}

// DescribeLeftovers says what a host that has been emptied still has the only copy of, or returns "".
func DescribeLeftovers(d *txn.Draft, host string) string {
	var clauses []string
	rest := planner.WithLeftovers(new(droverv1.Plan), d.State(), []string{host})
	if vms := rest.GetStoppedVms(); len(vms) > 0 {
		clauses = append(clauses, "the only copy of the disks of "+spelling.Some(vms, namedSteps)+" (drover migrate moves those of a stopped VM)")
	}
	if images := rest.GetLastImages(); len(images) > 0 {
		clauses = append(clauses, "the only copy of the image "+spelling.Some(images, namedSteps))
	}
	if len(clauses) == 0 {
		return ""
	}
	return host + " has " + strings.Join(clauses, ", and ")
}

// Review plans again for the drains that are blocked, as the cluster may have changed in their favour.
func Review(t *txn.Turn) error {
	var steps []func(*txn.Draft)
	for job := range t.State().ActiveJobs() {
		if drain, ok := job.(*droverv1.Drain); ok && drain.GetStatus().GetPhase() == jobBlocked && drain.GetStatus().GetAbort() == 0 {
			steps = append(steps, func(d *txn.Draft) { replan(d, txn.Edit(d, drain), true) })
		}
	}
	_, err := t.EachStep(steps)
	return err
}

// awaitsRestart reports whether a VM that was stopped on a host is about to start there again. It goes first.
func awaitsRestart(d *txn.Draft, host string) bool {
	if d.Restarts == nil {
		d.Restarts = map[string]bool{}
		for vm := range d.State().Pending() {
			e := vm.GetStatus().GetEviction()
			if h := d.State().Host(e.GetHost()); e.GetStep() == vmctl.StepRestart && h != nil && !h.Object.GetSpec().GetUnschedulable() && !d.Restarts[h.Name] {
				d.Restarts[h.Name] = d.Fleet().Target(vm) != ""
			}
		}
	}
	return d.Restarts[host]
}
