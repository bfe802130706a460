package job

import (
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// SetCordon cordons or uncordons a host. Uncordoning cancels its drain.
func SetCordon(d *txn.Draft, host *droverv1.Host, cordoned bool) {
	if host.GetSpec().GetUnschedulable() == cordoned {
		return
	}
	host.Spec.Unschedulable = &cordoned
	if cordoned {
		d.Note(host, "Cordoned", "takes no more VMs")
		if drain := state.Setting[*droverv1.Drain](d.State(), host.GetMetadata().GetName()); drain != nil {
			txn.Edit(d, drain).Status.Superseded = true
		}
	} else {
		d.Note(host, "Uncordoned", "takes VMs again")
		Stop(d, state.Setting[*droverv1.Drain](d.State(), host.GetMetadata().GetName()))
	}
}
