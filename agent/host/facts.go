package host

import (
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/hardware"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxForeignDomains keeps a host's status within the size of a log entry.
const maxForeignDomains = 1000

// describe returns the whole status of a host that is ready.
func (h *Host) describe(
	ctx context.Context, facts *hypervisor.Facts, foreign []hypervisor.ForeignDomain, exactSpace bool,
) *droverv1.HostStatus {
	status := h.DescribeMachine(facts)
	var foreignMemory quantity.Bytes
	for i, d := range foreign {
		memory := quantity.Bytes(d.Memory)
		if i < maxForeignDomains {
			listed := &droverv1.Domain{Name: d.Name, Uuid: d.UUID, Running: d.Running, Memory: memory.String()}
			status.ForeignDomains = append(status.ForeignDomains, listed)
		}
		if d.Running {
			foreignMemory += memory
		}
	}
	if foreignMemory > 0 {
		status.ForeignMemory = foreignMemory.String()
	}
	left := capacityOf(facts).Minus(h.config.Reserved).Minus(quantity.Resources{Memory: foreignMemory})
	if h.SplitsCPUs() {
		shared, _ := h.config.CPUs.Split(hardware.OnlineCPUs(h.config.Sys))
		left.CPU = quantity.MilliCPU(shared.Size())*quantity.CPU - h.config.Reserved.CPU
	}
	var problems []string
	status.Topology, problems = h.describeTopology(ctx, foreign)
	// A huge page cannot be given twice.
	pages := min(offeredPages(status.GetTopology()), max(left.Memory, 0))
	status.Allocatable = quantity.Resources{
		CPU:    quantity.MilliCPU(math.Round(float64(max(left.CPU, 0)) * h.config.CPUOvercommit)),
		Memory: (pages + quantity.Bytes(float64(max(left.Memory-pages, 0))*h.config.MemoryOvercommit)) / quantity.MiB * quantity.MiB,
	}.Proto()
	status.Message = strings.Join(append(h.describeSite(ctx, status, exactSpace), problems...), "; ")
	return status
}

func capacityOf(facts *hypervisor.Facts) quantity.Resources {
	return quantity.Resources{
		CPU:    quantity.MilliCPU(facts.CPUs) * quantity.CPU,
		Memory: quantity.Bytes(facts.Memory) / quantity.MiB * quantity.MiB,
	}
}

// DescribeMachine returns the part of the status that does not depend on storage, and so cannot hang.
func (h *Host) DescribeMachine(facts *hypervisor.Facts) *droverv1.HostStatus {
	status := &droverv1.HostStatus{
		Phase:                  droverv1.HostPhase_HOST_PHASE_READY,
		Address:                h.config.Address,
		Capacity:               capacityOf(facts).Proto(),
		Cpu:                    facts.CPU.Proto(),
		CpuModels:              facts.CPU.Usable,
		Accelerator:            h.config.Accelerator,
		MachineTypes:           facts.MachineTypes,
		OtherMachineTypes:      facts.OtherMachineTypes,
		DeprecatedMachineTypes: facts.DeprecatedMachineTypes,
		Uefi:                   facts.UEFI,
		Uuid:                   facts.UUID,
		JournalId:              h.config.JournalID,
		BootId:                 h.config.BootID,
		AgentVersion:           version.String(),
		Level:                  uint32(version.CurrentLevel()),
		LibvirtVersion:         facts.LibvirtVersion,
		QemuVersion:            facts.QEMUVersion,
		Hardware:               hardware.Labels(h.config.Sys),
		Platform:               facts.Platform,
	}
	if facts.CPU.Catalog != nil {
		status.CpuCatalog = facts.CPU.Catalog.ID()
	}
	if facts.Platform != nil && len(h.config.Networks) > 0 {
		status.Platform = proto.CloneOf(facts.Platform)
		status.Platform.Mtus = h.mtus.measure(h.config.Networks)
	}
	return status
}

// describeSite adds the pools, networks, images and files to a status, and returns why any of them cannot be used.
func (h *Host) describeSite(ctx context.Context, status *droverv1.HostStatus, exactSpace bool) (problems []string) {
	previous, _ := h.Status()
	if exactSpace {
		previous = &droverv1.HostStatus{PoolProblems: previous.GetPoolProblems()} // so that no earlier figure is repeated
	}
	status.Pools, status.PoolProblems = h.store.DescribePools(ctx, previous)
	for _, problem := range status.GetPoolProblems() {
		if problem.GetFault() != droverv1.PoolFault_POOL_FAULT_NEARLY_FULL {
			problems = append(problems, problem.GetMessage())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(h.config.Networks)) {
		if err := h.config.Networks[name].Check(); err != nil {
			problems = append(problems, "network "+name+": "+err.Error())
		} else {
			status.Networks = append(status.Networks, name)
		}
	}
	status.Files = h.describeWantedFiles(ctx, status.GetPools())
	images, err := h.store.Media().Images()
	if err != nil {
		problems = append(problems, "images: "+err.Error())
	}
	status.Images = images
	return problems
}

// describeWantedFiles returns nothing if storage hangs, which tells the leader that all of the files are unknown.
func (h *Host) describeWantedFiles(ctx context.Context, pools []*droverv1.Pool) []*droverv1.File {
	h.mu.Lock()
	wanted := h.wantedFiles
	h.mu.Unlock()
	if len(wanted) == 0 {
		return nil
	}
	copies, _ := storage.Ask(ctx, h.store, "wanted files", func() ([]*droverv1.File, error) {
		ctx, cancel := context.WithTimeout(ctx, storage.ChecksumPatience)
		defer cancel()
		return h.store.DescribeCopies(ctx, wanted, pools), nil
	})
	return copies
}
