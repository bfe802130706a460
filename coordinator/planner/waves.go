package planner

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// refusalsPerWave bounds the hosts that are tried in vain before a wave is called full.
const refusalsPerWave = 16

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
}

// Wave is hosts that can be down together, and how they are drained.
type Wave struct {
	Hosts []string
	*droverv1.Plan
}

// Blocked reports whether the wave's hosts cannot be emptied.
func (w Wave) Blocked() bool { return slices.ContainsFunc(w.GetSteps(), isBlocked) }

// Plan returns the waves. Each starts from where the last left the VMs. A host joins a wave only if
// that stops no VM that draining it alone would not. Hosts that cannot be emptied come last, one to a wave.
func (m Maintenance) Plan(s *state.State) ([]Wave, error) {
	fleet := scheduler.Of(s)
	var waves []Wave
	for left := slices.Clone(m.Hosts); len(left) > 0; {
		wave := m.nextWave(fleet, left)
		left = slices.DeleteFunc(left, func(host string) bool { return slices.Contains(wave.Hosts, host) })
		if waves = append(waves, wave); wave.Blocked() {
			continue
		}
		if err := carryOut(fleet, wave.GetSteps(), m.Reopened); err != nil {
			return nil, fmt.Errorf("plan wave %d: %w", len(waves), err)
		}
	}
	return waves, nil
}

// Next returns only the first wave.
func (m Maintenance) Next(s *state.State) Wave { return m.nextWave(scheduler.Of(s), m.Hosts) }

func (m Maintenance) nextWave(fleet *scheduler.Fleet, left []string) (wave Wave) {
	if len(m.First) > 0 && slices.Contains(left, m.First[0]) {
		return waveOf(fleet, Drain{Hosts: m.First})
	}
	var stuck []Wave
	refusals := 0
	for _, host := range left {
		if len(wave.Hosts) == m.MaxHosts || refusals == refusalsPerWave {
			break
		}
		if slices.Contains(m.Apart, host) && slices.ContainsFunc(wave.Hosts, func(other string) bool { return slices.Contains(m.Apart, other) }) {
			continue
		}
		alone := waveOf(fleet, Drain{Hosts: []string{host}})
		switch {
		case alone.Blocked():
			stuck = append(stuck, alone)
		case wave.Hosts == nil:
			wave = alone
		default:
			if joint := waveOf(fleet, Drain{Hosts: append(slices.Clone(wave.Hosts), host), Quick: true}); joint.asGentleAs(wave, alone) {
				wave = joint
			} else {
				refusals++
			}
		}
	}
	if wave.Hosts == nil {
		return stuck[0]
	}
	return wave
}

func waveOf(fleet *scheduler.Fleet, d Drain) Wave { return Wave{d.Hosts, d.Plan(fleet)} }

// asGentleAs reports whether each VM that does not migrate fares no worse than in the other waves.
func (w Wave) asGentleAs(others ...Wave) bool {
	fate := map[string]int{}
	for _, other := range others {
		for _, step := range other.GetSteps() {
			fate[step.GetVm()] = max(fate[step.GetVm()], turnOf[step.GetAction()])
		}
	}
	return !slices.ContainsFunc(w.GetSteps(), func(step *droverv1.Step) bool { return turnOf[step.GetAction()] > fate[step.GetVm()] })
}

// carryOut takes a fleet to the state after a wave. A VM that was only stopped is back on its host by then.
func carryOut(fleet *scheduler.Fleet, steps []*droverv1.Step, reopened []string) error {
	s, command := fleet.State().Clone(), new(storev1.Command)
	for _, step := range steps {
		if step.GetTarget() == "" || step.GetPhase() == droverv1.StepPhase_STEP_PHASE_RUNNING {
			continue
		}
		vm := proto.CloneOf(s.VM(step.GetVm()))
		if vm.Status.Host = step.GetTarget(); step.GetAction() == relocate {
			placement := fleet.PlaceOn(&droverv1.VirtualMachine{Metadata: vm.GetMetadata(), Spec: vm.GetSpec()}, step.GetTarget())
			vm.Status.Cpu, vm.Status.MachineType, vm.Status.Reserved = placement.CPU.Proto(), placement.MachineType, placement.Requests.Proto()
		}
		command.Writes = append(command.Writes, &storev1.Write{Kind: state.KindVM, Name: step.GetVm(), Version: vm.GetMetadata().GetResourceVersion(), Object: object.Wrap(vm)})
	}
	for _, name := range reopened {
		if host := proto.CloneOf(s.Host(name).Object); host.GetSpec().GetUnschedulable() {
			host.Spec.Unschedulable = nil
			command.Writes = append(command.Writes, &storev1.Write{Kind: state.KindHost, Name: name, Version: host.GetMetadata().GetResourceVersion(), Object: object.Wrap(host)})
		}
	}
	// The plan took over what the hosts' drains had reserved.
	for _, step := range steps {
		drain := s.Get(state.KindDrain, step.GetSource())
		if drain != nil && !slices.ContainsFunc(command.GetWrites(), func(w *storev1.Write) bool { return w.GetKind() == state.KindDrain && w.GetName() == step.GetSource() }) {
			command.Writes = append(command.Writes, &storev1.Write{Kind: state.KindDrain, Name: step.GetSource(), Version: drain.GetMetadata().GetResourceVersion()})
		}
	}
	changes, err := s.Apply(command, nil)
	fleet.Follow(s, changes...)
	return err
}
