package state

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/usage"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const defaultUsageWindow = 30 * time.Minute

// WithUsage returns the state with measured load laid over it. That is for planning only, and is never stored.
func (s *State) WithUsage(measured *usage.Snapshot) *State {
	with := *s
	with.usage = measured
	return &with
}

// Usage returns the load that has been laid over the state, or nil.
func (s *State) Usage() *usage.Snapshot { return s.usage }

// UsageWindow returns the time over which load is averaged.
func (s *State) UsageWindow() time.Duration {
	return cmp.Or(s.Config().GetSpec().GetUsageWindow().AsDuration(), defaultUsageWindow)
}

// BalancesByUsage reports whether the cluster places and moves VMs by their measured load.
func (s *State) BalancesByUsage() bool {
	return s.Config().GetSpec().GetRebalance().GetBy() == droverv1.RebalanceBy_REBALANCE_BY_USAGE
}

// EmptyTally returns the host's tally without any guest. It reports false if the host's load cannot be judged.
func (h *Host) EmptyTally(measured *usage.Snapshot) (usage.Tally, bool) {
	load, capacity := measured.Host(h.Name), quantity.Resources{CPU: h.CPUsFor(nil), Memory: h.Capacity.Memory}
	// The host's own work also runs on any CPUs that no guest may use.
	own, open := load.Own, h.Capacity.CPU-quantity.MilliCPU(h.Layout.DedicatedCPUs())*quantity.CPU
	if open > capacity.CPU {
		own.CPU = own.CPU * capacity.CPU / open
	}
	return usage.Tally{Claim: usage.Claim{Resources: own, MostMemory: own.Memory}, Capacity: capacity}, load.Sustained
}

// describedUsage returns the load that the objects of a file state. It counts as sustained, on each host that states a capacity.
func (s *State) describedUsage() (*usage.Snapshot, error) {
	described := &usage.Snapshot{Window: s.UsageWindow(), VMs: map[string]usage.VM{}, Hosts: map[string]usage.Host{}}
	history, stated := usage.History{Span: s.UsageWindow(), Sustained: true}, false
	for vm := range s.VMs() {
		if given := vm.GetStatus().GetUsage(); given != nil {
			load, err := parseUsage(given)
			if err != nil {
				return nil, fmt.Errorf("%s: status.usage.%w", object.Describe(vm), err)
			}
			described.VMs[vm.GetMetadata().GetName()] = usage.VM{
				History: history, Mean: load, Lasted: history.Span, Claim: usage.ClaimOf(s.Hardware(vm), load),
			}
			stated = true
		}
	}
	for h := range s.Hosts() {
		own, err := parseUsage(h.Status().GetOwnUsage())
		if err != nil {
			return nil, fmt.Errorf("%s: status.ownUsage.%w", object.Describe(h.Object), err)
		}
		if h.Capacity != unlimited && (stated || h.Status().GetOwnUsage() != nil) {
			described.Hosts[h.Name] = usage.Host{History: history, Own: own}
		}
	}
	return described, nil
}

func parseUsage(given *droverv1.Resources) (load quantity.Resources, err error) {
	load.CPU, err = quantity.ParseCPU(cmp.Or(given.GetCpu(), "0"))
	if err != nil {
		return load, fmt.Errorf("cpu: %w", err)
	}
	load.Memory, err = quantity.ParseBytes(cmp.Or(given.GetMemory(), "0"))
	if err != nil {
		return load, fmt.Errorf("memory: %w", err)
	}
	return load, nil
}

// WithStatedUsage returns a VM or a host with its sustained load in its status, as a file would state that.
func (s *State) WithStatedUsage(typed object.Typed) object.Typed {
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		if load := s.usage.VM(o.GetMetadata().GetName()); load.Sustained && o.GetStatus().GetHost() != "" {
			o = proto.CloneOf(o)
			o.Status.Usage = load.Mean.Proto()
			return o
		}
	case *droverv1.Host:
		if load := s.usage.Host(o.GetMetadata().GetName()); load.Sustained {
			o = proto.CloneOf(o)
			o.Status.OwnUsage = load.Own.Proto()
			return o
		}
	}
	return typed
}
