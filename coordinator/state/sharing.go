package state

import (
	"hash/maphash"
	"slices"
	"sync"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxLists is far more than a fleet has, and bounds what one that is forever changing leaves behind.
const maxLists = 4096

// lists has one copy of each list of CPU features, CPU models and machine types. They are most of the
// size of a host or a VM, and a fleet has few different ones. Nothing but memory depends on it.
var lists = struct {
	sync.Mutex
	seed   maphash.Seed
	byHash map[uint64][]string
}{seed: maphash.MakeSeed(), byHash: map[uint64][]string{}}

// share replaces a list with the one copy of it.
func share(list *[]string) {
	if len(*list) == 0 {
		return
	}
	var hash uint64
	for _, item := range *list {
		hash = 31*hash + maphash.String(lists.seed, item)
	}
	lists.Lock()
	defer lists.Unlock()
	known := lists.byHash[hash]
	if !slices.Equal(known, *list) {
		if len(lists.byHash) == maxLists {
			clear(lists.byHash)
		}
		known = slices.Clip(*list)
		lists.byHash[hash] = known
	}
	if &known[0] != &(*list)[0] { // one that is shared already may have readers
		*list = known
	}
}

func shareCPU(c *droverv1.CPU) {
	if c != nil {
		share(&c.Features)
	}
}

// ShareLists makes the long lists in a host's status the same in memory as every other's that are
// equal. Nobody else may be reading the status, or change the lists afterwards.
func ShareLists(status *droverv1.HostStatus) {
	if status != nil {
		shareCPU(status.GetCpu())
		share(&status.CpuModels)
		share(&status.MachineTypes)
		share(&status.OtherMachineTypes)
	}
}
