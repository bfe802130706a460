package scheduler

import (
	"github.com/drover-kvm/drover/coordinator/scheduler/shapekey"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// appendShape adds everything that a static rule may read of a VM. VMs with equal shapes share a profile, so whatever is
// missing here would give one VM the hosts of another.
func (v *subject) appendShape(k shapekey.Key) shapekey.Key {
	k = k.Specs(v.vm.GetSpec(), v.hardware)

	// What its group and its flavor add.
	k = k.Labels(v.group.GetNodeSelector()).Count(len(v.group.GetTolerations()))
	for _, toleration := range v.group.GetTolerations() {
		k = k.Message(toleration)
	}
	k = k.Count(len(v.extraSpecs))
	for _, spec := range v.extraSpecs {
		k = k.Text(spec.property, spec.text)
	}
	k = k.Count(len(v.traits))
	for _, trait := range v.traits {
		k = k.Text(trait.Name).Flags(trait.Forbidden)
	}
	if v.demand != nil {
		k = k.Wide(uint64(v.demand.Memory))
	}

	// What follows from its status.
	k = k.Text(v.restartHost(), v.pinnedTo(), v.machineType()).Flags(v.migrating(), v.evictedByTaint(), v.copiesDisks(), v.needsUEFI())
	k = k.Number(uint32(v.blockingCondition().GetType())).Number(uint32(v.level())).Number(uint32(v.accelerator()))
	k = v.appendNeeds(k.Flags(v.sourceTooOld()))
	if v.migrating() {
		k = v.appendVerdicts(v.appendSource(v.runningCPU.AppendKey(k)))
	}
	for _, need := range v.pools {
		k = k.Text(need.name, need.id, need.wwns).Flags(need.hasDisks, need.local).Wide(uint64(need.size)).Wide(uint64(need.fresh))
	}
	return k
}

func (v *subject) appendNeeds(k shapekey.Key) shapekey.Key {
	if !v.platformIsCurrent() {
		return k.Message(v.needs)
	}
	encode := func(needs *droverv1.GuestPlatform) shapekey.Key { return shapekey.Key(nil).Message(needs) }
	return append(k, v.fleet.encodedNeeds.get(v.needs, encode)...)
}
