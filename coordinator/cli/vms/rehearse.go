package vms

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/control/rehearsal"
	"github.com/drover-kvm/drover/coordinator/scheduler/verdict"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// rehearseMove is migrate --rehearse.
func (a *app) rehearseMove(ctx context.Context, o *env.Output, p *env.Planning, move *droverv1.MigrateRequest, wait bool) error {
	if move.GetDryRun() || p.Offline() {
		return env.WrongCallf("--rehearse tries the move on the real hosts, so it does not go with --dry-run or --from")
	}
	c, err := a.ConnectFor(ctx, state.KindRehearsal)
	if err != nil {
		return err
	}
	request := &droverv1.RehearseRequest{Vm: move.GetVm(), Target: move.GetTarget(), Settings: move.GetSettings()}
	response, err := c.Rehearsals.Rehearse(ctx, request)
	r := response.GetRehearsal()
	if err == nil && wait {
		r, err = a.awaitRehearsal(ctx, r)
	}
	if err != nil {
		return err
	}
	if warning := r.GetStatus().GetWarning(); warning != "" {
		a.Notef("warning: %s", warning)
	}
	if o.Structured() {
		if err := a.WriteMessage(o, r); err != nil {
			return err
		}
	}
	vm, route, message := move.GetVm(), routeOf(r), r.GetStatus().GetMessage()
	switch {
	case object.RehearsalEnded(r) && !state.HasVerdict(r):
		return fmt.Errorf("it is not known whether %s can migrate %s: %s", vm, route, message)
	case object.RehearsalEnded(r) && !verdict.Passed(r):
		return fmt.Errorf("%s would fail to migrate %s: %s", vm, route, message)
	case o.Structured():
	case object.RehearsalEnded(r):
		a.Printf("%s can migrate %s: %s", env.Reference(state.KindVM, vm), route, message)
	default:
		a.Printf("the move of %s %s is being rehearsed as %s", env.Reference(state.KindVM, vm), route, env.ReferenceTo(r))
	}
	return nil
}

func routeOf(r *droverv1.Rehearsal) string {
	return fmt.Sprintf("from %s to %s", r.GetSpec().GetSource(), r.GetSpec().GetTarget())
}

// awaitRehearsal returns a rehearsal once it has ended.
func (a *app) awaitRehearsal(ctx context.Context, r *droverv1.Rehearsal) (*droverv1.Rehearsal, error) {
	name := r.GetMetadata().GetName()
	err := a.Client.WaitFor(ctx, state.KindRehearsal, name, func(typed object.Typed) (bool, error) {
		latest, found := typed.(*droverv1.Rehearsal)
		if !found {
			return false, fmt.Errorf("the rehearsal %s has been deleted, or replaced by a later one", name)
		}
		r = latest
		return object.RehearsalEnded(r), nil
	})
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("no longer waiting, but the rehearsal goes on; drover get rehearsal %s will tell", name)
	}
	return r, err
}

// fleetRounds is how often rehearse plans. After a fault that may be one host's, the next round tries its twins.
const fleetRounds = 3

func (a *app) rehearseCommand() *cobra.Command {
	request := new(droverv1.RehearseFleetRequest)
	command := &cobra.Command{
		Use:   "rehearse [HOST...]",
		Short: "Try every kind of move in the fleet, with the fewest canaries",
		Long: "A canary is a tiny throw-away guest. One stands for all moves of guests with its hardware between hosts\n" +
			"with the same stacks. Each HOST also gets one of its own. No real guest is touched.\n" +
			"To try one VM's move, with its disks and networks, use drover migrate --rehearse.",
		Example: "  drover rehearse --dry-run\n  drover rehearse h7",
	}
	o := env.OutputFlag(command)
	p := env.PlanningFlags(command)
	command.Flags().BoolVar(&request.Again, "again", false, "also try the kinds of move that have a verdict")
	command.Flags().BoolVar(&request.DryRun, "dry-run", false, "list the canaries, and change nothing")
	wait := command.Flags().Bool("wait", true, "wait for the verdicts")
	command.RunE = a.Runs(func(ctx context.Context, args []string) (err error) {
		request.Hosts, err = env.ParseNames(state.KindHost, args)
		if err != nil {
			return err
		}
		request.Hosts = slices.Compact(slices.Sorted(slices.Values(request.GetHosts())))
		if err := p.CheckDryRun(request.GetDryRun()); err != nil {
			return err
		}
		result, err := a.planCanaries(ctx, p, request)
		if err == nil && *wait && !request.GetDryRun() {
			result, err = a.runCanaries(ctx, p, result)
		}
		if err != nil {
			return err
		}
		if err := a.reportCanaries(o, result); err != nil || !*wait || request.GetDryRun() {
			return err
		}
		return judgeCanaries(result, request.GetHosts())
	})
	return command
}

