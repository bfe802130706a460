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

// PlanDrain plans to empty the hosts of a request together. It can take seconds, so the leader calls it outside the turn.
// The plan is the answer to a dry run. Otherwise it goes to Drain.
func PlanDrain(fleet *scheduler.Fleet, request *droverv1.DrainRequest) (*droverv1.Plan, error) {
	s, hosts := fleet.State(), request.GetHosts()
	if err := checkHosts(s, hosts); err != nil {
		return nil, err
	}
	question := planner.Drain{Hosts: hosts, Attempts: map[string]uint32{}}
	for _, host := range hosts {
		// A user who confirms a stop by name is not asking for the migration to be tried again.
		for _, step := range inPhase(object.Steps(s.Get(state.KindDrain, host)), unconfirmed) {
			if slices.Contains(request.GetSpec().GetConfirmedStops(), step.GetVm()) {
				question.Attempts[step.GetVm()] = step.GetAttempts()
			}
		}
	}
	plan := question.Plan(fleet)
	if request.GetDryRun() {
		return planner.WithLeftovers(plan, s, hosts), nil
	}
	return plan, nil
}

func checkHosts(s *state.State, hosts []string) error {
	for _, host := range hosts {
		if s.Host(host) == nil {
			return s.NotFound(state.KindHost, host)
		}
	}
	return nil
}

// Drain cordons hosts, gives each a job with its part of a plan from PlanDrain, and reserves the plan's targets.
func Drain(t *txn.Turn, request *droverv1.DrainRequest, plan *droverv1.Plan) (*droverv1.DrainResponse, error) {
	if request.GetDryRun() {
		return &droverv1.DrainResponse{Plan: plan}, nil
	}
	hosts := request.GetHosts()
	if err := checkHosts(t.State(), hosts); err != nil {
		return nil, err
	}
	_, err := t.Serve(request, func(d *txn.Draft) error {
		var jobs []object.Job
		for _, host := range hosts {
			drain := openDrain(d, host, cmp.Or(request.GetSpec(), new(droverv1.DrainSpec)))
			replaceSteps(d, drain, plan, len(hosts) > 1)
			drain.Status.Deadline = deadlineOf(d, drain.GetStatus().GetSteps(), request.GetSpec().GetTimeout().AsDuration())
			d.Note(drain, "Draining", "emptying %s of %s", host, spelling.Count(len(slices.Collect(d.State().VMsOn(host))), "VM"))
			jobs = append(jobs, drain)
		}
		reserve(d, jobs...)
		return nil
	})
	response := &droverv1.DrainResponse{Plan: planner.WithLeftovers(new(droverv1.Plan), t.State(), hosts)}
	for _, host := range hosts {
		if drain := state.Setting[*droverv1.Drain](t.State(), host); drain != nil {
			response.Drains = append(response.Drains, drain)
			response.Plan.Evacuation = drain.GetStatus().GetEvacuation()
			response.Plan.Steps = append(response.Plan.Steps, slices.DeleteFunc(slices.Clone(drain.GetStatus().GetSteps()), isOver)...)
		}
	}
	return response, err
}

// openDrain cordons a host and returns its drain, without any waiting steps. If the host has not been back in service
// since its last drain, the finished steps of that one are kept, so that uncordon can bring all of those VMs back.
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
		local := slices.DeleteFunc(slices.Clone(vm.GetStatus().GetPools()), func(p *droverv1.Pool) bool { return !p.GetLocal() })
		needed += migration.TimeAllowed(migration.MostBytesToCopy(d, vm, local), 0)
	}
	return timestamppb.New(d.Now().Add(cmp.Or(timeout, max(leastJobTime, needed))))
}

func attemptsSpent(d *txn.Draft, step *droverv1.Step) bool {
	return d.State().AttemptsSpent(d.State().VM(step.GetVm()), step.GetAttempts())
}

// whyNotEmpty says why a host is not yet empty, or returns "".
func whyNotEmpty(d *txn.Draft, host string) string {
	for vm := range d.State().VMsOn(host) {
		return host + " still has " + object.Describe(vm)
	}
	for vm := range d.State().WorkingOn(host) {
		return host + " is working on the disks of " + object.Describe(vm)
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

// DescribeLeftovers names the disks, images and backups of which a host has the only copy, or returns "".
func DescribeLeftovers(d *txn.Draft, host string) string {
	var clauses []string
	rest := planner.WithLeftovers(new(droverv1.Plan), d.State(), []string{host})
	if vms := rest.GetStoppedVms(); len(vms) > 0 {
		clauses = append(clauses, "the only copy of the disks of "+spelling.Some(vms, namedSteps)+" (drover migrate moves those of a stopped VM)")
	}
	if images := rest.GetLastImages(); len(images) > 0 {
		clauses = append(clauses, "the only copy of the image "+spelling.Some(images, namedSteps))
	}
	var backups []string
	for backup := range state.All[*droverv1.Backup](d.State()) {
		if storage := backup.GetStatus().GetStorage(); storage.GetLocal() && len(backup.GetStatus().GetFiles()) > 0 &&
			d.State().Host(host).Pool(storage.GetName()).GetId() == storage.GetId() {
			backups = append(backups, backup.GetMetadata().GetName())
		}
	}
	if len(backups) > 0 {
		clauses = append(clauses, "the only copy of the backup "+spelling.Some(backups, namedSteps))
	}
	if len(clauses) == 0 {
		return ""
	}
	return host + " has " + strings.Join(clauses, ", and ")
}
