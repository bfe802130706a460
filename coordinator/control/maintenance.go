package control

import (
	"slices"

	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// keptMaintenances is how many that have ended are kept when another starts.
const keptMaintenances = 20

// Maintain starts a rolling maintenance, or attaches to the one under way that the request refers to.
func Maintain(t *txn.Turn, request *droverv1.MaintainRequest) (*droverv1.MaintainResponse, error) {
	if err := txn.CheckLevel(t.State(), version.Operations, "run a maintenance as a job"); err != nil {
		return nil, err
	}
	created, err := t.Serve(request, func(d *txn.Draft) error {
		selection, err := rolling.SelectToStart(d.State(), request)
		if err != nil {
			return err
		}
		if selection.AttachTo != nil {
			storeRun(d, &rolling.Step{Run: rolling.Start(selection, nil, d.Now())})
			return nil
		}
		for _, run := range selection.Replaces {
			cancelRun(d, run)
		}
		forgetOldRuns(d)
		run := rolling.Start(selection, newRunMeta(d), d.Now())
		d.Create(run)
		d.Note(run, "Started", "maintaining %s", spelling.Count(len(selection.Hosts), "host"))
		return nil
	})
	if err != nil {
		return nil, err
	}
	// The answer is read from the state, so that a request that is sent again gets it too.
	for run := range state.All[*droverv1.Maintenance](t.State()) {
		if slices.Contains(created, txn.QualifiedName(state.KindMaintenance, run.GetMetadata().GetName())) {
			return &droverv1.MaintainResponse{Maintenance: run}, nil
		}
	}
	selection, err := rolling.SelectToStart(t.State(), request)
	if err != nil {
		return nil, err
	} else if selection.AttachTo == nil {
		return nil, apierror.New(apierror.WrongPhase, "the maintenance has ended since this request was first sent")
	}
	return &droverv1.MaintainResponse{Maintenance: selection.AttachTo, Attached: true}, nil
}

func newRunMeta(d *txn.Draft) *droverv1.ObjectMeta {
	for {
		if name := "m-" + d.NewUID()[:6]; d.State().Get(state.KindMaintenance, name) == nil {
			return d.NewMeta(name)
		}
	}
}

func forgetOldRuns(d *txn.Draft) {
	ended := slices.Collect(state.All[*droverv1.Maintenance](d.State()))
	ended = slices.DeleteFunc(ended, func(run *droverv1.Maintenance) bool { return !object.Over(run) })
	slices.SortStableFunc(ended, func(a, b *droverv1.Maintenance) int {
		return b.GetStatus().GetEndTime().AsTime().Compare(a.GetStatus().GetEndTime().AsTime())
	})
	for _, run := range ended[min(len(ended), keptMaintenances):] {
		d.Remove(txn.Edit(d, run))
	}
}

// ReportWork records a report on the work on a host. workerGone says whether a worker has stopped renewing its claim.
func ReportWork(t *txn.Turn, request *droverv1.ReportWorkRequest, workerGone func(string) bool) (*droverv1.ReportWorkResponse, error) {
	var step *rolling.Step
	_, err := t.Serve(request, func(d *txn.Draft) error {
		run, err := rolling.Named(d.State(), request.GetMaintenance())
		if err != nil {
			return err
		}
		step, err = rolling.Report(d.State(), run, request, workerGone, d.Now())
		if err == nil {
			storeRun(d, step)
		}
		return err
	})
	if err == nil && step != nil {
		err = sendRequests(t, step, nil)
	}
	return new(droverv1.ReportWorkResponse), err
}

// CancelMaintenance ends a maintenance, and cancels its drains. Its hosts keep their cordons and labels.
func CancelMaintenance(t *txn.Turn, request *droverv1.CancelJobRequest) (*droverv1.CancelJobResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		run, err := rolling.Named(d.State(), request.GetMaintenance())
		switch phase := run.GetStatus().GetPhase(); {
		case err != nil || phase == droverv1.JobPhase_JOB_PHASE_CANCELLED:
			return err
		case object.Over(run):
			return apierror.New(apierror.WrongPhase, "cannot cancel %s: it has ended as %s", object.Describe(run), spelling.Of(phase))
		}
		cancelRun(d, run)
		return nil
	})
	status := state.Setting[*droverv1.Maintenance](t.State(), request.GetMaintenance()).GetStatus()
	return &droverv1.CancelJobResponse{Status: &droverv1.JobStatus{
		Phase: status.GetPhase(), Message: status.GetMessage(), Deadline: status.GetDeadline(), EndTime: status.GetEndTime(),
	}}, err
}

func cancelRun(d *txn.Draft, run *droverv1.Maintenance) {
	storeRun(d, rolling.Cancel(run, d.Now()))
	for _, host := range rolling.HostsIn(run, rolling.Draining) {
		jobctl.Stop(d, state.Setting[*droverv1.Drain](d.State(), host))
	}
}

// PlanStep returns the plan for the drain that a step begins, or nil if it begins none. It runs outside the turn.
func PlanStep(s *state.State, step *rolling.Step) *droverv1.Plan {
	if step.Drain == nil {
		return nil
	}
	plan, _ := jobctl.PlanDrain(scheduler.Of(s), step.Drain) // SendStep meets the same refusal, and records it
	return plan
}

// SendStep carries out the requests of a step that rolling.Next decided outside the turn, unless the step has become
// stale. If a request is refused, the maintenance fails with that reason.
func SendStep(t *txn.Turn, step *rolling.Step, plan *droverv1.Plan) error {
	if step.Stale(t.State()) {
		return nil
	}
	refusal := sendRequests(t, step, plan)
	if refusal == nil {
		return nil
	}
	run := state.Setting[*droverv1.Maintenance](t.State(), step.Run.GetMetadata().GetName())
	return StoreStep(t, rolling.Fail(run, refusal, t.Now()))
}

// StoreStep stores the maintenance as a step leaves it, unless the step has become stale. It follows SendStep in
// another call, because a drain and a maintenance together could be too large for one log entry.
func StoreStep(t *txn.Turn, step *rolling.Step) error {
	if step.Stale(t.State()) {
		return nil
	}
	return t.Decide(func(d *txn.Draft) error {
		storeRun(d, step)
		return nil
	})
}

func sendRequests(t *txn.Turn, step *rolling.Step, plan *droverv1.Plan) (err error) {
	if step.Label != nil {
		_, err = hostctl.Label(t, step.Label)
	}
	if step.Drain != nil && err == nil {
		_, err = jobctl.Drain(t, step.Drain, plan)
	}
	if step.Uncordon != nil && err == nil {
		_, err = hostctl.Uncordon(t, step.Uncordon)
	}
	return err
}

func storeRun(d *txn.Draft, step *rolling.Step) {
	run := txn.Edit(d, state.Setting[*droverv1.Maintenance](d.State(), step.Run.GetMetadata().GetName()))
	run.Spec, run.Status = step.Run.GetSpec(), step.Run.GetStatus()
	switch event := step.Event; event.GetType() {
	case droverv1.EventType_EVENT_TYPE_NORMAL:
		d.Note(run, event.GetReason(), "%s", event.GetMessage())
	case droverv1.EventType_EVENT_TYPE_WARNING:
		d.Warn(run, event.GetReason(), "%s", event.GetMessage())
	default:
	}
}
