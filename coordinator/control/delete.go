package control

import (
	"github.com/drover-kvm/drover/coordinator/control/access"
	"github.com/drover-kvm/drover/coordinator/control/backups"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/rehearsal"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Delete removes an object, or begins to.
func Delete(t *txn.Turn, request *droverv1.DeleteRequest) (*droverv1.DeleteResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		stored := d.State().Get(request.GetKind(), request.GetName())
		if stored == nil {
			return d.State().NotFound(request.GetKind(), request.GetName())
		}
		if err := txn.CheckVersion(stored, request.GetResourceVersion()); err != nil {
			return err
		}
		if kind := request.GetKind(); d.User().Role == pki.Operator && state.Describe(kind).AdminDeletes {
			return access.ForAdmins("delete a " + object.Noun(kind))
		}
		switch stored := stored.(type) {
		case *droverv1.VirtualMachine:
			return vmctl.Delete(d, txn.Edit(d, stored), request.GetDeleteDisks())
		case *droverv1.Host:
			return hostctl.Delete(d, stored, request.GetForce())
		case *droverv1.Migration:
			if !object.Ended(stored) {
				return apierror.New(apierror.WrongPhase, "%s has not ended; to give it up, run drover cancel %s",
					object.Describe(stored), request.GetName())
			}
			if status := stored.GetStatus(); status.GetSourceOpen() || status.GetTargetOpen() {
				return apierror.New(apierror.WrongPhase,
					"%s is kept until both of its hosts have tidied up; if one is gone for good, delete that host", object.Describe(stored))
			}
			if stored.GetStatus().GetSurvival().GetOutcome() == migration.Watching {
				return apierror.New(apierror.WrongPhase,
					"%s is kept until its target has said whether the guest survived; try again in a few seconds", object.Describe(stored))
			}
			d.Remove(txn.Edit(d, stored))
		case *droverv1.Backup:
			return backups.Delete(d, stored)
		case *droverv1.Rehearsal:
			rehearsal.Delete(d, stored)
		case object.Job, *droverv1.Maintenance:
			if !object.Over(stored) {
				return apierror.New(apierror.WrongPhase, "%s has not ended; to give it up, run drover cancel %[1]s", object.Describe(stored))
			}
			d.Remove(txn.Edit(d, stored))
		default:
			return deleteSetting(d, stored)
		}
		return nil
	})
	response := new(droverv1.DeleteResponse)
	if left := t.State().Get(request.GetKind(), request.GetName()); left != nil && left.GetMetadata().GetDeletionTimestamp() != nil {
		response.Object = object.Wrap(left)
	}
	return response, err
}
