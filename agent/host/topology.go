package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/drover-kvm/drover/agent/domain"
	"github.com/drover-kvm/drover/agent/hardware"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// describeTopology returns the host's topology and what is wrong with its offer of devices. Only KeepStatusCurrent's goroutine calls it.
func (h *Host) describeTopology(
	ctx context.Context, foreign []hypervisor.ForeignDomain,
) (topology *droverv1.HostTopology, problems []string) {
	nodes, known := hardware.Nodes(h.config.Sys)
	if !known {
		return nil, nil
	}
	topology = new(droverv1.HostTopology)
	topology.PciDevices, problems = hardware.PCIDevices(h.config.Sys, h.config.PCIDevices)
	if len(topology.GetPciDevices()) > 0 {
		inUse := h.devicesOfOthers(ctx, foreign)
		topology.PciDevices = slices.DeleteFunc(topology.GetPciDevices(), func(d *droverv1.PCIDevice) bool {
			return slices.Contains(inUse, d.GetAddress())
		})
	}
	taken := h.pagesOfOthers(ctx, nodes)
	for _, node := range nodes {
		shared, dedicated := h.config.CPUs.Split(node.CPUs)
		described := &droverv1.NUMANode{Id: node.ID, SharedCpus: shared.String(), DedicatedCpus: dedicated.String()}
		for _, core := range node.Cores {
			if threads := core.Intersection(dedicated); threads.Size() > 1 {
				described.Siblings = append(described.Siblings, threads.String())
			}
		}
		ordinary := node.Memory - h.config.Reserved.Memory/quantity.Bytes(len(nodes))
		for size, pages := range node.Pages {
			ordinary -= size * quantity.Bytes(pages.Total)
			if described.HugePages == nil {
				described.HugePages = map[string]uint32{}
			}
			described.HugePages[size.String()] = uint32(max(pages.Total-taken[domain.PageBank{Node: node.ID, Size: size}], 0))
		}
		described.Memory = (max(ordinary, 0) / quantity.MiB * quantity.MiB).String()
		topology.Nodes = append(topology.Nodes, described)
	}
	return topology, problems
}

func offeredPages(topology *droverv1.HostTopology) (bytes quantity.Bytes) {
	for _, node := range topology.GetNodes() {
		for size, count := range node.GetHugePages() {
			bytes += object.BytesOf(size) * quantity.Bytes(count)
		}
	}
	return bytes
}

// devicesOfOthers returns the addresses of the PCI devices that domains have and that the leader has not reserved.
func (h *Host) devicesOfOthers(ctx context.Context, foreign []hypervisor.ForeignDomain) []string {
	var addresses []string
	if h.readRunning(ctx, foreign, func(live string) { addresses = append(addresses, domain.UnreservedDevices(live)...) }) == nil {
		h.othersDevices = addresses
	}
	return h.othersDevices
}

// pagesOfOthers counts the huge pages that are in use and that the leader has not reserved: those of other programs, and of foreign and
// adopted domains. A guest that starts or ends is seen by libvirt and by the kernel at different moments, so a rise counts only
// once it has been seen twice.
func (h *Host) pagesOfOthers(ctx context.Context, nodes []hardware.Node) map[domain.PageBank]int {
	used := map[domain.PageBank]int{}
	for _, node := range nodes {
		for size, pages := range node.Pages {
			if pages.Free < pages.Total {
				used[domain.PageBank{Node: node.ID, Size: size}] = pages.Total - pages.Free
			}
		}
	}
	subtractReserved := func(live string) {
		for bank, pages := range domain.ReservedPages(live) {
			used[bank] -= pages
		}
	}
	if len(used) > 0 && h.readRunning(ctx, nil, subtractReserved) != nil {
		return h.othersPages
	}
	confirmed := maps.Clone(used)
	for bank, pages := range used {
		if h.othersPages != nil {
			pages = min(pages, h.othersPages[bank])
		}
		confirmed[bank] = max(pages, 0)
	}
	h.othersPages = used
	return confirmed
}

// readRunning passes on the definition of each domain that runs and is either marked or among some foreign ones.
func (h *Host) readRunning(ctx context.Context, foreign []hypervisor.ForeignDomain, read func(live string)) error {
	ctx, cancel := context.WithTimeout(ctx, storage.AnswerTimeout)
	defer cancel()
	marked, err := h.hypervisor.Marked(ctx)
	var uids []string
	for _, d := range marked {
		if d.State != droverv1.StrayState_STRAY_STATE_DEFINED {
			uids = append(uids, d.UUID)
		}
	}
	for _, d := range foreign {
		if d.Running {
			uids = append(uids, d.UUID)
		}
	}
	for _, uid := range uids {
		if live, errXML := h.hypervisor.XML(ctx, uid); errXML == nil {
			read(live)
		} else if !errors.Is(errXML, hypervisor.ErrNoDomain) {
			err = cmp.Or(err, errXML)
		}
	}
	return err
}

// cpusForGuests says where guests without dedicated CPUs run.
func (h *Host) cpusForGuests() domain.HostCPUs {
	nodes, _ := hardware.Nodes(h.config.Sys)
	cpus := domain.HostCPUs{Split: h.SplitsCPUs(), Shared: map[uint32]cpuset.CPUSet{}}
	for _, node := range nodes {
		cpus.Shared[node.ID], _ = h.config.CPUs.Split(node.CPUs)
	}
	return cpus
}

// SplitsCPUs reports whether the host keeps any of its CPUs from guests that share theirs.
func (h *Host) SplitsCPUs() bool { return h.config.CPUs.IsSplit() }

// Pin puts a running guest's threads on the CPUs that it should have here, if that is Drover's to say.
func (h *Host) Pin(ctx context.Context, vm *nodev1.Assignment) error {
	devices, ok := h.hypervisor.(hypervisor.Devices)
	if !ok || !h.SplitsCPUs() && len(vm.GetPinning().GetNodes()) == 0 {
		return nil
	}
	live, err := h.hypervisor.XML(ctx, vm.GetUid())
	if err != nil {
		return err
	}
	vcpus, emulator, err := domain.PinsToChange(live, vm, h.cpusForGuests())
	if err != nil || len(vcpus) == 0 {
		return err
	}
	return devices.Pin(ctx, vm.GetUid(), vcpus, emulator)
}

// CheckPinning returns an error unless a VM that needs particular parts of a host has been given some that this one offers.
// The leader has gone by an earlier report.
func (h *Host) CheckPinning(vm *nodev1.Assignment) error {
	pinned := vm.GetPinning()
	if wanted := int(object.NUMANodes(vm.GetSpec())); len(pinned.GetNodes()) != wanted {
		return errors.New("no NUMA node of the host's has been reserved for it")
	}
	for _, node := range pinned.GetNodes() {
		for _, cpu := range node.GetCpus() {
			if !h.config.CPUs.Dedicated.Contains(int(cpu)) {
				return fmt.Errorf("CPU %d is no longer one of the host's dedicatedCPUs", cpu)
			}
		}
	}
	return nil
}
