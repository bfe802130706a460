package tenancy

import (
	"fmt"
	"iter"
	"strings"

	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// amounts is what counts against a quota.
type amounts struct {
	vcpus           int64
	memory, storage quantity.Bytes
}

// mostCounted keeps a sum of sizes from overflowing. It is far above any quota.
const mostCounted quantity.Bytes = 1 << 61

func (a amounts) plus(b amounts) amounts {
	return amounts{a.vcpus + b.vcpus, min(a.memory+b.memory, mostCounted), min(a.storage+b.storage, mostCounted)}
}

// exceeds reports whether any of the amounts is larger.
func (a amounts) exceeds(b amounts) bool {
	return a.vcpus > b.vcpus || a.memory > b.memory || a.storage > b.storage
}

// demand returns what a VM counts for: the larger of what it runs with and what it has asked for.
func (v view) demand(vm *droverv1.VirtualMachine) (total amounts) {
	for _, spec := range []*droverv1.VirtualMachineSpec{vm.GetSpec(), vm.GetStatus().GetRunningSpec()} {
		if spec == nil {
			continue
		}
		sized := hardware.Sized(vm, spec, find[*droverv1.Flavor](v, spec.GetFlavor()))
		requested := quantity.Read(spec.GetResources().GetRequests(), quantity.Resources{})
		total.vcpus = max(total.vcpus, int64(sized.GetVcpus()), int64((requested.CPU+quantity.CPU-1)/quantity.CPU))
		total.memory = max(total.memory, object.Memory(sized), requested.Memory)
	}
	for _, size := range v.wantedSizes(vm) {
		total = total.plus(amounts{storage: size})
	}
	return total
}

// members yields the VMs of a group.
func (v view) members(group string) iter.Seq[*droverv1.VirtualMachine] {
	return func(yield func(*droverv1.VirtualMachine) bool) {
		for vm := range v.s.VMsIn(group) {
			if v.write(state.KindVM, vm.GetMetadata().GetName()) == nil && !yield(vm) {
				return
			}
		}
		for _, w := range v.command.GetWrites() {
			if vm := w.GetObject().GetVirtualMachine(); vm.GetSpec().GetGroup() == group && !yield(vm) {
				return
			}
		}
	}
}

// used returns what a group's members count for, with the volumes that they have left in the pools.
func (v view) used(group string) (total amounts) {
	left := map[string]quantity.Bytes{}
	for owner := range v.s.FormerlyOf(group) {
		if v.s.OwnerOf(owner.GetVolume()) == "" {
			left[owner.GetVolume()] = quantity.Bytes(owner.GetSize())
		}
	}
	for _, owner := range v.command.GetVolumeOwners() {
		if owner.GetGroup() == group {
			left[owner.GetVolume()] = quantity.Bytes(owner.GetSize())
		}
	}
	for vm := range v.members(group) {
		total = total.plus(v.demand(vm))
		if len(left) > 0 {
			for volume := range v.wantedSizes(vm) {
				delete(left, volume)
			}
		}
	}
	for _, size := range left {
		total = total.plus(amounts{storage: size})
	}
	return total
}

func hasQuota(v view, group string) bool {
	return find[*droverv1.VMGroup](v, group).GetSpec().GetQuota() != nil
}

// excess is an amount that has risen above its quota.
type excess struct{ noun, was, is, limit string }

func excesses(quota *droverv1.GroupAmounts, was, is amounts) (all []excess) {
	if quota.Vcpus != nil && is.vcpus > max(was.vcpus, int64(quota.GetVcpus())) {
		all = append(all, excess{"vCPUs", fmt.Sprint(was.vcpus), fmt.Sprint(is.vcpus), fmt.Sprint(quota.GetVcpus())})
	}
	addBytes := func(noun, limit string, was, is quantity.Bytes) {
		if limit != "" && is > max(was, object.BytesOf(limit)) {
			all = append(all, excess{noun, was.String(), is.String(), limit})
		}
	}
	addBytes("memory", quota.GetMemory(), was.memory, is.memory)
	addBytes("storage", quota.GetStorage(), was.storage, is.storage)
	return all
}

// checkQuota refuses a command that raises an amount of a group to more than its quota.
func checkQuota(before, after view, group string) error {
	quota := find[*droverv1.VMGroup](after, group).GetSpec().GetQuota()
	if quota == nil {
		return nil
	}
	var over []string
	for _, e := range excesses(quota, before.used(group), after.used(group)) {
		over = append(over, fmt.Sprintf("its %s would go from %s to %s, and it may have %s", e.noun, e.was, e.is, e.limit))
	}
	if len(over) == 0 {
		return nil
	}
	return apierror.New(apierror.Quota, "the quota of the group %s does not allow this: %s; delete VMs or volumes, "+
		"or have an operator raise the quota", group, strings.Join(over, "; "))
}

// WithUsage returns a group with what it has used, if it has a quota.
func WithUsage(s *state.State, group *droverv1.VMGroup) *droverv1.VMGroup {
	if group.GetSpec().GetQuota() == nil {
		return group
	}
	used := view{s: s}.used(group.GetMetadata().GetName())
	return &droverv1.VMGroup{Metadata: group.GetMetadata(), Spec: group.GetSpec(), Status: &droverv1.VMGroupStatus{
		Used: &droverv1.GroupAmounts{Vcpus: new(uint32(used.vcpus)), Memory: used.memory.String(), Storage: used.storage.String()},
	}}
}

// OverQuota names the amounts of which a group has more than the quota in its manifest.
func OverQuota(s *state.State, group *droverv1.VMGroup) (nouns []string) {
	if quota := group.GetSpec().GetQuota(); quota != nil {
		for _, e := range excesses(quota, amounts{}, view{s: s}.used(group.GetMetadata().GetName())) {
			nouns = append(nouns, e.noun)
		}
	}
	return nouns
}
