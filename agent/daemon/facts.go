package daemon

import (
	"context"
	"fmt"
	"maps"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/agent/hardware"
	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// refreshInterval is how soon a new QEMU, a pool or a bridge is noticed, and a hung libvirtd suspected.
	refreshInterval = 10 * time.Second
	// factsTimeout allows for libvirt's first probe of QEMU, which is slow.
	factsTimeout = 30 * time.Second
	poolTimeout  = 5 * time.Second
	libvirtRetry = 250 * time.Millisecond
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
			lose(a.refreshFacts(contact))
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

func (a *agent) refreshFacts(ctx context.Context) error {
	for {
		stranger := a.strangers.next()
		facts, err := a.askFacts(ctx)
		if err != nil {
			return err
		}
		asking, cancel := context.WithTimeout(ctx, factsTimeout)
		foreign, err := a.hypervisor.ForeignMemory(asking)
		if cancel(); err != nil {
			return err
		}
		a.hypervisorUp(facts, quantity.Bytes(foreign))
		select {
		case <-stranger:
		case <-time.After(refreshInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *agent) hypervisorUp(facts *hypervisor.Facts, foreign quantity.Bytes) {
	host := a.describeHost(facts, foreign)
	a.update(func() {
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
	return a.hypervisor.Facts(ctx)
}

// hypervisorDown forgets what was seen of the domains, as it can no longer be vouched for.
func (a *agent) hypervisorDown(cause error) {
	a.update(func() {
		if a.host.GetMessage() != cause.Error() {
			a.logger.Warn("the host is not ready", "error", cause)
		}
		a.facts = nil
		a.host = &droverv1.HostStatus{Phase: droverv1.HostPhase_HOST_PHASE_NOT_READY, Message: cause.Error(), JournalId: a.journal.ID()}
		for _, w := range a.workers {
			w.seen = nil
		}
	})
}

func (a *agent) describeHost(facts *hypervisor.Facts, foreign quantity.Bytes) *droverv1.HostStatus {
	capacity := quantity.Resources{CPU: quantity.MilliCPU(facts.CPUs) * quantity.CPU, Memory: quantity.Bytes(facts.Memory) / quantity.MiB * quantity.MiB}
	left := capacity.Minus(a.config.Reserved).Minus(quantity.Resources{Memory: foreign})
	allocatable := quantity.Resources{
		CPU:    quantity.MilliCPU(math.Round(float64(max(left.CPU, 0)) * a.config.CPUOvercommit)),
		Memory: quantity.Bytes(float64(max(left.Memory, 0))*a.config.MemoryOvercommit) / quantity.MiB * quantity.MiB,
	}
	host := &droverv1.HostStatus{
		Phase:          droverv1.HostPhase_HOST_PHASE_READY,
		Address:        a.config.Peer.Advertise,
		Capacity:       capacity.Proto(),
		Allocatable:    allocatable.Proto(),
		Cpu:            facts.CPU.Proto(),
		CpuModels:      facts.CPU.Usable,
		Accelerator:    a.config.Accelerator,
		MachineTypes:   facts.MachineTypes,
		Uuid:           facts.UUID,
		JournalId:      a.journal.ID(),
		AgentVersion:   version.String(),
		LibvirtVersion: facts.LibvirtVersion,
		QemuVersion:    facts.QEMUVersion,
		Hardware:       hardware.Labels(os.DirFS("/sys")),
	}
	if foreign > 0 {
		host.ForeignMemory = foreign.String()
	}
	if facts.CPU.Catalog != nil {
		host.CpuCatalog = facts.CPU.Catalog.ID()
	}
	var problems []string
	for _, name := range slices.Sorted(maps.Keys(a.config.Pools)) {
		if id, err := a.poolID(a.config.Pools[name]); err != nil {
			problems = append(problems, err.Error())
		} else {
			host.Pools = append(host.Pools, &droverv1.Pool{Name: name, Id: id})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.config.Bridges)) {
		if _, err := net.InterfaceByName(a.config.Bridges[name]); err != nil {
			problems = append(problems, "network "+name+": there is no bridge "+a.config.Bridges[name])
		} else {
			host.Networks = append(host.Networks, name)
		}
	}
	host.Message = strings.Join(problems, "; ")
	return host
}

// poolID gives up on a file system that hangs, and leaves at most one goroutine waiting for it.
func (a *agent) poolID(pool storage.Pool) (string, error) {
	select {
	case result := <-a.probes.DoChan(pool.Name, func() (any, error) { return pool.ID() }):
		id, _ := result.Val.(string)
		return id, result.Err
	case <-time.After(poolTimeout):
		return "", fmt.Errorf("pool %s: its file system does not answer", pool.Name)
	}
}
