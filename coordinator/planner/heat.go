package planner

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/usage"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
)

const (
	// A VM that a rebalance has moved stays for one window, and does not go back for noReturn windows.
	noReturn = 12
	// namedHosts bounds the hosts that a plan's notes name.
	namedHosts = 10
)

// gaugedHost is a host whose load is known.
type gaugedHost struct {
	host  scheduler.Host
	name  string
	tally usage.Tally
	// unmeasured is what the VMs without samples have reserved. It never makes the host hot, but counts against it as a target.
	unmeasured usage.Claim
	vms        []*runningVM
	// obstacle is why the last search found no move.
	obstacle string
}

func (h *gaugedHost) asTarget() usage.Tally { return h.tally.Plus(h.unmeasured) }

// cooler moves VMs off hot hosts.
//
// A move has to lower the fleet's expected shortage by more than its price. Its reverse would raise that shortage, so under a
// steady load VMs never move back and forth. Under a changing one, the gap between the limits and the rest after a move damp them.
type cooler struct {
	*rebalancer
	measured *usage.Snapshot
	limits   usage.Limits
	history  *forecast.History
	// hosts has the coolest first.
	hosts []*gaugedHost
}

// coolHotHosts returns the plan's notes.
func (r *rebalancer) coolHotHosts(history *forecast.History) (notes []string) {
	c := &cooler{rebalancer: r, measured: r.state.Usage(), limits: usage.LimitsOf(r.spec), history: history}
	if unknown := c.gaugeHosts(); len(unknown) > 0 {
		why := "has yet to be measured for long enough"
		if c.measured != nil && c.measured.Time.IsZero() {
			why = "is not known without status.capacity and the VMs' status.usage"
		}
		notes = append(notes, "the load of "+spelling.Some(unknown, namedHosts)+" "+why)
	}
	for progress := true; progress; {
		progress = false
		for _, source := range slices.Backward(slices.Clone(c.hosts)) {
			// One move for each host in a round, so that the hottest do not use up the moves of a plan.
			if source.tally.Peak() > c.limits.Hot && c.relieve(source) {
				progress = true
			}
		}
	}
	for _, h := range slices.Backward(c.hosts) {
		if h.tally.Peak() > c.limits.Hot && len(notes) < namedHosts {
			notes = append(notes, describeHeat(h.name, h.tally)+" and stays so: "+h.obstacle)
		}
	}
	return notes
}

// gaugeHosts tallies the ready hosts as they will be after the steps so far, and returns those whose load is unknown.
func (c *cooler) gaugeHosts() (unknown []string) {
	byName := map[string]*gaugedHost{}
	for h := range c.state.Hosts() {
		if tally, known := h.EmptyTally(c.measured); known && h.Ready() {
			byName[h.Name] = &gaugedHost{host: c.trial.Host(h.Name), name: h.Name, tally: tally}
			c.hosts = append(c.hosts, byName[h.Name])
		} else if h.Ready() {
			unknown = append(unknown, h.Name)
		}
	}
	bound := c.destinations()
	for vm := range c.state.VMs() {
		name := vm.GetMetadata().GetName()
		h := byName[cmp.Or(bound[name], vm.GetStatus().GetHost())]
		if load := c.measured.VM(name); h != nil && load.Span > 0 {
			h.tally = h.tally.Plus(load.Claim)
		} else if h != nil {
			reserved := usage.ClaimOf(c.state.Hardware(vm), quantity.Read(vm.GetStatus().GetReserved(), quantity.Resources{}))
			h.unmeasured = usage.Tally{Claim: h.unmeasured}.Plus(reserved).Claim
		}
	}
	for _, x := range c.vms {
		if h := byName[x.vm.GetStatus().GetHost()]; h != nil && x.movable() {
			h.vms = append(h.vms, x)
		}
	}
	c.sortHosts()
	return unknown
}

// destinations returns the target of each VM that this plan, a migration or a job is about to move.
func (c *cooler) destinations() map[string]string {
	bound := map[string]string{}
	for job := range c.state.ActiveJobs() {
		for _, step := range job.GetStatus().GetSteps() {
			if c.trial.Booked(step.GetVm()) {
				bound[step.GetVm()] = step.GetTarget()
			}
		}
	}
	for m := range c.state.ActiveMigrations() {
		bound[m.GetSpec().GetVm()] = m.GetStatus().GetTarget()
	}
	for _, step := range c.steps {
		bound[step.GetVm()] = step.GetTarget()
	}
	return bound
}

