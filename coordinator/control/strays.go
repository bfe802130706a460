package control

import (
	"fmt"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"

	"google.golang.org/protobuf/proto"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// straysOf returns what is stored of the domains that a host has reported as not its own. The cluster
// may know better, as the report may be older than an assignment.
func (t *Turn) straysOf(host string, report *nodev1.Report) (domains []*droverv1.StrayDomain) {
	for _, stray := range report.GetStrays() {
		if domain := stray.GetDomain(); !t.state.Accounts(host, t.state.VMWithUID(domain.GetUuid())) {
			domains = append(domains, &droverv1.StrayDomain{Name: domain.GetName(), Uuid: domain.GetUuid(), State: domain.GetState(), Obstacle: clipTo(domain.GetObstacle(), 300)})
		}
	}
	return domains
}

// judgeStrays returns a step for each VM that a host has a domain of and does not own, or had before a report.
func (t *Turn) judgeStrays(host string, before *state.Host, report *nodev1.Report) (steps []func(*draft)) {
	marks := map[string]*droverv1.VirtualMachine{}
	for _, stray := range report.GetStrays() {
		marks[stray.GetDomain().GetUuid()] = stray.GetVm()
	}
	domains := t.state.Host(host).Unowned()
	if before != nil && before.Object != t.state.Host(host).Object {
		domains = slices.Concat(domains, before.Unowned())
	}
	for _, domain := range domains {
		steps = append(steps, func(d *draft) {
			stored := d.state.VMWithUID(domain.GetUuid())
			if stored != nil && !d.state.Accounts(host, stored) && !d.followGuest(stored, host, marks[domain.GetUuid()]) {
				d.showConflict(copyOf(d, stored))
			}
		})
	}
	return steps
}

// followGuest gives a VM to the host that its guest runs on. That is done only if its own host has
// said that the guest is gone, no other has it, and the storage is the same.
func (d *draft) followGuest(stored *droverv1.VirtualMachine, host string, found *droverv1.VirtualMachine) bool {
	status, sightings := stored.GetStatus(), d.state.Sightings(stored)
	switch {
	case found.GetStatus() == nil || len(sightings) != 1 || sightings[0].Host.Name != host || obstacleOf(stored, sightings[0]) != "":
		return false
	case status.GetRollCall() != 0 || status.GetMigration() != "" || status.GetDisposal() == release || status.GetDisposal() == deletingDisks || d.state.Restoring():
		return false
	case status.GetHost() == "":
		found = proto.CloneOf(found)
		found.Status.Followed = true
		return d.takeBack(host, stored.GetMetadata().GetName(), found, stored) == ""
	case object.Departure(stored) == nil || !d.ready(status.GetHost()):
		return false
	}
	vm := copyOf(d, stored)
	d.warn(vm, "Followed", "it was moved from %s to %s through libvirt, and is managed there", status.GetHost(), host)
	vm.Status.Conditions = slices.DeleteFunc(vm.Status.Conditions, func(c *droverv1.Condition) bool {
		return c.GetType() == left || c.GetType() == saved || c.GetType() == conflict
	})
	if outstanding(status) {
		d.endRequest(vm, "the guest left "+status.GetHost()+", so it may or may not have been done")
	}
	d.arrive(vm, host)
	if vm.Status.Followed = true; state.Wanted(vm) {
		vm.Status.Phase = running // an eviction may have been stopping it
	}
	return true
}

// obstacleOf says what keeps a VM from a host that has its domain, or returns "".
func obstacleOf(vm *droverv1.VirtualMachine, s state.Sighting) string {
	for _, pool := range vm.GetStatus().GetPools() {
		if s.Host.Pool(pool.GetName()).GetId() != pool.GetId() {
			return fmt.Sprintf("its pool %s is not the storage that holds the VM's disks", pool.GetName())
		}
	}
	return s.Domain.GetObstacle()
}

// showConflict keeps the condition in step with where a VM's domain has been seen.
func (d *draft) showConflict(vm *droverv1.VirtualMachine) {
	var clauses []string
	for _, s := range d.state.Sightings(vm) {
		switch name := s.Domain.GetName(); s.Domain.GetState() {
		case droverv1.StrayState_STRAY_STATE_IN_TRANSIT:
			clauses = append(clauses, fmt.Sprintf("libvirt is migrating, starting or restoring it on %s", s.Host.Name))
		case droverv1.StrayState_STRAY_STATE_DEFINED:
			clauses = append(clauses, fmt.Sprintf("%s has a definition that could start it a second time; run virsh undefine --keep-nvram %s there", s.Host.Name, name))
		default:
			clause := fmt.Sprintf("it runs on %s, which does not own it", s.Host.Name)
			if obstacle := obstacleOf(vm, s); obstacle != "" {
				clause += " and cannot, as " + obstacle
			}
			clauses = append(clauses, clause+"; move it back with virsh, or end the copy that you do not want with virsh destroy "+name)
		}
	}
	d.setCondition(vm, conflict, strings.Join(clauses, ". "))
}

// Revisited returns the hosts whose reports wait for something other than those hosts: a survey, or a
// guest that may come to be followed. The leader takes those in again at each tick, and instructs them again.
func Revisited(s *state.State) []string {
	hosts := Surveyed(s)
	for h := range s.HostsWithStrays() {
		hosts = append(hosts, h.Name)
	}
	return hosts
}

// Reopens reports whether something that was set aside in the reports of the HostsConcerned may count after a change.
func Reopens(change state.Change) bool {
	vm, _ := change.After.(*droverv1.VirtualMachine)
	return change.Kind == state.KindMigration || object.Departure(vm) != nil
}
