package state

import (
	"hash/maphash"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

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

// platforms has one copy of each platform of a host or a guest, by its encoding.
var platforms = struct {
	sync.Mutex
	hosts  map[string]*droverv1.HostPlatform
	guests map[string]*droverv1.GuestPlatform
}{hosts: map[string]*droverv1.HostPlatform{}, guests: map[string]*droverv1.GuestPlatform{}}

// sharePlatform replaces a platform with the one copy of it.
func sharePlatform[P any, M interface {
	*P
	proto.Message
}](platform *M, known map[string]M) {
	if *platform == nil {
		return
	}
	key, _ := proto.MarshalOptions{Deterministic: true}.Marshal(*platform) // it was decoded, so it encodes
	platforms.Lock()
	defer platforms.Unlock()
	switch shared := known[string(key)]; {
	case shared == nil:
		if len(known) == maxLists {
			clear(known)
		}
		known[string(key)] = *platform
	case shared != *platform: // one that is shared already may have readers
		*platform = shared
	}
}

func shareGuest(status *droverv1.VirtualMachineStatus) {
	if status != nil {
		shareCPU(status.GetCpu())
		sharePlatform(&status.Platform, platforms.guests)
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
		sharePlatform(&status.Platform, platforms.hosts)
		share(&status.CpuModels)
		share(&status.MachineTypes)
		share(&status.OtherMachineTypes)
		share(&status.DeprecatedMachineTypes)
	}
}