func (c *cooler) sortHosts() {
	slices.SortFunc(c.hosts, func(a, b *gaugedHost) int {
		return cmp.Or(cmp.Compare(a.asTarget().Peak(), b.asTarget().Peak()), cmp.Compare(a.host, b.host))
	})
}

// offer is a move that the rules allow, to a target with room.
type offer struct {
	*runningVM
	bargain
	to *gaugedHost
	// disliked is set if it goes against the VM's preferred rules.
	disliked bool
}

func (o offer) gain() float64 { return o.relief() - o.cost() }

// relieve makes the move off a host that gains most, and reports whether there was any.
func (c *cooler) relieve(source *gaugedHost) bool {
	if c.full() {
		source.obstacle = "the rest is left for the next rebalance"
		return false
	}
	source.obstacle = "none of its VMs may be moved now"
	var offers []offer
	for _, x := range source.vms {
		if load := c.measured.VM(x.Name()); x.movable() && load.Sustained && !c.movedWithin(x, 1) {
			source.obstacle = "no host that could take one of its VMs has the room"
			offers = append(offers, c.offers(x, load, source)...)
		}
	}
	slices.SortStableFunc(offers, func(a, b offer) int { return cmp.Compare(b.gain(), a.gain()) })
	if len(offers) > 0 && offers[0].gain() <= 0 {
		source.obstacle = "no move is worth its price; at best, " + offers[0].Name() + " " + offers[0].describeTerms()
	}
	// A preference gives way only to guests that are short already, and only if no other move helps them.
	for _, disliked := range []bool{false, source.tally.Peak() > 1} {
		for _, o := range offers {
			if o.gain() > 0 && o.disliked == disliked && o.TryMove(o.to.host) {
				c.add(o.runningVM, migrate, o.describe(source.name, o.to.name))
				source.tally, o.to.tally = source.tally.Minus(o.load.Claim), o.to.tally.Plus(o.load.Claim)
				c.sortHosts()
				return true
			}
		}
	}
	return false
}

// movedWithin reports whether a rebalance has brought a VM to its host in the last few windows. A file does not say what time it is.
func (c *cooler) movedWithin(x *runningVM, windows time.Duration) bool {
	status := x.vm.GetStatus()
	return len(status.GetRebalancedFrom()) > 0 && !c.measured.Time.IsZero() &&
		c.measured.Time.Sub(status.GetArrivalTime().AsTime()) < windows*c.measured.Window
}

// wouldReturn reports whether a move would undo the last one too soon. In a file, it is always too soon.
func (c *cooler) wouldReturn(x *runningVM, target string) bool {
	former := x.vm.GetStatus().GetRebalancedFrom()
	return len(former) > 0 && former[len(former)-1] == target && (c.measured.Time.IsZero() || c.movedWithin(x, noReturn))
}

// offers returns a VM's moves to the coolest few of its targets.
func (c *cooler) offers(x *runningVM, load usage.VM, source *gaugedHost) (offers []offer) {
	feasible := sync.OnceValue(func() []scheduler.Host { return c.targets(x) })
	for _, target := range c.hosts {
		b := bargain{source: source.tally, target: target.asTarget(), load: load}
		if len(offers) == targetsToTry || b.target.Peak() > c.limits.Hot {
			break
		}
		if !b.hasRoom(c.limits) || c.wouldReturn(x, target.name) {
			continue
		}
		if _, allowed := slices.BinarySearch(feasible(), target.host); !allowed {
			continue
		}
		var finishes bool
		b.price, finishes = c.history.Price(c.state, x.vm, target.name, c.readings[x.vm.GetMetadata().GetUid()])
		if finishes {
			offers = append(offers, offer{x, b, target, x.Preferences(target.host) < 0})
		} else {
			source.obstacle = "the migration of " + x.Name() + " is forecast to be given up"
			break
		}
	}
	return offers
}
