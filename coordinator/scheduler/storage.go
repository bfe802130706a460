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
	// size is what a copy of the disks takes, and fresh what those take that the boot has to make.
	size, fresh quantity.Bytes
	// wwns is the result of state.WWNs.
	wwns string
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
		if !v.copiesDisks() {
			need.fresh = v.state.NewSpace(v.vm, need.name)
		}
		need.wwns = state.WWNs(v.hardware, need.name)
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
	noLUN
)

func (v *subject) faultOf(h *host, need poolNeed) poolFault {
	switch pool := h.Pool(need.name); {
	case pool == nil && (h.Reported() || len(h.Status().GetPools()) > 0):
		return noPool
	case state.MissingLUN(pool, need.wwns) != "":
		return noLUN
	case !compatible(need.id, pool.GetId()) && (!need.local || !pool.GetLocal() || !v.copiesDisks()):
		return otherStorage
	case need.spaceIn(pool) > 0 && int64(need.spaceIn(pool)) > h.Offers(state.PoolSpace(need.name)):
		return noSpace
	default:
		return noFault
	}
}

// spaceIn returns what the VM's disks would newly take in a pool that can have them. Only a local pool's space is known.
func (need poolNeed) spaceIn(pool *droverv1.Pool) quantity.Bytes {
	if !compatible(need.id, pool.GetId()) {
		return need.size
	} else if pool.GetLocal() {
		return need.fresh
	}
	return 0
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
				reasons = append(reasons, fmt.Sprintf("its pool %s has %s free, and the VM's disks take %d MiB",
					need.name, h.Pool(need.name).GetFree(), need.spaceIn(h.Pool(need.name)).WholeMiB()))
			case noLUN:
				reasons = append(reasons, "its pool "+need.name+" does not have the LUN "+state.MissingLUN(h.Pool(need.name), need.wwns))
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
		free.pools[i].fresh = 0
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

// copySpace returns the pool space that the VM's disks need if it moves to a host or boots there, or nil.
func (v *subject) copySpace(h *host) (space state.Amounts) {
	// An older agent's free space falls while a copy arrives, so a reservation would count the copy twice.
	if h.Level() < version.Operations {
		return nil
	}
	for _, need := range v.pools {
		if size := need.spaceIn(h.Pool(need.name)); v.copies(need) && size > 0 {
			space = space.Plus(state.Amounts{state.PoolSpace(need.name): int64(size)})
		}
	}
	return space
}

func (v *subject) copies(need poolNeed) bool {
	return need.fresh > 0 || need.local && need.size > 0 && v.copiesDisks()
}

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
						need.name, h.Pool(need.name).GetFree(), reserved.WholeMiB(), need.spaceIn(h.Pool(need.name)).WholeMiB()))
			}
		}
		return reasons
	},
	brief: briefly("have too little pool space left"),
}

// arrivalOn returns the resident that the VM would be on the target of a move.
func (v *subject) arrivalOn(h *host, size quantity.Resources) *resident {
	r := index.NewResident(v.vm, h, index.Arriving, size)
	r.Amounts = v.copySpace(h).Plus(v.partsOn(h))
	return r
}
