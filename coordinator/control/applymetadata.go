package control

import (
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// applyMetadata replaces an object's labels and annotations. Applying a VM's stored spec instead would withdraw the changes that its
// disks are waiting for.
func applyMetadata(d *txn.Draft, given, stored object.Typed) (warnings []string, _ error) {
	switch o := stored.(type) {
	case nil:
		return nil, d.State().NotFound(object.KindOf(given), given.GetMetadata().GetName())
	case *droverv1.Host:
		return hostctl.Apply(d, &droverv1.Host{Metadata: given.GetMetadata(), Spec: &droverv1.HostSpec{Taints: o.GetSpec().GetTaints()}}), nil
	default:
		txn.CopyMeta(txn.Edit(d, stored), given)
		return nil, nil
	}
}
