package job

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// mostRestarts keeps a job within one log entry.
const mostRestarts = 1000

// PlanRestarts returns a step for each running VM that a spec chooses. The least important come first, so that a fault shows on one
// of those.
func PlanRestarts(s *state.State, spec *droverv1.RollingRestartSpec) (*droverv1.Plan, error) {
	vms, err := chooseVMs(s, spec)
	if err != nil {
		return nil, err
	}
	plan, fleet := new(droverv1.Plan), scheduler.Of(s)
	renewals := planner.NewRenewals(fleet)
	slices.SortStableFunc(vms, func(a, b *droverv1.VirtualMachine) int {
		return cmp.Compare(s.Class(a).GetValue(), s.Class(b).GetValue())
	})
	for _, vm := range vms {
		step := &droverv1.Step{Vm: vm.GetMetadata().GetName(), Action: restart, Source: vm.GetStatus().GetHost(), Reason: "it was chosen"}
		if outdated := renewals.Of(vm, fleet.Reach(vm).Shape); planner.RestartHelps(outdated) {
			step.Reason = planner.DescribeOutdated(outdated)
		} else if spec.GetOutdated() {
			continue
		}
		plan.Steps = append(plan.Steps, step)
	}
	if n := len(plan.GetSteps()); n > mostRestarts {
		return nil, apierror.New(apierror.Invalid, "that chooses %d VMs, and one job restarts at most %d; narrow the selector", n, mostRestarts)
	}
	return plan, nil
}

func chooseVMs(s *state.State, spec *droverv1.RollingRestartSpec) (vms []*droverv1.VirtualMachine, _ error) {
	selector, err := object.ParseSelector(state.KindVM, spec.GetSelector(), "")
	if err != nil {
		return nil, apierror.New(apierror.Invalid, "%v", err)
	}
	for _, name := range spec.GetVms() {
		if s.VM(name) == nil {
			return nil, s.NotFound(state.KindVM, name)
		}
	}
	matched := false
	for vm := range s.VMs() {
		if !selector.Matches(vm) || len(spec.GetVms()) > 0 && !slices.Contains(spec.GetVms(), vm.GetMetadata().GetName()) {
			continue
		}
		matched = true
		if vmctl.KnownPhase(vm) == vmctl.Running && vm.GetStatus().GetHost() != "" {
			vms = append(vms, vm)
		}
	}
	if !matched && spec.GetSelector() != "" {
		return nil, apierror.New(apierror.NotFound, "no VM has the labels %s", spec.GetSelector())
	}
	return vms, nil
}

// restartName is the same for the same choice of VMs, so that a command which is run again finds its job.
func restartName(spec *droverv1.RollingRestartSpec) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %t", slices.Sorted(slices.Values(spec.GetVms())), spec.GetSelector(), spec.GetOutdated()))
	return fmt.Sprintf("restart-%x", sum[:4])
}

// RestartVMs begins a job with a plan from PlanRestarts, which may be a moment old.
func RestartVMs(t *txn.Turn, request *droverv1.RestartVMsRequest, plan *droverv1.Plan) (*droverv1.RestartVMsResponse, error) {
	response, name := &droverv1.RestartVMsResponse{Plan: plan}, restartName(request.GetSpec())
	if request.GetDryRun() {
		return response, nil
	}
	repeated := t.State().Request(request.GetRequestId()) != nil
	_, err := t.Serve(request, func(d *txn.Draft) error {
		if err := txn.CheckLevel(d.State(), version.Operations, "restart VMs as a job"); err != nil {
			return err
		}
		if len(plan.GetSteps()) == 0 || !object.JobEnded(state.Setting[*droverv1.RollingRestart](d.State(), name)) {
			return nil
		}
		return beginRollingRestart(d, name, request.GetSpec(), plan)
	})
	if job := state.Setting[*droverv1.RollingRestart](t.State(), name); repeated || !object.JobEnded(job) {
		response.Restart = job
	}
	return response, err
}

func beginRollingRestart(d *txn.Draft, name string, given *droverv1.RollingRestartSpec, plan *droverv1.Plan) error {
	spec := proto.CloneOf(given)
	spec.MaxParallel = cmp.Or(spec.MaxParallel, new(int32(2)))
	spec.Settle = cmp.Or(spec.GetSettle(), durationpb.New(30*time.Second))
	spec.Timeout = cmp.Or(spec.GetTimeout(), durationpb.New(5*time.Minute))

	taken := map[string]object.Job{}
	for job, step := range restartSteps(d.State()) {
		if !isOver(step) {
			taken[step.GetVm()] = job
		}
	}
	steps, needed := proto.CloneOf(plan).GetSteps(), time.Duration(0)
	for _, step := range steps {
		if other := taken[step.GetVm()]; other != nil {
			return apierror.New(apierror.InUse, "%s is part of %s; wait for that, or run drover cancel %[2]s", step.GetVm(), object.Describe(other))
		}
		step.Phase, step.Reason = waiting, txn.ClipTo(step.GetReason(), reasonsSize/len(steps))
		needed += timeToComeBack(spec, d.State().VM(step.GetVm()))
	}
	job, err := txn.EditNamed[*droverv1.RollingRestart](d, name)
	if err != nil {
		job = &droverv1.RollingRestart{Metadata: d.NewMeta(name)}
		d.Create(job)
	}
	job.Metadata.CreationTimestamp, job.Spec = d.Timestamp(), spec
	job.Status = &droverv1.JobStatus{Phase: jobRunning, Steps: steps, Deadline: timestamppb.New(d.Now().Add(leastJobTime + needed))}
	d.Note(job, "Restarting", "restarting %s", spelling.Count(len(steps), "VM"))
	return nil
}

func timeToComeBack(spec *droverv1.RollingRestartSpec, vm *droverv1.VirtualMachine) time.Duration {
	return object.GracePeriod(vm.GetSpec()) + spec.GetTimeout().AsDuration() + spec.GetSettle().AsDuration()
}
