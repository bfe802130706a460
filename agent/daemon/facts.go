package daemon

import (
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/agent/hardware"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// refreshInterval is how soon a new QEMU, a pool or a bridge is noticed, and a hung libvirtd suspected.
	refreshInterval = 10 * time.Second
	// factsTimeout allows for libvirt's first probe of QEMU, which is slow.
	factsTimeout = 30 * time.Second

	libvirtRetry = 250 * time.Millisecond

	// maxDomains keeps a host within the size of a log entry.
	maxDomains = 1000
)

// watchHypervisor keeps the host's facts current, and passes libvirt's events to the workers.
func (a *agent) watchHypervisor(ctx context.Context) {
	for {
		contact, lose := context.WithCancelCause(ctx)
		subscribed, watching := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(watching)
			lose(a.hypervisor.Watch(contact, func() { close(subscribed) }, a.domainChanged))
		}()
		// The workers look only once events flow, so that none falls between the look and the subscription.
		select {
		case <-subscribed:
			lose(a.keepLooking(contact))
		case <-time.After(factsTimeout):
			lose(hypervisor.ErrUnavailable)
		case <-contact.Done():
		}
		if <-watching; ctx.Err() != nil {
			return
		}
		a.hypervisorDown(context.Cause(contact))
		if !pause(ctx, libvirtRetry) {
			return
		}
	}
}

// keepLooking lists the stray domains before the host is called ready, so that no report of a ready host lacks them.
func (a *agent) keepLooking(ctx context.Context) error {
	relist := a.relist.next()
	if err := a.listStrays(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.refreshStrays(ctx, relist) })
	group.Go(func() error { return a.refreshFacts(ctx) })
	return group.Wait()
}

func (a *agent) refreshFacts(ctx context.Context) error {
	for {
		stale := a.stale.next()
		facts, err := a.askFacts(ctx)
		if err != nil {
			return err
		}
		asking, cancel := context.WithTimeout(ctx, factsTimeout)
		foreign, err := a.hypervisor.Foreign(asking)
		if cancel(); err != nil {
			return err
		}
		a.hypervisorUp(facts, a.describeHost(ctx, facts, foreign))
		select {
		case <-stale:
		case <-time.After(refreshInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *agent) hypervisorUp(facts *hypervisor.Facts, host *droverv1.HostStatus) {
	a.update(func() {
		if object.Same(a.host, host) {
			host = a.host // the same one is quicker to compare with the last report's
		}
		if a.facts == nil {
			a.logger.Info("libvirt is ready", "libvirt", facts.LibvirtVersion, "qemu", facts.QEMUVersion, "cpu", facts.CPU.Model)
			for _, w := range a.workers {
				w.poke()
			}
		}
		a.facts, a.host = facts, host
	})
}

func (a *agent) askFacts(ctx context.Context) (*hypervisor.Facts, error) {
	ctx, cancel := context.WithTimeout(ctx, factsTimeout)
	defer cancel()
	facts, err := a.hypervisor.Facts(ctx)
	if err == nil {
		a.config.learn(facts)
	}
	return facts, err
}

// hypervisorDown forgets what was seen of the domains, as it can no longer be vouched for.
func (a *agent) hypervisorDown(cause error) {
	a.update(func() {
		if a.host.GetMessage() != cause.Error() {
			a.logger.Warn("the host is not ready", "error", cause)
		}
		a.facts, a.inventory, a.strays = nil, nil, nil
		a.host = &droverv1.HostStatus{Phase: droverv1.HostPhase_HOST_PHASE_NOT_READY, Message: cause.Error(), JournalId: a.journal.ID(), BootId: a.config.BootID}
		for _, w := range a.workers {
			w.seen = nil
		}
	})
}

func (a *agent) describeHost(ctx context.Context, facts *hypervisor.Facts, foreigners []hypervisor.Foreigner) *droverv1.HostStatus {
	var foreign quantity.Bytes
	var domains []*droverv1.Domain
	for _, f := range foreigners {
		if domains = append(domains, &droverv1.Domain{Name: f.Name, Uuid: f.UUID, Running: f.Running, Memory: quantity.Bytes(f.Memory).String()}); f.Running {
			foreign += quantity.Bytes(f.Memory)
		}
	}
	capacity := capacityOf(facts)
	left := capacity.Minus(a.config.Reserved).Minus(quantity.Resources{Memory: foreign})
	allocatable := quantity.Resources{
		CPU:    quantity.MilliCPU(math.Round(float64(max(left.CPU, 0)) * a.config.CPUOvercommit)),
		Memory: quantity.Bytes(float64(max(left.Memory, 0))*a.config.MemoryOvercommit) / quantity.MiB * quantity.MiB,
	}
	host := a.describeMachine(facts)
	host.Allocatable, host.ForeignDomains = allocatable.Proto(), domains[:min(len(domains), maxDomains)]
	if foreign > 0 {
		host.ForeignMemory = foreign.String()
	}
	host.Message = strings.Join(a.describeSite(ctx, host), "; ")
	return host
}

func capacityOf(facts *hypervisor.Facts) quantity.Resources {
	return quantity.Resources{CPU: quantity.MilliCPU(facts.CPUs) * quantity.CPU, Memory: quantity.Bytes(facts.Memory) / quantity.MiB * quantity.MiB}
}

// describeMachine is the part of describeHost that waits for no storage.
func (a *agent) describeMachine(facts *hypervisor.Facts) *droverv1.HostStatus {
	host := &droverv1.HostStatus{
		Phase:             droverv1.HostPhase_HOST_PHASE_READY,
		Address:           a.config.Peer.Advertise,
		Capacity:          capacityOf(facts).Proto(),
		Cpu:               facts.CPU.Proto(),
		CpuModels:         facts.CPU.Usable,
		Accelerator:       a.config.Accelerator,
		MachineTypes:      facts.MachineTypes,
		OtherMachineTypes: facts.OtherMachineTypes,
		Uefi:              facts.UEFI,
		Uuid:              facts.UUID,
		JournalId:         a.journal.ID(),
		BootId:            a.config.BootID,
		AgentVersion:      version.String(),
		Level:             uint32(version.CurrentLevel()),
		LibvirtVersion:    facts.LibvirtVersion,
		QemuVersion:       facts.QEMUVersion,
		Hardware:          hardware.Labels(a.config.Sys),
		Platform:          facts.Platform,
	}
	if facts.CPU.Catalog != nil {
		host.CpuCatalog = facts.CPU.Catalog.ID()
	}
	if facts.Platform != nil && len(a.config.Networks) > 0 {
		host.Platform = proto.CloneOf(facts.Platform)
		host.Platform.Mtus = a.mtus.measure(a.config.Networks)
	}
	return host
}

// describeSite fills in a host's pools, networks, images and files, and says which cannot be used.
func (a *agent) describeSite(ctx context.Context, host *droverv1.HostStatus) (problems []string) {
	host.Pools, host.PoolProblems = a.describePools(ctx)
	for _, problem := range host.GetPoolProblems() {
		if problem.GetFault() != droverv1.PoolFault_POOL_FAULT_NEARLY_FULL {
			problems = append(problems, problem.GetMessage())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.config.Networks)) {
		if err := a.config.Networks[name].check(); err != nil {
			problems = append(problems, "network "+name+": "+err.Error())
		} else {
			host.Networks = append(host.Networks, name)
		}
	}
	host.Files = a.describeWantedFiles(ctx, host.GetPools())
	var err error
	if host.Images, err = a.config.Media.Images(); err != nil {
		problems = append(problems, "images: "+err.Error())
	}
	return problems
}
