package txn

import "slices"

// turnWork is how much work makes a turn Busy. It takes about 2 ms. See scheduler.Fleet.Work for the unit.
const turnWork = 150_000

// Backlog is the work that a leader carries from one turn to the next. It is never stored, because a new leader looks
// at everything once.
type Backlog struct {
	Evictions, Jobs, HotPlugs Pass
	Pending                   PendingQueue
	// Plans has the drains that wait for a plan, in the order in which they asked.
	Plans []PlanRequest
	// ReviewDue is set once the cluster has changed in a way that could help a blocked drain.
	ReviewDue bool
}

// Unfinished reports whether another turn should follow at once.
func (b *Backlog) Unfinished() bool {
	return b.Evictions.unfinished() || b.Jobs.unfinished() || b.HotPlugs.unfinished() ||
		len(b.Pending.VMs) > 0 || b.Pending.Next != RetryNone
}

// PlanRequest asks for a new plan for the drain of a host.
type PlanRequest struct {
	Host string
	// Review is set if the drain is blocked, and only checks whether that is still so. It does not wait for the plan.
	Review bool
}

// RequestPlan adds a request, unless it is there already. One that a drain waits for replaces a review.
func (b *Backlog) RequestPlan(request PlanRequest) {
	i := slices.IndexFunc(b.Plans, func(other PlanRequest) bool { return other.Host == request.Host })
	if i < 0 {
		b.Plans = append(b.Plans, request)
	} else if !request.Review {
		b.Plans[i] = request
	}
}

// AwaitsPlan reports whether the drain of a host has to wait for a new plan.
func (b *Backlog) AwaitsPlan(host string) bool {
	return slices.Contains(b.Plans, PlanRequest{Host: host})
}

// NextPlan returns the request to serve next. Reviews come last.
func (b *Backlog) NextPlan() (PlanRequest, bool) {
	if len(b.Plans) == 0 {
		return PlanRequest{}, false
	}
	urgent := slices.IndexFunc(b.Plans, func(request PlanRequest) bool { return !request.Review })
	return b.Plans[max(urgent, 0)], true
}

// PendingQueue has the pending VMs that are due a try at placement.
type PendingQueue struct {
	// VMs has the highest priority first, and then the oldest.
	VMs []QueuedVM
	// Top is the highest priority that has been queued since the queue was last empty.
	Top int32
	// Next says which VMs to queue once these have been tried, and AtTick which to queue after the next tick.
	Next, AtTick Retry
}

// QueuedVM is an entry of a PendingQueue.
type QueuedVM struct {
	Name     string
	Priority int32
	// Created is in seconds of Unix time.
	Created int64
	// Changed is set if the VM itself is new or has changed. Its try is then the direct result of a call or a report.
	Changed bool
}

// Retry says which pending VMs a change could help. Each value includes those before it.
type Retry int

// The values of Retry.
const (
	RetryNone Retry = iota
	// RetryDependent is for the VMs that another VM's arrival can help.
	RetryDependent
	RetryAll
)

// Pass visits a list of objects, over as many turns as that takes.
type Pass struct {
	left      []string
	requested bool
}

// Request asks for every object to be visited. A pass that is under way is finished first, so none is left out for ever.
func (p *Pass) Request() { p.requested = true }

func (p *Pass) unfinished() bool { return p.requested || len(p.left) > 0 }

// Continue takes a pass further, until the turn is Full or Busy. A Busy turn still visits one object.
func (t *Turn) Continue(p *Pass, list func() []string, visit func(name string) error) error {
	if len(p.left) == 0 && p.requested {
		p.left, p.requested = list(), false
	}
	for len(p.left) > 0 && !t.Full() {
		name := p.left[0]
		p.left = p.left[1:]
		if err := visit(name); err != nil || t.Busy() {
			return err
		}
	}
	return nil
}

// Resume gives the turn the backlog of the turns before it, in place of an empty one.
func (t *Turn) Resume(b *Backlog) { t.backlog = b }

// Backlog returns the work that is still to do.
func (t *Turn) Backlog() *Backlog { return t.backlog }

// Spend counts work that the scheduler does not see.
func (t *Turn) Spend(work int) { t.spent += work }

// Busy reports whether the turn has done enough, so that work which nobody waits for should be left to the next.
func (t *Turn) Busy() bool { return t.spent+t.fleet.Work()-t.workBefore >= turnWork }
