package rehearsal

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/scheduler/verdict"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// mostCanaries keeps what one call queues within a log entry.
	mostCanaries = 200
	// sourcesPerKind is how many hosts are considered as the source of one kind's canary.
	sourcesPerKind = 8
	// namedHosts is how many hosts a gap names.
	namedHosts = 5
)

// Cover is a plan that tries every kind of move that a running VM could make. Moves of one kind have the same stacks and hardware,
// and no canary stands for two kinds, so one canary for each kind without a verdict is the fewest.
type Cover struct {
	from                       *state.State
	canaries, underWay, failed []*droverv1.Rehearsal
	kinds, passed              uint32
	gaps                       []string
	// cutShort is set if more canaries are needed than one call may queue.
	cutShort bool
}

// isComplete reports whether the plan has all that a host needs as it is now.
func (c Cover) isComplete(h *state.Host) bool {
	planned := c.from.Host(h.Name)
	return !c.cutShort && canRehearse(planned) && planned.StackID == h.StackID
}

// way is a VM that could serve as the model for a canary, and the hosts of one stack that it could go to. Its own may be among them.
type way struct {
	vm      *droverv1.VirtualMachine
	targets []*state.Host
}

type coverPlanner struct {
	Cover
	fleet   *scheduler.Fleet
	book    *verdict.Book
	request *droverv1.RehearseFleetRequest
	ways    map[verdict.Kind][]way
	// wanted has the hosts of the request that have yet to get a canary, each with a VM that could go there if there is one.
	wanted map[string]*droverv1.VirtualMachine
	// tries counts the rehearsals that each host has had, so that canaries go round the twins. suspects has the hosts of failed ones.
	tries    map[string]int
	suspects map[string]bool
}

// PlanCover looks at every running VM, so it is called outside the turn.
func PlanCover(s *state.State, request *droverv1.RehearseFleetRequest) (Cover, error) {
	p := &coverPlanner{
		Cover: Cover{from: s}, fleet: scheduler.Of(s), book: verdict.Read(s), request: request, ways: map[verdict.Kind][]way{},
		wanted: map[string]*droverv1.VirtualMachine{}, tries: map[string]int{}, suspects: map[string]bool{},
	}
	for _, name := range request.GetHosts() {
		if s.Host(name) == nil {
			return Cover{}, s.NotFound(state.KindHost, name)
		}
		p.wanted[name] = nil
	}
	p.findWays()
	p.kinds = uint32(len(p.ways))
	queued := p.readRehearsals()
	for _, kind := range slices.SortedFunc(maps.Keys(p.ways), compareKinds) {
		switch known := p.book.OnKind(kind); {
		case queued[kind]:
		case known == nil || request.GetAgain():
			p.cover(kind)
		case verdict.Passed(known):
			p.passed++
		default:
			p.noteFailure(known)
		}
	}
	p.coverWantedHosts()
	p.noteGaps()
	return p.Cover, nil
}

// DescribeCover is RehearseFleet's dry run for a cluster that is only described.
func DescribeCover(s *state.State, request *droverv1.RehearseFleetRequest) (*droverv1.RehearseFleetResponse, error) {
	cover, err := PlanCover(s, request)
	return cover.response(cover.canaries), err
}

func (c Cover) response(queued []*droverv1.Rehearsal) *droverv1.RehearseFleetResponse {
	return &droverv1.RehearseFleetResponse{
		Rehearsals: slices.Concat(c.underWay, queued), Kinds: c.kinds, Passed: c.passed, Failed: c.failed, Gaps: c.gaps,
	}
}

func compareKinds(a, b verdict.Kind) int {
	return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Hardware, b.Hardware))
}

// readRehearsals takes in those that the cluster has, and returns the kinds that one is about to try.
func (p *coverPlanner) readRehearsals() (queued map[verdict.Kind]bool) {
	queued = map[verdict.Kind]bool{}
	for r := range state.All[*droverv1.Rehearsal](p.from) {
		for _, host := range []string{r.GetSpec().GetSource(), r.GetSpec().GetTarget()} {
			p.tries[host]++
			p.suspects[host] = p.suspects[host] || r.GetStatus().GetPhase() == failed
		}
		if !object.RehearsalEnded(r) {
			queued[verdict.KindOf(r)], p.underWay = true, append(p.underWay, r)
			delete(p.wanted, r.GetSpec().GetTarget())
		}
	}
	return queued
}

