package host

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
)

// Silent records that a host's agent has not been heard since a given time. The host keeps its facts and its VMs,
// because they may well be running. If this is unfinished, the caller repeats it in the next turn.
func Silent(t *txn.Turn, name, why string, since time.Time) (unfinished bool, err error) {
	return t.EachStep(append([]func(*txn.Draft){func(d *txn.Draft) {
		host := EditOrCreate(d, name)
		if host.GetStatus().GetAgentStopped() {
			why = "its agent has been stopped"
		}
		markNotReady(d, host, why)
		host.Status.SilentSince = cmp.Or(host.GetStatus().GetSilentSince(), timestamppb.New(since.Truncate(time.Millisecond)))
	}}, MarkVMsUnknown(t, name)...))
}

// MarkVMsUnknown returns a step for each VM on a host, which gives it the phase Unknown.
func MarkVMsUnknown(t *txn.Turn, host string) (steps []func(*txn.Draft)) {
	for vm := range t.State().VMsOn(host) {
		if vm.GetStatus().GetPhase() != vmctl.Unknown {
			steps = append(steps, func(d *txn.Draft) { vmctl.MarkUnknown(txn.Edit(d, vm)) })
		}
	}
	return steps
}
