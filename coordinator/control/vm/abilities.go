package vm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	directoryPool = droverv1.PoolType_POOL_TYPE_DIRECTORY
	cephPool      = droverv1.PoolType_POOL_TYPE_RBD
	lunPool       = droverv1.PoolType_POOL_TYPE_LUNS
)

// ability is something that only some types of pool can do.
type ability struct {
	what string
	// types has those that can.
	types []droverv1.PoolType
}

var (
	makesVolumes   = ability{"make a volume", []droverv1.PoolType{directoryPool, cephPool}}
	growsVolumes   = ability{"grow a volume", []droverv1.PoolType{directoryPool, cephPool}}
	takesSnapshots = ability{"take a snapshot", []droverv1.PoolType{directoryPool, cephPool}}
	clonesLive     = ability{"be cloned from while the guest runs", []droverv1.PoolType{directoryPool, cephPool}}
	leavesLive     = ability{"be moved from while the guest runs", []droverv1.PoolType{directoryPool, cephPool}}
	holdsQCOW2     = ability{"hold a qcow2 disk", []droverv1.PoolType{directoryPool}}
	holdsVariables = ability{"hold UEFI variables or the state of a TPM", []droverv1.PoolType{directoryPool}}
	holdsBackups   = ability{"hold backups", []droverv1.PoolType{directoryPool}}
	movesSnapshots = ability{"move a disk that has snapshots; delete those first", []droverv1.PoolType{directoryPool}}
)

// check refuses by name a pool of a host that lacks the ability. A pool whose type is unknown is left to its agent.
func (a ability) check(h *state.Host, pools ...string) error {
	for _, name := range pools {
		if poolType := h.Pool(name).GetType(); poolType != 0 && !slices.Contains(a.types, poolType) {
			return fmt.Errorf("pool %s is of the type %s, which cannot %s", name, spelling.Of(poolType), a.what)
		}
	}
	return nil
}

// checkAbilities returns an error unless a host's pools can do what some work needs.
func checkAbilities(h *state.Host, vm *droverv1.VirtualMachine, action *droverv1.OperationAction, work *droverv1.DiskWork) error {
	spec, running := object.RunningSpec(vm), vm.GetStatus().GetHost() != ""
	own, disk := poolsOf(spec.GetDisks()), changedDisk(spec, action)
	only := func(applies bool, err error) error {
		if applies {
			return err
		}
		return nil
	}
	switch a := action.GetKind().(type) {
	case *droverv1.OperationAction_GrowDisk:
		return growsVolumes.check(h, disk.GetPool())
	case *droverv1.OperationAction_MoveDisk:
		to := a.MoveDisk.GetPool()
		return cmp.Or(makesVolumes.check(h, to), only(running, leavesLive.check(h, disk.GetPool())),
			only(a.MoveDisk.GetFormat() == diskimage.QCOW2, holdsQCOW2.check(h, to)),
			only(object.StateFileIn(spec, disk) != "", holdsVariables.check(h, to)),
			only(snapshotWith(vm, object.VolumeName(disk)) != nil, movesSnapshots.check(h, disk.GetPool(), to)))
	case *droverv1.OperationAction_AttachDisk:
		return only(a.AttachDisk.GetFormat() == diskimage.QCOW2, holdsQCOW2.check(h, work.GetPool()))
	case *droverv1.OperationAction_CreateSnapshot:
		return takesSnapshots.check(h, own...)
	case *droverv1.OperationAction_Clone:
		return cmp.Or(only(running && a.Clone.GetSnapshot() == "", clonesLive.check(h, own...)),
			only(work.GetPool() == "", makesVolumes.check(h, own...)), makesVolumes.check(h, work.GetPool()))
	case *droverv1.OperationAction_BackUp:
		return holdsBackups.check(h, work.GetPool())
	case *droverv1.OperationAction_RestoreBackup:
		return makesVolumes.check(h, own...)
	default:
		return nil
	}
}

// typeOfPool returns what the hosts that have a pool say that it is.
func typeOfPool(s *state.State, name string) droverv1.PoolType {
	for h := range s.Hosts() {
		if poolType := h.Pool(name).GetType(); poolType != 0 {
			return poolType
		}
	}
	return 0
}

// checkLUNs returns an error if some disk is a LUN that another VM has through a pool of another name. Nothing else would keep
// two hosts from writing to it.
func checkLUNs(d *txn.Draft, vm string, disks ...*droverv1.Disk) error {
	for _, disk := range disks {
		if !state.IsWWN(disk.GetVolume()) || typeOfPool(d.State(), disk.GetPool()) != lunPool {
			continue
		}
		others := slices.Collect(d.State().VMs())
		for _, name := range d.Created(state.KindVM) {
			created, _ := d.Find(state.KindVM, name).(*droverv1.VirtualMachine)
			others = append(others, created)
		}
		for _, other := range others {
			has := slices.Concat(other.GetSpec().GetDisks(), object.RunningSpec(other).GetDisks())
			if workOf(other) != nil {
				has = append(has, attached(actionOf(other).GetAttachDisk()))
			}
			same := func(theirs *droverv1.Disk) bool { return theirs.GetVolume() == disk.GetVolume() }
			if name := other.GetMetadata().GetName(); name != vm && slices.ContainsFunc(has, same) {
				return apierror.New(apierror.InUse, "VM %s cannot have the LUN %s, which belongs to VM %s", vm, disk.GetVolume(), name)
			}
		}
	}
	return nil
}