// findWays goes by the rules that say where a VM belongs, so a host that is full or cordoned gets canaries too.
func (p *coverPlanner) findWays() {
	byShape := map[scheduler.Shape]map[state.StackID][]*state.Host{}
	for source := range p.from.Hosts() {
		seen := map[scheduler.Shape]bool{}
		for vm := range p.from.VMsOn(source.Name) {
			if !canRehearse(source) || vm.GetStatus().GetPhase() != vmctl.Running || vm.GetStatus().GetMigration() != "" {
				continue
			}
			shape, hosts := p.fleet.Rehearsable(vm)
			if seen[shape] {
				continue
			}
			seen[shape] = true
			if byShape[shape] == nil {
				byShape[shape] = map[state.StackID][]*state.Host{}
				for _, h := range hosts {
					if canRehearse(h.Host) {
						byShape[shape][h.StackID] = append(byShape[shape][h.StackID], h.Host)
					}
				}
			}
			p.addWays(vm, source, byShape[shape])
		}
	}
}

func (p *coverPlanner) addWays(vm *droverv1.VirtualMachine, source *state.Host, byStack map[state.StackID][]*state.Host) {
	hardware := state.HardwareOf(vm)
	for stack, targets := range byStack {
		kind := verdict.Kind{Source: source.StackID, Target: stack, Hardware: hardware}
		if onlyItsOwn := len(targets) == 1 && targets[0].Name == source.Name; !onlyItsOwn && len(p.ways[kind]) < sourcesPerKind {
			p.ways[kind] = append(p.ways[kind], way{vm, targets})
		}
	}
	for name, found := range p.wanted {
		isIt := func(h *state.Host) bool { return h.Name == name }
		if found == nil && name != source.Name && slices.ContainsFunc(byStack[p.from.Host(name).StackID], isIt) {
			p.wanted[name] = vm
		}
	}
}

// cover adds a canary for a kind, between hosts that have not failed with each other.
func (p *coverPlanner) cover(kind verdict.Kind) {
	var vm *droverv1.VirtualMachine
	var target string
	var least []int
	var failures []*droverv1.Rehearsal
	for _, w := range p.ways[kind] {
		source := p.from.Host(w.vm.GetStatus().GetHost())
		for _, h := range w.targets {
			failure := p.book.On(verdict.Move{Hardware: kind.Hardware, Source: source, Target: h})
			switch cost := p.cost(source.Name, h.Name); {
			case h.Name == source.Name:
			case failure != nil && !p.request.GetAgain():
				failures = append(failures, failure)
			case vm == nil || slices.Compare(cost, least) < 0:
				vm, target, least = w.vm, h.Name, cost
			}
		}
	}
	if vm != nil {
		p.add(vm, target)
		return
	}
	for _, failure := range failures {
		p.noteFailure(failure)
	}
}

// cost ranks the pairs of hosts for a canary. A host that was asked for comes first. Then come those that no failure has involved,
// as a second failure tells a fault of the stacks from that of a host.
func (p *coverPlanner) cost(source, target string) []int {
	number := map[bool]int{true: 1}
	_, wanted := p.wanted[target]
	return []int{number[!wanted], number[p.suspects[source]] + number[p.suspects[target]], p.tries[source] + p.tries[target]}
}

func (p *coverPlanner) noteFailure(r *droverv1.Rehearsal) {
	if !slices.Contains(p.failed, r) && len(p.failed) < mostCanaries {
		p.failed = append(p.failed, r)
	}
}

func (p *coverPlanner) add(vm *droverv1.VirtualMachine, target string) {
	delete(p.wanted, target)
	if len(p.canaries) == mostCanaries {
		p.cutShort = true
		return
	}
	r := propose(p.from, vm, target)
	r.Spec.CanaryOnly, r.Status.CopiedPools = true, p.fleet.CopiedPools(vm, target)
	r.Status.Settings = forecast.Settings(p.from, vm, nil)
	p.fleet.Advise(vm, target, r.GetStatus().GetSettings())
	p.canaries = append(p.canaries, r)
	p.tries[r.GetSpec().GetSource()]++
	p.tries[target]++
}

func (p *coverPlanner) coverWantedHosts() {
	for _, name := range slices.Sorted(maps.Keys(p.wanted)) {
		if vm := p.wanted[name]; vm != nil {
			p.add(vm, name)
		}
	}
}

func (p *coverPlanner) noteGaps() {
	var left []string
	for h := range p.from.Hosts() {
		if !canRehearse(h) {
			left = append(left, h.Name)
			delete(p.wanted, h.Name)
		}
	}
	if len(left) > 0 {
		p.gaps = append(p.gaps, "these hosts are left out, as they are not ready or their agents are too old: "+spelling.Some(left, namedHosts))
	}
	if len(p.wanted) > 0 {
		p.gaps = append(p.gaps, "no running VM could migrate to "+spelling.Some(slices.Sorted(maps.Keys(p.wanted)), namedHosts))
	}
	if p.cutShort {
		p.gaps = append(p.gaps, fmt.Sprintf("only %d canaries are queued at once; ask again when they have ended", mostCanaries))
	}
}
