package control

import (
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Delete removes an object, or begins to.
func (t *Turn) Delete(request *droverv1.DeleteRequest) (*droverv1.DeleteResponse, error) {
	_, err := t.serve(request, func(d *draft) error {
		stored := d.state.Get(request.GetKind(), request.GetName())
		if stored == nil {
			return d.state.NotFound(request.GetKind(), request.GetName())
		}
		if err := checkVersion(stored, request.GetResourceVersion()); err != nil {
			return err
		}
		if kind := request.GetKind(); d.user.Role == pki.Operator && (kind == state.KindHost || kind == state.KindConfig) {
			return forAdmins("delete a " + object.Noun(kind))
		}
		switch stored := stored.(type) {
		case *droverv1.VirtualMachine:
			return d.deleteVM(copyOf(d, stored), request.GetDeleteDisks())
		case *droverv1.Host:
			return d.deleteHost(stored, request.GetForce())
		case *droverv1.Migration:
			if !object.Ended(stored) {
				return apierror.New(apierror.WrongPhase, "%s has not ended; to give it up, run drover cancel %s", object.Describe(stored), request.GetName())
			}
			if status := stored.GetStatus(); status.GetSourceOpen() || status.GetTargetOpen() {
				return apierror.New(apierror.WrongPhase, "%s is kept until both of its hosts have tidied up; if one is gone for good, delete that host", object.Describe(stored))
			}
			d.remove(copyOf(d, stored))
		case object.Job:
			if !object.JobEnded(stored) {
				return apierror.New(apierror.WrongPhase, "%s has not ended; to give it up, run drover cancel %[1]s", object.Describe(stored))
			}
			d.remove(copyOf(d, stored))
		default:
			return d.deleteSetting(stored)
		}
		return nil
	})
	response := new(droverv1.DeleteResponse)
	if left := t.state.Get(request.GetKind(), request.GetName()); left != nil && left.GetMetadata().GetDeletionTimestamp() != nil {
		response.Object = object.Wrap(left)
	}
	return response, err
}