func (a *app) planCanaries(
	ctx context.Context, p *env.Planning, request *droverv1.RehearseFleetRequest,
) (*droverv1.RehearseFleetResponse, error) {
	if !p.Offline() {
		c, err := a.ConnectFor(ctx, state.KindRehearsal)
		if err != nil {
			return nil, err
		}
		return c.Rehearsals.RehearseFleet(ctx, request)
	}
	s, err := a.ClusterState(ctx, p)
	if err != nil {
		return nil, err
	}
	return rehearsal.DescribeCover(s, request)
}

// runCanaries waits for the rehearsals of a plan and of the rounds that follow. It returns all that ran, with the figures as they are then.
func (a *app) runCanaries(
	ctx context.Context, p *env.Planning, plan *droverv1.RehearseFleetResponse,
) (*droverv1.RehearseFleetResponse, error) {
	var ended []*droverv1.Rehearsal
	for round := 1; len(plan.GetRehearsals()) > 0 && round <= fleetRounds; round++ {
		a.Notef("Waiting for %s.", spelling.Count(len(plan.GetRehearsals()), "rehearsal"))
		for _, queued := range plan.GetRehearsals() {
			r, err := a.awaitRehearsal(ctx, queued)
			if err != nil {
				return nil, err
			}
			ended = append(ended, r)
		}
		var err error
		plan, err = a.planCanaries(ctx, p, &droverv1.RehearseFleetRequest{DryRun: round == fleetRounds})
		if err != nil {
			return nil, err
		}
	}
	plan.Rehearsals = ended
	plan.Failed = slices.DeleteFunc(plan.GetFailed(), func(standing *droverv1.Rehearsal) bool {
		return slices.ContainsFunc(ended, func(r *droverv1.Rehearsal) bool { return r.GetMetadata().GetUid() == standing.GetMetadata().GetUid() })
	})
	return plan, nil
}

// judgeCanaries returns an error unless every kind of move has passed, no canary has failed, and each named host has had one.
func judgeCanaries(outcome *droverv1.RehearseFleetResponse, named []string) error {
	all := slices.Concat(outcome.GetRehearsals(), outcome.GetFailed())
	failed := slices.ContainsFunc(all, func(r *droverv1.Rehearsal) bool { return state.HasVerdict(r) && !verdict.Passed(r) })
	if failed || outcome.GetPassed() < outcome.GetKinds() || outcome.GetKinds() == 0 && len(outcome.GetGaps()) > 0 {
		return env.ErrAnswerIsNo
	}
	for _, host := range named {
		passedThere := func(r *droverv1.Rehearsal) bool {
			return verdict.Passed(r) && (r.GetSpec().GetTarget() == host || r.GetSpec().GetSource() == host)
		}
		if !slices.ContainsFunc(all, passedThere) {
			return fmt.Errorf("no canary has moved to or from %s; it must be ready, and a running VM must be able to migrate there", host)
		}
	}
	return nil
}

// reportCanaries prints a plan or its outcome.
func (a *app) reportCanaries(o *env.Output, result *droverv1.RehearseFleetResponse) error {
	for _, gap := range result.GetGaps() {
		a.Notef("warning: %s", gap)
	}
	if o.Structured() {
		return a.WriteMessage(o, result)
	}
	if result.GetKinds() == 0 {
		a.Printf("No running VM could migrate between the hosts that can rehearse, so there is nothing to try.")
		return nil
	}
	rehearsals := slices.Concat(result.GetRehearsals(), result.GetFailed())
	if len(rehearsals) > 0 {
		t := env.NewTable("SOURCE", "TARGET", "HARDWARE OF", "RESULT", "CAUSE")
		for _, r := range rehearsals {
			cause := r.GetStatus().GetMessage()
			if cause == "" || verdict.Passed(r) {
				cause = "-"
			}
			t.Add(r.GetSpec().GetSource(), r.GetSpec().GetTarget(), r.GetSpec().GetVm(), spelling.Of(r.GetStatus().GetPhase()), cause)
		}
		if err := t.Write(a.Stdout); err != nil {
			return err
		}
	}
	a.Printf("Kinds of move that have passed: %d of %d.", result.GetPassed(), result.GetKinds())
	return nil
}

func (a *app) reopenCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "reopen CLOSEDPAIR...",
		Short: "Let guests migrate between two stacks again, after one did not survive that",
		Long: "drover get closedpairs lists the pairs, and drover describe closedpair says what happened.\n" +
			"Find the cause first: the next guest may die of it too. Only an admin can reopen a pair.",
		Example: "  drover reopen 3fa85f6457-0b1c9d22e4",
		Args:    cobra.MinimumNArgs(1),
	}
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		names, err := env.ParseNames(state.KindClosedPair, args)
		if err != nil {
			return err
		}
		c, err := a.ConnectFor(ctx, state.KindClosedPair)
		if err != nil {
			return err
		}
		var reopened []env.Outcome
		for _, name := range names {
			if _, err := c.Rehearsals.Reopen(ctx, &droverv1.ReopenRequest{Pair: name}); err != nil {
				return err
			}
			a.Sayf(o, "%s reopened", env.Reference(state.KindClosedPair, name))
			reopened = append(reopened, env.OutcomeOf(state.KindClosedPair, name, "reopened"))
		}
		return a.WriteOutcomes(o, reopened...)
	})
	return command
}
