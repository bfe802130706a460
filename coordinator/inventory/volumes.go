package inventory

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Needs is what the cluster's state says that volumes are needed for. A store can have several names, so it goes by IDs where
// those are known.
type Needs struct {
	state *state.State
	// byVolume has the needs for each name of a volume, in any store.
	byVolume map[string][]need
}

// need is one reason to keep the volumes of some name.
type need struct {
	pool string
	// id is "" if it holds for every store of that name.
	id string
	// vm is set if the volume is that VM's own.
	vm     string
	format droverv1.DiskFormat
	why    string
}

// NeedsOf looks at every VM once.
func NeedsOf(s *state.State) Needs {
	n := Needs{s, map[string][]need{}}
	for vm := range s.VMs() {
		n.addVM(vm)
	}
	for m := range state.All[*droverv1.Migration](s) {
		if !object.Ended(m) || !object.Over(m) {
			n.addCopies(m)
		}
	}
	return n
}

func (n Needs) add(volume string, needed need) {
	n.byVolume[volume] = append(n.byVolume[volume], needed)
}

func (n Needs) addVM(vm *droverv1.VirtualMachine) {
	name, status := vm.GetMetadata().GetName(), vm.GetStatus()
	idOf := func(pool string) string {
		for _, known := range status.GetPools() {
			if known.GetName() == pool {
				return known.GetId()
			}
		}
		return ""
	}
	for _, spec := range []*droverv1.VirtualMachineSpec{object.RunningSpec(vm), vm.GetSpec()} {
		for _, disk := range object.Written(spec) {
			n.add(disk.GetVolume(), need{pool: disk.GetPool(), id: idOf(disk.GetPool()), vm: name, format: disk.GetFormat()})
		}
		for _, disc := range spec.GetCdroms() {
			n.add(disc.GetVolume(), need{pool: disc.GetPool(), why: "it is a disc of " + name})
		}
		for _, file := range []*droverv1.Volume{spec.GetBoot().GetKernel(), spec.GetBoot().GetInitrd()} {
			n.add(file.GetVolume(), need{pool: file.GetPool(), why: name + " boots from it"})
		}
	}
	for _, file := range slices.Concat(status.GetPlatform().GetFiles(), status.GetAdoption().GetNeeds().GetFiles()) {
		n.add(file.GetVolume(), need{pool: file.GetPool(), why: name + " reads it"})
	}
	// A layer outside its disk's pool is known only by its path, and any volume of that name could be it.
	for _, change := range status.GetDriveChanges() {
		for _, layer := range change.GetLayers() {
			why := "it holds data of the changed drive " + change.GetDrive() + " of " + name
			n.add(cmp.Or(layer.GetVolume(), path.Base(layer.GetPath())), need{why: why})
		}
	}
	if pool, volume, found := strings.Cut(state.IncomingVolume(vm), "/"); found {
		n.add(volume, need{pool: pool, why: name + " is about to get it"})
	}
}

// addCopies keeps both copies of each disk that a move has yet to settle.
func (n Needs) addCopies(m *droverv1.Migration) {
	for _, disk := range object.Written(object.RunningSpec(n.state.VM(m.GetSpec().GetVm()))) {
		for _, host := range []string{m.GetStatus().GetSource(), m.GetStatus().GetTarget()} {
			if h := n.state.Host(host); h != nil {
				why := "it is a copy that migration " + m.GetMetadata().GetName() + " has yet to settle"
				n.add(disk.GetVolume(), need{pool: disk.GetPool(), id: h.Pool(disk.GetPool()).GetId(), why: why})
			}
		}
	}
}

// holdsFor reports whether a need is about a store.
func (needed need) holdsFor(store *Store) bool {
	if needed.id != "" {
		return needed.id == store.GetId()
	}
	return needed.pool == "" || needed.pool == store.GetName() ||
		slices.ContainsFunc(store.Hosts, func(h *state.Host) bool { return h.Pool(needed.pool).GetId() == store.GetId() })
}

// Volumes merges what some hosts have listed of a store, and says what needs each volume. silent names a host that should have
// answered and has not, or is "".
func (n Needs) Volumes(store *Store, listings []*nodev1.ListPoolResponse, silent string) (volumes []*droverv1.VolumeInfo) {
	merged := map[string]*droverv1.VolumeInfo{}
	for _, listing := range listings {
		for _, listed := range listing.GetVolumes() {
			volume := cmp.Or(merged[listed.GetName()], proto.CloneOf(listed))
			volume.Message, merged[listed.GetName()] = cmp.Or(volume.GetMessage(), listed.GetMessage()), volume
		}
	}
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		volume := merged[name]
		volume.Pool, volume.Host, volume.Group = store.GetName(), store.Owner(), GroupThatLeft(n.state, store, name)
		n.judge(store, volume, silent)
		volumes = append(volumes, volume)
	}
	return volumes
}

// GroupThatLeft returns the group whose VM has left a volume in a store, or "".
func GroupThatLeft(s *state.State, store *Store, volume string) string {
	if former := s.FormerOwner(store.GetName() + "/" + volume); cmp.Or(former.GetPoolId(), store.GetId()) == store.GetId() {
		return former.GetGroup()
	}
	return ""
}

func (n Needs) judge(store *Store, volume *droverv1.VolumeInfo, silent string) {
	for _, needed := range n.byVolume[volume.GetName()] {
		if !needed.holdsFor(store) {
			continue
		} else if needed.vm == "" {
			volume.Message = needed.why
			continue
		}
		volume.State, volume.Vm, volume.Message = droverv1.VolumeState_VOLUME_STATE_ATTACHED, needed.vm, ""
		volume.Group = n.state.VM(needed.vm).GetSpec().GetGroup()
		if volume.GetFormat() == diskimage.QCOW2 && needed.format != diskimage.QCOW2 {
			volume.Format, volume.Message = diskimage.Raw, "it looks like a qcow2 file, and is attached as raw"
		}
		return
	}
	switch {
	case volume.GetMessage() != "":
		volume.State = droverv1.VolumeState_VOLUME_STATE_IN_USE
	case n.state.Restoring():
		volume.State, volume.Message = droverv1.VolumeState_VOLUME_STATE_UNKNOWN, "the cluster has been restored, and may not know its VM"
	case silent != "":
		volume.State = droverv1.VolumeState_VOLUME_STATE_UNKNOWN
		volume.Message = silent + " has domains that are not Drover's, and has not said whether they use it"
	default:
		volume.State = droverv1.VolumeState_VOLUME_STATE_ORPHAN
	}
}
