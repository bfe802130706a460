package rolling

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const zoneLabel = "topology.kubernetes.io/zone"

// hold is a reason for a run to wait.
type hold struct {
	reason string
	// endsByItself is set if the wait is for another run, or for work on disks. Any other lasts at most the health timeout.
	endsByItself bool
	// vms are those that must run again first.
	vms []string
}

func (d *decision) wait(h hold) {
	deadline := cmp.Or(d.status.GetWait().GetDeadline(), d.after(d.spec.GetHealthTimeout()))
	if h.endsByItself {
		deadline = nil
	} else if d.now.After(deadline.AsTime()) {
		d.fail("timed out after %s: %s", d.spec.GetHealthTimeout().AsDuration(), h.reason)
		return
	}
	d.report(jobRunning, h.reason)
	d.status.Wait = &droverv1.MaintenanceWait{Deadline: deadline, Vms: h.vms}
}

// others is what one run has to know about the rest of the cluster before it takes a host down.
type others struct {
	state        *state.State
	spec         *droverv1.MaintenanceSpec
	coordinators []*droverv1.Member
	// down has the hosts of the other runs' waves, and runOf the run of each.
	down  []string
	runOf map[string]*droverv1.Maintenance
	// draining is another run whose wave is being drained, or nil.
	draining *droverv1.Maintenance
}

func othersOf(s *state.State, run *droverv1.Maintenance, coordinators []*droverv1.Member) others {
	o := others{state: s, spec: run.GetSpec(), coordinators: coordinators, runOf: map[string]*droverv1.Maintenance{}}
	for other := range Active(s) {
		if other.GetMetadata().GetName() == run.GetMetadata().GetName() {
			continue
		}
		for _, host := range hostsDown(other) {
			o.down = append(o.down, host)
			o.runOf[host] = other
		}
		if HostsIn(other, Draining) != nil {
			o.draining = other
		}
	}
	return o
}

// holdOn returns why a host may not go down now, or nil.
func (o others) holdOn(host string) *hold {
	h := o.state.Host(host)
	switch {
	case o.draining != nil:
		// Runs drain in turn, because a run can count only the stops of another that have already happened.
		return &hold{reason: "waiting for the drains of " + object.Describe(o.draining), endsByItself: true}
	case stageOf(h) == stageServiced || labelledDown(h) && !o.hasHealthyCoordinator(host):
		return nil
	case labelledDown(h):
		// An earlier run left it before its work was done, and its coordinator still runs.
		return o.holdOnCoordinator(host)
	}
	if h := o.holdOnCoordinator(host); h != nil {
		return h
	}
	zone, _ := labelOf(h, zoneLabel)
	for _, other := range o.down {
		if otherZone, _ := labelOf(o.state.Host(other), zoneLabel); otherZone != zone && !o.spec.GetAcrossZones() {
			return o.holdFor(other, "which is in another zone than "+host)
		}
	}
	return nil
}

func (o others) hasHealthyCoordinator(host string) bool {
	return slices.ContainsFunc(o.coordinators, func(m *droverv1.Member) bool { return m.GetName() == host && m.GetHealth().GetHealthy() })
}

// holdOnCoordinator protects the quorum. A host with a coordinator's name is assumed to run that coordinator.
func (o others) holdOnCoordinator(host string) *hold {
	if !slices.ContainsFunc(o.coordinators, func(m *droverv1.Member) bool { return m.GetName() == host }) {
		return nil
	}
	voters, healthyVoters := 0, 0
	var unhealthy []string
	for _, member := range o.coordinators {
		name := member.GetName()
		if member.GetVoter() {
			voters++
		}
		switch {
		case name == host:
		case o.runOf[name] != nil:
			return o.holdFor(name, "which runs a coordinator, as does "+host)
		case labelledDown(o.state.Host(name)):
			return &hold{reason: fmt.Sprintf("%s runs a coordinator, and so does %s, whose maintenance is unfinished", host, name)}
		case !member.GetVoter():
		case member.GetHealth().GetHealthy():
			healthyVoters++
		default:
			unhealthy = append(unhealthy, name)
		}
	}
	// One or two coordinators lose their quorum in any case, so only an unhealthy one is waited for.
	if unhealthy != nil && healthyVoters <= voters/2 {
		return &hold{
			reason: fmt.Sprintf("%s runs a coordinator, and the quorum needs it until %s is healthy", host, spelling.List(unhealthy, "or")),
		}
	}
	return nil
}

// holdOnWave keeps runs from together taking every host out of service.
func (o others) holdOnWave(wave []string) *hold {
	takesNewHost := slices.ContainsFunc(wave, func(name string) bool { return !labelledDown(o.state.Host(name)) })
	if o.down == nil || o.spec.GetAllAtOnce() || !takesNewHost {
		return nil
	}
	for h := range o.state.Hosts() {
		if h.Ready() && !cordoned(h) && !slices.Contains(wave, h.Name) {
			return nil
		}
	}
	return o.holdFor(o.down[0], "because no host would be left in service")
}

// holdForRoom returns a hold if another run has hosts down that could take VMs once they are back.
func (o others) holdForRoom() *hold {
	if o.down == nil {
		return nil
	}
	return o.holdFor(o.down[0], "because the next host cannot be emptied now")
}

func (o others) holdFor(host, why string) *hold {
	return &hold{reason: fmt.Sprintf("waiting for %s to finish %s, %s", object.Describe(o.runOf[host]), host, why), endsByItself: true}
}

// willRestart reports whether every one of some stopped VMs waits for a host that another run will uncordon.
func (o others) willRestart(vms []string) bool {
	for _, vm := range vms {
		host := o.state.VM(vm).GetStatus().GetEviction().GetHost()
		if o.runOf[host] == nil || keepsCordon(o.state.Host(host)) {
			return false
		}
	}
	return true
}

// Stale reports whether a step that was decided on an earlier state must be decided again. It is cheap enough for the
// leader's turn, where it is the last check before hosts go down.
func (step *Step) Stale(s *state.State) bool {
	meta := step.Run.GetMetadata()
	stored := state.Setting[*droverv1.Maintenance](s, meta.GetName())
	if stored.GetMetadata().GetResourceVersion() != meta.GetResourceVersion() {
		return true
	}
	if !step.opensWave {
		return false
	}
	others := othersOf(s, step.Run, step.coordinators)
	wave := hostsDown(step.Run)
	return others.holdOnWave(wave) != nil || slices.ContainsFunc(wave, func(host string) bool { return others.holdOn(host) != nil })
}
