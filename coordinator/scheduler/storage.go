package scheduler

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/scheduler/index"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Storage is the rule that a host must reach all of a VM's volumes, or have room for copies.
const Storage Rule = "storage"

// poolNeed is a pool that a VM uses.
type poolNeed struct {
	name     string
	hasDisks bool
	// id is the storage that the disks are in, once that is settled. A kernel is only read, so any
	// pool of the name will do for it.
	id    string
	local bool
	size  quantity.Bytes
}

func (v *subject) poolNeeds() []poolNeed {
	var needs []poolNeed
	add := func(need poolNeed) {
		if need.name != "" && !slices.ContainsFunc(needs, func(other poolNeed) bool { return other.name == need.name }) {
			needs = append(needs, need)
		}
	}
	for _, disk := range object.Written(v.hardware) {
		pool := v.poolOf(disk.GetPool())
		need := poolNeed{name: disk.GetPool(), hasDisks: true, id: pool.GetId(), local: pool.GetLocal()}
		if need.local {
			need.size, _ = quantity.ParseBytes(pool.GetSize())
		}
		add(need)
	}
	for _, file := range v.needs.GetFiles() {
		add(poolNeed{name: file.GetPool()})
	}
	return needs
}

func (v *subject) poolOf(name string) *droverv1.Pool {
	for _, pool := range v.status.GetPools() {
		if pool.GetName() == name {
			return pool
		}
	}
	if v.migrating() {
		return v.source.Pool(name)
	}
	return nil
}

// diskPools returns the storage that holds the VM's disks once it is on a host.
func (v *subject) diskPools(h *host) (pools []*droverv1.Pool) {
	for _, need := range v.pools {
		if pool := h.Pool(need.name); need.hasDisks && pool != nil {
			pools = append(pools, &droverv1.Pool{Name: need.name, Id: pool.GetId(), Local: pool.GetLocal(), Size: v.poolOf(need.name).GetSize()})
		}
	}
	return pools
}

// CopiedPools returns the pools of a host into which a VM's disks have to be copied.
func (f *Fleet) CopiedPools(vm *droverv1.VirtualMachine, host string) []*droverv1.Pool {
	v := f.subjectAlone(vm)
	return slices.DeleteFunc(v.diskPools(f.index.Host(host)), func(pool *droverv1.Pool) bool {
		return compatible(pool.GetId(), v.poolOf(pool.GetName()).GetId())
	})
}

// copiesDisks is true of a VM that a migration moves, and not of one that only boots.
func (v *subject) copiesDisks() bool { return v.migrating() || v.status.GetMigration() != "" }

// poolFault is what is wrong with a host's pool.
type poolFault int

const (
	noFault poolFault = iota
	noPool
	otherStorage
	noSpace
)

func (v *subject) faultOf(h *host, need poolNeed) poolFault {
	switch pool := h.Pool(need.name); {
	case pool == nil && (h.Reported() || len(h.Status().GetPools()) > 0):
		return noPool
	case compatible(need.id, pool.GetId()):
		return noFault
	case !need.local || !pool.GetLocal() || !v.copiesDisks():
		return otherStorage
	default:
		if free, err := quantity.ParseBytes(pool.GetFree()); err == nil && free < need.size {
			return noSpace
		}
		return noFault
	}
}

var storageFilter = filter{
	rule:    Storage,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		return !slices.ContainsFunc(v.pools, func(need poolNeed) bool { return v.faultOf(h, need) != noFault })
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, need := range v.pools {
			switch v.faultOf(h, need) {
			case noFault:
			case noPool:
				reasons = append(reasons, whyNoPool(h, need.name))
			case otherStorage:
				reasons = append(reasons, fmt.Sprintf("its pool %s is not the storage that holds the VM's disks", need.name))
			case noSpace:
				reasons = append(reasons,
					fmt.Sprintf("its pool %s has %s free, and the VM's disks take %d MiB", need.name, h.Pool(need.name).GetFree(), need.size.WholeMiB()))
			}
		}
		return reasons
	},
	brief: briefly("lack the VM's storage"),
}

// onceRunning returns the subject as it will be once it runs. Its local disks can then be copied, and its discs
// ejected, so neither ties it to one host.
func (v *subject) onceRunning() *subject {
	free := *v
	free.pools = slices.Clone(v.pools)
	if v.needs != nil {
		free.needs = proto.CloneOf(v.needs)
		free.needs.Files = nil
	}
	for i, need := range free.pools {
		if need.local {
			free.pools[i].id = ""
		}
	}
	return &free
}

func whyNoPool(h *host, name string) string {
	for _, problem := range h.Status().GetPoolProblems() {
		if problem.GetPool() == name {
			return fmt.Sprintf("its pool %s cannot be used: %s", name, problem.GetMessage())
		}
	}
	return "it has no pool " + name
}

// copySpace returns the pool space that the VM's disks need if it moves to a host. It is nil if none is copied.
func (v *subject) copySpace(h *host) (space state.Amounts) {
	// An older agent's free space falls while a copy arrives, so a reservation would count the copy twice.
	if h.Level() < version.Operations {
		return nil
	}
	for _, need := range v.pools {
		if v.copies(need) && !compatible(need.id, h.Pool(need.name).GetId()) {
			space = space.Plus(state.Amounts{state.PoolSpace(need.name): int64(need.size)})
		}
	}
	return space
}

func (v *subject) copies(need poolNeed) bool { return need.local && need.size > 0 && v.copiesDisks() }

// CopySpace returns the pool space that a move of a VM to a host has to reserve there.
func (f *Fleet) CopySpace(vm *droverv1.VirtualMachine, host string) state.Amounts {
	return f.subjectAlone(vm).copySpace(f.index.Host(host))
}

// crowdedOut reports whether a host's pool would have space for the VM's disks, if other moves had not reserved it.
func (v *subject) crowdedOut(h *host, need poolNeed) bool {
	space := state.PoolSpace(need.name)
	return h.Reserved[space] > 0 && v.faultOf(h, need) == noFault && v.copySpace(h)[space] > max(h.Left(space), 0)
}

// poolSpaceFilter is apart from storageFilter because reservations come and go, so its verdicts cannot be kept.
var poolSpaceFilter = filter{
	rule:    Storage,
	applies: func(v *subject) bool { return slices.ContainsFunc(v.pools, v.copies) },
	passes: func(v *subject, h *host) bool {
		return len(h.Reserved) == 0 || !slices.ContainsFunc(v.pools, func(need poolNeed) bool { return v.crowdedOut(h, need) })
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, need := range v.pools {
			if v.crowdedOut(h, need) {
				reserved := quantity.Bytes(h.Reserved[state.PoolSpace(need.name)])
				reasons = append(reasons,
					fmt.Sprintf("its pool %s has %s free, other moves have reserved %d MiB of that, and the VM's disks take %d MiB",
						need.name, h.Pool(need.name).GetFree(), reserved.WholeMiB(), need.size.WholeMiB()))
			}
		}
		return reasons
	},
	brief: briefly("have too little pool space left"),
}

// arrivalOn returns the resident that the VM would be on the target of a move.
func (v *subject) arrivalOn(h *host, size quantity.Resources) *resident {
	r := index.NewResident(v.vm, h, index.Arriving, size)
	r.Amounts = v.copySpace(h)
	return r
}
