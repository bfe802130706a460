package restore

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxObstacles keeps a host within the size of a log entry.
const maxObstacles = 20

// Surveyed returns the hosts whose survey waits for something other than their own report.
func Surveyed(s *state.State) (hosts []string) {
	for h := range s.Hosts() {
		if survey := h.Status().GetSurvey(); len(survey.GetObstacles()) > 0 || survey != nil && !s.Restoring() {
			hosts = append(hosts, h.Name)
		}
	}
	return hosts
}

// TakeInventory makes the cluster agree with the domains that a surveyed host has. It reports unfinished after any
// change to the survey, because the host's phase is updated only when its report is applied again.
func TakeInventory(t *txn.Turn, host string, inventory *nodev1.Inventory) (unfinished bool, err error) {
	if inventory.GetEpoch() != t.State().Term().GetEpoch() {
		return false, nil
	}
	before := t.State().Host(host).Status().GetSurvey()
	survey := &droverv1.Survey{Answered: true, Revoked: before.GetRevoked(), Obstacles: slices.Clone(inventory.GetProblems())}
	noteStrays(t, host, survey, inventory)
	if unfinished, err := t.EachStep(reconcile(t, host, survey, inventory.GetVms())); unfinished || err != nil {
		return unfinished, err
	}
	survey.Obstacles = survey.GetObstacles()[:min(len(survey.GetObstacles()), maxObstacles)]
	for i, obstacle := range survey.GetObstacles() {
		survey.Obstacles[i] = txn.ClipTo(obstacle, 500)
	}
	if len(survey.GetObstacles()) == 0 && !t.State().Restoring() {
		survey = nil
	} else if proto.Equal(survey, before) {
		return false, nil
	}
	return true, t.Decide(func(d *txn.Draft) error { hostctl.EditOrCreate(d, host).Status.Survey = survey; return nil })
}

// reconcile returns a step for each VM that the host has, or was thought to have.
func reconcile(t *txn.Turn, host string, survey *droverv1.Survey, found []*droverv1.VirtualMachine) (steps []func(*txn.Draft)) {
	here, elsewhere := map[string]*droverv1.VirtualMachine{}, map[string]string(nil)
	for _, vm := range found {
		here[vm.GetMetadata().GetUid()] = vm
	}
	for vm := range t.State().VMsOn(host) {
		if here[vm.GetMetadata().GetUid()] == nil && t.State().Restoring() {
			steps = append(steps, func(d *txn.Draft) { forgetHost(txn.Edit(d, vm)) })
		}
	}
	for _, vm := range found {
		uid, name := vm.GetMetadata().GetUid(), vm.GetMetadata().GetName()
		if t.State().VM(name).GetMetadata().GetUid() != uid {
			// A domain that was released and adopted again may have another name.
			if elsewhere == nil {
				elsewhere = namesByUID(t)
			}
			if known := elsewhere[uid]; known != "" {
				name = known
			}
		}
		steps = append(steps, func(d *txn.Draft) {
			if obstacle := takeInDomain(d, host, name, vm, survey); obstacle != "" {
				survey.Obstacles = append(survey.Obstacles, obstacle)
			}
		})
	}
	return steps
}

func namesByUID(t *txn.Turn) map[string]string {
	names := map[string]string{}
	for vm := range t.State().VMs() {
		names[vm.GetMetadata().GetUid()] = vm.GetMetadata().GetName()
	}
	return names
}

