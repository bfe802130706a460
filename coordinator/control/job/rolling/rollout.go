package rolling

import (
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// stackBeforeWork returns the ID of the stack that a host had before this maintenance, or the earlier one that left it down.
func stackBeforeWork(h *state.Host) string {
	if change := h.Status().GetStackChange(); change != nil && labelledDown(h) {
		return change.GetFrom().GetId()
	}
	return string(h.StackID)
}

// noteUpgrade records a finished host whose stack the work has changed, for checkRollout. One host stands for its twins.
func (d *decision) noteUpgrade(host *droverv1.WaveHost) {
	stack := d.state.Host(host.GetName()).StackID
	isTwin := func(name string) bool { return d.state.Host(name) != nil && d.state.Host(name).StackID == stack }
	changed := host.GetStack() != "" && host.GetStack() != string(stack)
	if changed && !d.status.GetRolloutChecked() && !slices.ContainsFunc(d.status.GetUpgraded(), isTwin) {
		d.status.Upgraded = append(d.status.Upgraded, host.GetName())
	}
}

// uncheckedUpgrades returns the upgraded hosts that the last run with any of some hosts left unchecked, or failed on. Without them, a
// run that goes on from it would take one more wave down before it looked.
func uncheckedUpgrades(s *state.State, hosts []string) []string {
	var last *droverv1.Maintenance
	for run := range state.All[*droverv1.Maintenance](s) {
		shared := slices.ContainsFunc(run.GetStatus().GetDue(), func(name string) bool {
			_, found := slices.BinarySearch(hosts, name)
			return found
		})
		if shared && (last == nil || run.GetMetadata().GetResourceVersion() > last.GetMetadata().GetResourceVersion()) {
			last = run
		}
	}
	return last.GetStatus().GetUpgraded()
}

// checkRollout fails the run if giving the due hosts what the upgraded ones have would strand a guest, or make one one-way.
func (d *decision) checkRollout() {
	due := slices.DeleteFunc(slices.Clone(d.status.GetDue()), func(name string) bool { return stageOf(d.state.Host(name)) == "" })
	for _, name := range d.status.GetUpgraded() {
		like := d.state.Host(name)
		if like == nil {
			continue
		}
		rollout, _, err := planner.Rollout(d.state, like, due)
		switch {
		case err != nil:
			d.fail("cannot check the rest of the rollout against %s: %v", name, err)
			return
		case rollout.GetRisks() != nil && !d.spec.GetAllowStranding():
			first := rollout.GetRisks()[0]
			d.fail("upgrading the other hosts like %s would %s; see drover mobility --upgrade-like %[1]s, and to go on anyway, "+
				"give --resume --allow-stranding. For %[3]s: %s", name, harmOf(rollout), first.GetVm(), first.GetCause())
			return
		case rollout.GetRisks() != nil:
			d.note("StrandingAllowed", "going on, though upgrading the other hosts like "+name+" will "+harmOf(rollout))
			d.Event.Type = droverv1.EventType_EVENT_TYPE_WARNING
		}
		// An upgrade that has been taken back leaves nothing to check, and the next one is still the first.
		d.status.RolloutChecked = d.status.GetRolloutChecked() || rollout.GetHosts() != nil
	}
	d.status.Upgraded = nil
}

// harmOf names the guests that a rollout hinders, as in "strand db, and make web one-way".
func harmOf(rollout *droverv1.Rollout) string {
	const named = 10
	byEffect := map[droverv1.RolloutEffect][]string{}
	for _, risk := range rollout.GetRisks() {
		byEffect[risk.GetEffect()] = append(byEffect[risk.GetEffect()], risk.GetVm())
	}
	var clauses []string
	if vms := byEffect[planner.RolloutStrands]; vms != nil {
		clauses = append(clauses, "strand "+spelling.Some(vms, named))
	}
	if vms := byEffect[planner.RolloutOneWay]; vms != nil {
		clauses = append(clauses, "make "+spelling.Some(vms, named)+" one-way")
	}
	return strings.Join(clauses, ", and ")
}
