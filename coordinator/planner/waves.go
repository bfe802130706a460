package planner

import (
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// refusalsPerWave bounds the hosts that are tried in vain before a wave is called full.
const refusalsPerWave = 16

const zoneLabel = "topology.kubernetes.io/zone"

// Maintenance asks in which order some hosts can be taken down.
type Maintenance struct {
	Hosts []string
	// First has those of them that are down already, and so are the first wave.
	First []string
	// Reopened has those of First that are cordoned only for their maintenance.
	Reopened []string
	// MaxHosts is the most that may be down at once.
	MaxHosts int
	// Apart has hosts of which no two may be down together.
	Apart []string

	// MaxStops is the most VMs of one of the disruption.Sets that may be down at once. 0 means 1.
	MaxStops int
	// AcrossZones lets a wave have hosts of several zones.
	AcrossZones bool
	// AllAtOnce lets a wave have every host that is in service.
	AllAtOnce bool
}

// Wave is hosts that can be down together, and how they are drained.
type Wave struct {
	Hosts []string
	*droverv1.Plan
	// Overlaps has the sets that go over MaxStops. Only the unavoidable ones let the wave begin.
	Overlaps []Overlap
	// HasSets is set if a VM on the hosts is in a set, so that a stop beyond the plan could make an overlap.
	HasSets bool
}

// Blocked reports whether the wave's hosts cannot be emptied.
func (w Wave) Blocked() bool { return slices.ContainsFunc(w.GetSteps(), isBlocked) }

// Plan returns the waves. Each starts from where the last left the VMs. A host joins a wave only if
// that stops no VM that draining it alone would not, and makes no overlap. Hosts that cannot be emptied
// come last, one to a wave.
func (m Maintenance) Plan(s *state.State) ([]Wave, error) {
	p := m.planner(s)
	var waves []Wave
	for left := slices.Clone(m.Hosts); len(left) > 0; {
		wave := p.nextWave(left)
		left = slices.DeleteFunc(left, func(host string) bool { return slices.Contains(wave.Hosts, host) })
		waves = append(waves, wave)
		if wave.Blocked() {
			continue
		}
		if err := carryOut(p.fleet, wave.GetSteps(), m.Reopened); err != nil {
			return nil, fmt.Errorf("plan wave %d: %w", len(waves), err)
		}
		p.outages.pass(p.fleet.State(), wave.GetSteps())
	}
	return waves, nil
}

// Next returns only the first wave.
func (m Maintenance) Next(s *state.State) Wave { return m.planner(s).nextWave(m.Hosts) }

// Overlaps judges the steps of a wave that is under way.
func (m Maintenance) Overlaps(s *state.State, hosts []string, steps []*droverv1.Step) []Overlap {
	return outagesOf(s, m.MaxStops).overlaps(s, hosts, steps)
}

// wavePlanner is a Maintenance, and the cluster as the waves so far leave it.
type wavePlanner struct {
	Maintenance
	fleet   *scheduler.Fleet
	outages outages
}

func (m Maintenance) planner(s *state.State) wavePlanner {
	return wavePlanner{m, scheduler.Of(s), outagesOf(s, m.MaxStops)}
}

func (p wavePlanner) nextWave(left []string) (wave Wave) {
	if len(p.First) > 0 && slices.Contains(left, p.First[0]) {
		return p.waveOf(Drain{Hosts: p.First})
	}
	// fallback is the best of the hosts that are put off, and is taken if all of them are.
	var fallback Wave
	refusals, serving := 0, countInService(p.fleet.State().Hosts())
	for _, host := range left {
		if len(wave.Hosts) == p.MaxHosts || refusals == refusalsPerWave {
			break
		}
		if !p.mayJoin(wave.Hosts, host, serving) {
			continue
		}
		alone := p.waveOf(Drain{Hosts: []string{host}})
		switch delay := p.delayOf(alone); {
		case delay != noDelay:
			if fallback.Hosts == nil || delay < p.delayOf(fallback) {
				fallback = alone
			}
		case wave.Hosts == nil:
			wave = alone
		default:
			if joint, ok := p.join(wave, alone); ok {
				wave = joint
			} else {
				refusals++
			}
		}
	}
	if wave.Hosts == nil {
		return fallback
	}
	return wave
}

// mayJoin checks the rules that do not depend on VMs. The cluster has that many hosts serving.
func (p wavePlanner) mayJoin(wave []string, host string, serving int) bool {
	if len(wave) == 0 {
		return true
	}
	if slices.Contains(p.Apart, host) && slices.ContainsFunc(wave, func(other string) bool { return slices.Contains(p.Apart, other) }) {
		return false
	}
	s := p.fleet.State()
	zone, _ := s.Host(host).Label(zoneLabel)
	if first, _ := s.Host(wave[0]).Label(zoneLabel); zone != first && !p.AcrossZones {
		return false
	}
	hosts := []*state.Host{s.Host(host)}
	for _, name := range wave {
		hosts = append(hosts, s.Host(name))
	}
	// The only host in service has to be taken at some time.
	return p.AllAtOnce || serving <= 1 || countInService(slices.Values(hosts)) < serving
}

func countInService(hosts iter.Seq[*state.Host]) (n int) {
	for h := range hosts {
		if h.Ready() && !cordoned(h) {
			n++
		}
	}
	return n
}

// join returns a wave with one more host, and whether that does no more harm than taking them in turn.
func (p wavePlanner) join(wave, alone Wave) (Wave, bool) {
	hosts := slices.Concat(wave.Hosts, alone.Hosts)
	// Their own stops may rule it out, which saves planning the drain.
	if anyAvoidable(p.outages.overlaps(p.fleet.State(), hosts, slices.Concat(wave.GetSteps(), alone.GetSteps()))) {
		return wave, false
	}
	joint := p.waveOf(Drain{Hosts: hosts, Quick: true})
	return joint, joint.asGentleAs(wave, alone) && !anyAvoidable(joint.Overlaps)
}

func anyAvoidable(overlaps []Overlap) bool {
	return slices.ContainsFunc(overlaps, func(o Overlap) bool { return !o.Unavoidable() })
}

// delay is a reason to put a host off until the others are done. The greater comes later.
type delay int

const (
	noDelay delay = iota
	// awaitsVMs means that a VM has to run again first.
	awaitsVMs
	// leavesHeld means that the host stays cordoned and keeps a VM down, which would bar the rest of its set.
	leavesHeld
	// barredByHeld means that such a VM is down already.
	barredByHeld
	cannotBeEmptied
)

func (p wavePlanner) delayOf(alone Wave) delay {
	switch {
	case alone.Blocked():
		return cannotBeEmptied
	case slices.ContainsFunc(alone.Overlaps, func(o Overlap) bool { return len(o.Held) > 0 }):
		return barredByHeld
	case p.outages.leavesHeld(p.fleet.State(), alone.GetSteps()):
		return leavesHeld
	case anyAvoidable(alone.Overlaps):
		return awaitsVMs
	default:
		return noDelay
	}
}

func (p wavePlanner) waveOf(d Drain) Wave {
	s, plan := p.fleet.State(), d.Plan(p.fleet)
	inSet := func(step *droverv1.Step) bool { return p.outages.sets.Of(s.VM(step.GetVm())) != nil }
	return Wave{
		Hosts: d.Hosts, Plan: plan, Overlaps: p.outages.overlaps(s, d.Hosts, plan.GetSteps()),
		HasSets: slices.ContainsFunc(plan.GetSteps(), inSet),
	}
}

// asGentleAs reports whether the wave stops or blocks no VM that the other waves would not.
func (w Wave) asGentleAs(others ...Wave) bool {
	fate := map[string]int{}
	for _, other := range others {
		for _, step := range other.GetSteps() {
			fate[step.GetVm()] = max(fate[step.GetVm()], actionOrder[step.GetAction()])
		}
	}
	return !slices.ContainsFunc(w.GetSteps(), func(step *droverv1.Step) bool { return actionOrder[step.GetAction()] > fate[step.GetVm()] })
}

// carryOut takes a fleet to the state after a wave. A VM that was only stopped is back on its host by then.
func carryOut(fleet *scheduler.Fleet, steps []*droverv1.Step, reopened []string) error {
	s, command := fleet.State().Clone(), new(storev1.Command)
	arrived := map[string]state.Amounts{}
	for _, step := range steps {
		if step.GetTarget() == "" || step.GetPhase() == droverv1.StepPhase_STEP_PHASE_RUNNING {
			continue
		}
		vm := proto.CloneOf(s.VM(step.GetVm()))
		vm.Status.Host = step.GetTarget()
		hardware := s.Hardware(vm)
		if step.GetAction() == relocate {
			stopped := &droverv1.VirtualMachineStatus{HardwareLevel: vm.GetStatus().GetHardwareLevel()}
			placement := fleet.PlaceOn(&droverv1.VirtualMachine{Metadata: vm.GetMetadata(), Spec: vm.GetSpec(), Status: stopped}, step.GetTarget())
			hardware = placement.Hardware
			vm.Status.Cpu = placement.CPU.Proto()
			vm.Status.MachineType = placement.MachineType
			vm.Status.Reserved = placement.Requests.Proto()
		}
		vm.Status.Pinning = nil
		if demand, target := pinning.DemandOf(hardware), step.GetTarget(); demand != nil {
			vm.Status.Pinning = s.Host(target).Layout.Room(s.TakenOn(target).Plus(arrived[target])).Pin(demand)
			arrived[target] = arrived[target].Plus(pinning.AmountsOf(vm.GetStatus().GetPinning()))
		}
		command.Writes = append(command.Writes, &storev1.Write{
			Kind: state.KindVM, Name: step.GetVm(), Version: vm.GetMetadata().GetResourceVersion(), Object: object.Wrap(vm),
		})
	}
	for _, name := range reopened {
		if host := proto.CloneOf(s.Host(name).Object); host.GetSpec().GetUnschedulable() {
			host.Spec.Unschedulable = nil
			command.Writes = append(command.Writes, &storev1.Write{
				Kind: state.KindHost, Name: name, Version: host.GetMetadata().GetResourceVersion(), Object: object.Wrap(host),
			})
		}
	}
	// The plan took over what the hosts' drains had reserved.
	for _, step := range steps {
		drain := s.Get(state.KindDrain, step.GetSource())
		if drain != nil && !slices.ContainsFunc(command.GetWrites(), func(w *storev1.Write) bool {
			return w.GetKind() == state.KindDrain && w.GetName() == step.GetSource()
		}) {
			command.Writes = append(command.Writes, &storev1.Write{
				Kind: state.KindDrain, Name: step.GetSource(), Version: drain.GetMetadata().GetResourceVersion(),
			})
		}
	}
	changes, err := s.Apply(command, nil)
	fleet.Follow(s, changes...)
	return err
}
