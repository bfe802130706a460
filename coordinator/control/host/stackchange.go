package host

import (
	"time"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// oneUpgrade is how far apart changes of a stack may be and still count as one, as new packages and the reboot after them do.
const oneUpgrade = 24 * time.Hour

// lastStackChange returns what a host's last upgrade did to it, given its newest facts. It is nil if there has been none.
func lastStackChange(d *txn.Draft, before *state.Host, facts *droverv1.HostStatus) *droverv1.StackChange {
	if before == nil || !before.Reported() {
		return nil
	}
	last, stack := before.Status().GetStackChange(), state.StackOf(facts)
	if stack == before.StackID {
		return last
	}
	from, had := before.Stack(), before.CPU.Features
	if last != nil && d.Now().Sub(last.GetTime().AsTime()) < oneUpgrade {
		from = last.GetFrom()
		had = had.Plus(cpu.NewSet(last.GetLostFeatures()...)).Minus(cpu.NewSet(last.GetGainedFeatures()...))
	}
	if state.StackID(from.GetId()) == stack {
		return nil // the upgrade has been taken back
	}
	has := cpu.FromProto(facts.GetCpu()).Features
	return &droverv1.StackChange{
		Time: d.Timestamp(), From: from, LostFeatures: had.Minus(has).Names(), GainedFeatures: has.Minus(had).Names(),
	}
}
