package restore

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/pinning"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// JudgeStrays returns a step for each VM whose domain is on a host that does not own it, or was there before this
// report.
func JudgeStrays(t *txn.Turn, host string, before *state.Host, report *nodev1.Report) (steps []func(*txn.Draft)) {
	marks := map[string]*droverv1.VirtualMachine{}
	for _, stray := range report.GetStrays() {
		marks[stray.GetDomain().GetUuid()] = stray.GetVm()
	}
	domains := t.State().Host(host).Unowned()
	if before != nil && before.Object != t.State().Host(host).Object {
		domains = slices.Concat(domains, before.Unowned())
	}
	for _, domain := range domains {
		steps = append(steps, func(d *txn.Draft) {
			stored := d.State().VMWithUID(domain.GetUuid())
			if stored != nil && !d.State().Expects(host, stored) && !followGuest(d, stored, host, marks[domain.GetUuid()]) {
				vmctl.ShowConflict(d, txn.Edit(d, stored))
			}
		})
	}
	return steps
}

// followGuest gives a VM to the host that its guest runs on. That is done only if its own host has
// said that the guest is gone, no other has it, and the storage is the same.
func followGuest(d *txn.Draft, stored *droverv1.VirtualMachine, host string, found *droverv1.VirtualMachine) bool {
	status, sightings := stored.GetStatus(), d.State().Sightings(stored)
	switch {
	case found.GetStatus() == nil || len(sightings) != 1 || sightings[0].Host.Name != host || vmctl.ObstacleOf(stored, sightings[0]) != "":
		return false
	case status.GetRollCall() != 0 || status.GetMigration() != "" || d.State().Restoring(),
		status.GetDisposal() == vmctl.Releasing || status.GetDisposal() == vmctl.DeletingDisks:
		return false
	case status.GetHost() == "":
		found = proto.CloneOf(found)
		found.Status.Followed = true
		return takeBack(d, host, stored.GetMetadata().GetName(), found, stored) == ""
	case object.Departure(stored) == nil || !d.HostReady(status.GetHost()):
		return false
	}
	vm := txn.Edit(d, stored)
	d.Warn(vm, "Followed", "it was moved from %s to %s through libvirt, and is managed there", status.GetHost(), host)
	vm.Status.Conditions = slices.DeleteFunc(vm.Status.Conditions, func(c *droverv1.Condition) bool {
		return c.GetType() == vmctl.Left || c.GetType() == vmctl.Saved || c.GetType() == vmctl.Conflict
	})
	vmctl.GiveUpOperation(d, vm, "the guest left "+status.GetHost())
	repin(d, vm, host)
	vmctl.Arrive(d, vm, host)
	vm.Status.Followed = true
	if state.Wanted(vm) {
		vm.Status.Phase = vmctl.Running // an eviction may have been stopping it
	}
	return true
}

// repin gives a guest that libvirt has moved the CPUs that are free on its new host. Its memory stays in the nodes that it had by number.
func repin(d *txn.Draft, vm *droverv1.VirtualMachine, host string) {
	if len(vm.GetStatus().GetPinning().GetNodes()) == 0 {
		return
	}
	bare := proto.CloneOf(vm.GetStatus().GetPinning())
	for _, node := range bare.GetNodes() {
		node.Cpus, node.Memory = nil, 0
	}
	if pinned, lack := d.Parts(host).Resize(bare, pinning.DemandOf(object.RunningSpec(vm))); lack == "" {
		vm.Status.Pinning = pinned
	} else {
		d.Warn(vm, "Overbooked", "it keeps its pinning on %s, which other guests may share, as %s; migrate or restart it", host, lack)
	}
}

// Revisited returns the hosts whose last report may lead to something new without the host reporting again: those with
// a survey, and those with a guest that may yet be followed. The leader applies their reports again at each tick.
func Revisited(s *state.State) []string {
	hosts := Surveyed(s)
	for h := range s.HostsWithStrays() {
		hosts = append(hosts, h.Name)
	}
	return hosts
}

// Reopens reports whether a change can give new meaning to the last reports of the hosts that it concerns.
func Reopens(change state.Change) bool {
	vm, _ := change.After.(*droverv1.VirtualMachine)
	return change.Kind == state.KindMigration || object.Departure(vm) != nil
}
