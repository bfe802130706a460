package vm

import (
	"fmt"
	"strings"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// ObstacleOf says why a VM cannot be given to a host on which its domain has been seen, or returns "".
func ObstacleOf(vm *droverv1.VirtualMachine, s state.Sighting) string {
	for _, pool := range vm.GetStatus().GetPools() {
		if s.Host.Pool(pool.GetName()).GetId() != pool.GetId() {
			return fmt.Sprintf("its pool %s is not the storage that holds the VM's disks", pool.GetName())
		}
	}
	return s.Domain.GetObstacle()
}

// ShowConflict sets or clears the condition Conflict, according to where else a VM's domain has been seen.
func ShowConflict(d *txn.Draft, vm *droverv1.VirtualMachine) {
	var clauses []string
	for _, s := range d.State().Sightings(vm) {
		switch name := s.Domain.GetName(); s.Domain.GetState() {
		case droverv1.StrayState_STRAY_STATE_IN_TRANSIT:
			clauses = append(clauses, fmt.Sprintf("libvirt is migrating, starting or restoring it on %s", s.Host.Name))
		case droverv1.StrayState_STRAY_STATE_DEFINED:
			clauses = append(clauses,
				fmt.Sprintf("%s has a definition that could start it a second time; run virsh undefine --keep-nvram %s there", s.Host.Name, name))
		default:
			clause := fmt.Sprintf("it runs on %s, which does not own it", s.Host.Name)
			if obstacle := ObstacleOf(vm, s); obstacle != "" {
				clause += " and cannot, as " + obstacle
			}
			clauses = append(clauses, clause+"; move it back with virsh, or end the copy that you do not want with virsh destroy "+name)
		}
	}
	SetCondition(d, vm, Conflict, strings.Join(clauses, ". "))
}
