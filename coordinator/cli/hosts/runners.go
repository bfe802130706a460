package hosts

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// waveRunner is whatever carries out a maintenance: the leader or, in a cluster that is too old for that, this program.
type waveRunner interface {
	maintain(context.Context, *droverv1.MaintainRequest) (*droverv1.MaintainResponse, error)
	// watch calls seen with the maintenance, and again after each change, until it returns true or an error.
	watch(ctx context.Context, name string, seen func(*droverv1.Maintenance) (bool, error)) error
	reportWork(context.Context, *droverv1.ReportWorkRequest) error
	cancel(ctx context.Context, name string) error
	// outlivesCommand reports whether the maintenance goes on when this program ends.
	outlivesCommand() bool
}

type leaderRunner struct{ client *client.Client }

func (r leaderRunner) maintain(ctx context.Context, request *droverv1.MaintainRequest) (*droverv1.MaintainResponse, error) {
	return r.client.Maintenance.Maintain(ctx, request)
}

func (r leaderRunner) watch(ctx context.Context, name string, seen func(*droverv1.Maintenance) (bool, error)) error {
	return r.client.WaitFor(ctx, state.KindMaintenance, name, func(typed object.Typed) (bool, error) {
		run, _ := typed.(*droverv1.Maintenance)
		return seen(run)
	})
}

func (r leaderRunner) reportWork(ctx context.Context, request *droverv1.ReportWorkRequest) error {
	_, err := r.client.Maintenance.ReportWork(ctx, request)
	return err
}

func (r leaderRunner) cancel(ctx context.Context, name string) error {
	_, err := r.client.Maintenance.CancelJob(ctx, &droverv1.CancelJobRequest{Job: &droverv1.CancelJobRequest_Maintenance{Maintenance: name}})
	return err
}

func (leaderRunner) outlivesCommand() bool { return true }

// localPoll is the shortest pause between two exports while a localRunner waits.
const localPoll = 250 * time.Millisecond

// localRunner keeps a maintenance in memory. It makes the leader's decisions on exports of the cluster, and sends
// each step's requests as ordinary calls. If it stops, the hosts' labels let a later run resume.
type localRunner struct {
	env      *env.Env
	planning *env.Planning

	// mu is held from reading the cluster until the step is stored.
	mu  sync.Mutex
	run *droverv1.Maintenance
}

func (r *localRunner) maintain(ctx context.Context, request *droverv1.MaintainRequest) (*droverv1.MaintainResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, err := r.readCluster(ctx)
	if err != nil {
		return nil, err
	}
	selection, err := rolling.SelectToStart(s, request)
	if err != nil {
		return nil, err
	}
	if request.GetSpec().GetResume() {
		r.env.Notef("warning: until all coordinators are upgraded, the hosts that an earlier run has upgraded are not checked again; " +
			"see drover mobility --upgrade-like")
	}
	r.run = rolling.Start(selection, &droverv1.ObjectMeta{Name: "local"}, time.Now())
	return &droverv1.MaintainResponse{Maintenance: r.run}, nil
}

func (r *localRunner) watch(ctx context.Context, _ string, seen func(*droverv1.Maintenance) (bool, error)) error {
	for {
		began := time.Now()
		run, progress, err := r.step(ctx)
		if err != nil {
			return err
		}
		pause := max(localPoll, 2*time.Since(began))
		if done, err := seen(run); done || err != nil {
			return err
		}
		if !progress && !sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

func (r *localRunner) step(ctx context.Context) (_ *droverv1.Maintenance, progress bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var members *droverv1.ListMembersResponse
	if rolling.BetweenWaves(r.run) {
		members, err = r.env.Client.Members.ListMembers(ctx, new(droverv1.ListMembersRequest))
		if err != nil {
			return nil, false, err
		}
	}
	s, err := r.readCluster(ctx)
	if err != nil {
		return nil, false, err
	}
	step := rolling.Next(s, r.run, members.GetMembers(), time.Now())
	if step != nil {
		err = r.carryOut(ctx, step)
	}
	return r.run, step != nil, err
}

func (r *localRunner) reportWork(ctx context.Context, request *droverv1.ReportWorkRequest) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if request.GetEvent() == droverv1.WorkEvent_WORK_EVENT_STARTED &&
		slices.Contains(rolling.HostsIn(r.run, rolling.Working), request.GetHost()) {
		return nil // there is no other worker, so a claim needs no renewal
	}
	s, err := r.readCluster(ctx)
	if err != nil {
		return err
	}
	step, err := rolling.Report(s, r.run, request, func(string) bool { return true }, time.Now())
	if err != nil {
		return err
	}
	return r.carryOut(ctx, step)
}

// cancel has nothing to do, because the maintenance ends with this program.
func (*localRunner) cancel(context.Context, string) error { return nil }

func (*localRunner) outlivesCommand() bool { return false }

// readCluster returns an export, with the maintenance itself and the drains of its wave. An export lacks ended drains.
func (r *localRunner) readCluster(ctx context.Context) (*state.State, error) {
	cluster, err := r.env.DescribeCluster(ctx, r.planning)
	if err != nil {
		return nil, err
	}
	for _, host := range r.run.GetStatus().GetHosts() {
		exported := slices.ContainsFunc(cluster.Objects, func(typed object.Typed) bool {
			_, isDrain := typed.(*droverv1.Drain)
			return isDrain && typed.GetMetadata().GetName() == host.GetName()
		})
		if exported {
			continue
		}
		switch drain, err := client.Get[*droverv1.Drain](ctx, r.env.Client, host.GetName()); {
		case err == nil:
			cluster.Objects = append(cluster.Objects, drain)
		case apierror.Reason(err) != apierror.NotFound:
			return nil, err
		}
	}
	if r.run != nil {
		cluster.Objects = append(cluster.Objects, proto.CloneOf(r.run))
	}
	return cluster.Consume()
}

func (r *localRunner) carryOut(ctx context.Context, step *rolling.Step) (err error) {
	c := r.env.Client
	if step.Label != nil {
		_, err = c.Hosts.Label(ctx, step.Label)
	}
	if step.Drain != nil && err == nil {
		_, err = c.Maintenance.Drain(ctx, step.Drain)
	}
	if step.Uncordon != nil && err == nil {
		_, err = c.Hosts.Uncordon(ctx, step.Uncordon)
	}
	if err == nil {
		r.run = step.Run
	}
	return err
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