// takeInDomain gives one domain of a surveyed host its VM, or says why it cannot.
func takeInDomain(d *txn.Draft, host, name string, found *droverv1.VirtualMachine, survey *droverv1.Survey) (obstacle string) {
	uid, stored := found.GetMetadata().GetUid(), d.State().VM(name)
	if stored.GetMetadata().GetUid() != uid {
		stored = nil
	}
	sameBoot := proto.Equal(stored.GetStatus().GetPlacementTime(), found.GetStatus().GetArrivalTime())
	switch status := stored.GetStatus(); {
	case status.GetMigration() != "" || stored != nil && d.State().Unsettled(name, host) != nil:
		return "a migration of " + name + " has yet to end"
	case status.GetHost() == host:
		if status.GetPhase() == vmctl.Unknown {
			vmctl.ClearUnknown(txn.Edit(d, stored))
		}
		return ""
	case object.Departure(stored) != nil:
		return "" // once the survey is over it is a stray, and may be followed
	case status.GetHost() != "" && survey.GetRevoked() && !d.State().Restoring() && !sameBoot:
		survey.StaleVms = append(survey.StaleVms, uid)
		return fmt.Sprintf("its copy of %s is being destroyed, as that VM is now on %s", name, status.GetHost())
	case status.GetHost() != "":
		return fmt.Sprintf("%s is on %s too; remove the stale copy with virsh destroy %s", name, status.GetHost(), uid)
	default:
		return takeBack(d, host, name, found, stored)
	}
}

// noteStrays lists the ends of migrations that the cluster knows nothing of.
func noteStrays(t *txn.Turn, host string, survey *droverv1.Survey, inventory *nodev1.Inventory) {
	known := slices.Collect(t.State().MigrationsOn(host))
	for i, h := range inventory.GetHandovers()[:min(len(inventory.GetHandovers()), len(inventory.GetStages()))] {
		stray := &droverv1.StrayMigration{Uid: h.GetId(), Peer: h.GetPeer()}
		switch inventory.GetStages()[i] {
		case nodev1.Stage_STAGE_KEPT, nodev1.Stage_STAGE_REFUSED:
			stray.Stayed = true
		case nodev1.Stage_STAGE_ARRIVED:
			stray.Moved, stray.Arrived = true, true
		case nodev1.Stage_STAGE_LOST:
			stray.Moved = true
		case nodev1.Stage_STAGE_RELEASED, nodev1.Stage_STAGE_WRITTEN_OFF:
		case nodev1.Stage_STAGE_MAY_HAVE_RUN, nodev1.Stage_STAGE_PULLING:
			stray.Moved, stray.Open = true, true
		default:
			stray.Open = true
		}
		if stray.GetOpen() {
			survey.Obstacles = append(survey.Obstacles,
				fmt.Sprintf("a migration of %s between it and %s has yet to end", h.GetVm().GetName(), h.GetPeer()))
		}
		if !slices.ContainsFunc(known, func(m *droverv1.Migration) bool { return m.GetMetadata().GetUid() == h.GetId() && !object.Ended(m) }) {
			survey.Migrations = append(survey.Migrations, stray)
		}
	}
}

// SurveyOrder tells a surveyed host which stale guests to destroy. For each migration that the cluster has no record
// of, it passes on what the other host has reported.
func SurveyOrder(s *state.State, survey *droverv1.Survey) *nodev1.SurveyOrder {
	order := &nodev1.SurveyOrder{Destroy: survey.GetStaleVms()}
	for _, stray := range survey.GetMigrations() {
		if !stray.GetOpen() {
			continue
		}
		word, peer := &nodev1.Handover{Id: stray.GetUid(), Stray: true}, s.Host(stray.GetPeer())
		order.Strays = append(order.Strays, word)
		if peer == nil {
			word.WriteOff = !s.Restoring()
			continue
		}
		theirs := peer.Status().GetSurvey()
		word.WriteOff = peer.Fenced() || theirs.GetAnswered() || theirs == nil && !s.Restoring()
		for _, end := range theirs.GetMigrations() {
			if end.GetUid() != stray.GetUid() {
				continue
			}
			word.WriteOff, word.Arrived = peer.Fenced() || !end.GetOpen(), end.GetArrived()
			if end.GetStayed() {
				word.Verdict = migration.Stayed
			} else if end.GetMoved() {
				word.Verdict = migration.Moved
			}
		}
	}
	return order
}
