package scheduler

import (
	"fmt"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Storage is the rule that a host must reach all of a VM's volumes.
const Storage Rule = "storage"

// poolNeed is a pool that a VM uses.
type poolNeed struct {
	name     string
	hasDisks bool
	// id is the storage that the disks are in, once that is settled. A kernel is only read, so any
	// pool of the name will do for it.
	id string
}

func (v *subject) poolNeeds() []poolNeed {
	var needs []poolNeed
	add := func(need poolNeed) {
		if need.name != "" && !slices.ContainsFunc(needs, func(other poolNeed) bool { return other.name == need.name }) {
			needs = append(needs, need)
		}
	}
	for _, disk := range v.hardware.GetDisks() {
		add(poolNeed{name: disk.GetPool(), hasDisks: true, id: v.poolID(disk.GetPool())})
	}
	add(poolNeed{name: v.hardware.GetBoot().GetKernel().GetPool()})
	add(poolNeed{name: v.hardware.GetBoot().GetInitrd().GetPool()})
	return needs
}

func (v *subject) poolID(name string) string {
	for _, pool := range v.status.GetPools() {
		if pool.GetName() == name {
			return pool.GetId()
		}
	}
	if v.migrating() {
		return v.source.Pool(name).GetId()
	}
	return ""
}

func (v *subject) diskPools(h *host) []*droverv1.Pool {
	var pools []*droverv1.Pool
	for _, need := range v.pools {
		if pool := h.Pool(need.name); need.hasDisks && pool != nil {
			pools = append(pools, pool)
		}
	}
	return pools
}

func (need poolNeed) metBy(h *host) bool {
	pool := h.Pool(need.name)
	if pool == nil {
		return !h.Reported() && len(h.Status().GetPools()) == 0
	}
	return compatible(need.id, pool.GetId())
}

var storageFilter = filter{
	rule:    Storage,
	lasting: true,
	static:  true,
	passes: func(v *subject, h *host) bool {
		return !slices.ContainsFunc(v.pools, func(need poolNeed) bool { return !need.metBy(h) })
	},
	reasons: func(v *subject, h *host) (reasons []string) {
		for _, need := range v.pools {
			switch {
			case need.metBy(h):
			case h.Pool(need.name) == nil:
				reasons = append(reasons, "it has no pool "+need.name)
			default:
				reasons = append(reasons, fmt.Sprintf("its pool %s is not the storage that holds the VM's disks", need.name))
			}
		}
		return reasons
	},
	brief: briefly("lack the VM's storage"),
}
