package control

import (
	"fmt"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/access"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// CheckApply validates a request as far as that is possible without the state. It is much slower than Apply, so callers
// run it before they enter the turn.
func CheckApply(request *droverv1.ApplyRequest) error {
	seen := map[string]bool{}
	for i, o := range request.GetObjects() {
		typed := object.Unwrap(o)
		if typed == nil {
			return apierror.New(apierror.Invalid, "objects[%d] is empty", i)
		}
		violations := validate.Object(typed)
		if command := state.Describe(object.KindOf(typed)).RecordOf; command != "" && !request.GetMetadataOnly() {
			kind := spelling.Of(object.KindOf(typed))
			message := fmt.Sprintf("a %s is a record and cannot be applied; begin one with drover %s", kind, command)
			violations = validate.Violations{{Field: "kind", Message: message}}
		}
		if seen[object.Describe(typed)] {
			violations = append(violations, validate.Violation{Field: "metadata.name", Message: "is given to two objects of this kind"})
		}
		seen[object.Describe(typed)] = true
		if len(violations) > 0 {
			return txn.Invalid(object.Describe(typed), fmt.Sprintf("objects[%d].", i), violations)
		}
	}
	return nil
}

// Apply stores the objects of a request that has passed CheckApply.
func Apply(t *txn.Turn, request *droverv1.ApplyRequest) (*droverv1.ApplyResponse, error) {
	return ApplyKnowing(t, request, nil)
}

// ApplyKnowing is Apply for a request that resizes or moves volumes. found has what hosts have said of those volumes.
func ApplyKnowing(t *txn.Turn, request *droverv1.ApplyRequest, found vmctl.Volumes) (*droverv1.ApplyResponse, error) {
	t = t.DryRun(request.GetDryRun())
	retry, before := t.State().Request(request.GetRequestId()) != nil, t.State().Revision()
	results := make([]*droverv1.Applied, len(request.GetObjects()))
	for i := range results {
		results[i] = new(droverv1.Applied)
	}
	created, err := t.Serve(request, func(d *txn.Draft) (err error) {
		for i, o := range request.GetObjects() {
			given := object.Unwrap(o)
			if request.GetCreateOnly() && d.State().Get(object.KindOf(given), given.GetMetadata().GetName()) != nil {
				return apierror.New(apierror.InUse, "%s exists already; choose another name, or change it with drover apply", object.Describe(given))
			}
			results[i].Warnings, err = applyObject(d, complete(d, given, request), found, request.GetMetadataOnly())
			if err != nil {
				return err
			}
		}
		for i, o := range request.GetObjects() {
			if violations := crossCheck(d, object.Unwrap(o)); len(violations) > 0 {
				return txn.Invalid(object.Describe(object.Unwrap(o)), fmt.Sprintf("objects[%d].", i), violations)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i, o := range request.GetObjects() {
		kind, name := object.KindOf(object.Unwrap(o)), object.Unwrap(o).GetMetadata().GetName()
		stored := t.State().Get(kind, name)
		switch {
		case slices.Contains(created, txn.QualifiedName(kind, name)):
			results[i].Effect = droverv1.Effect_EFFECT_CREATED
		case retry || stored.GetMetadata().GetResourceVersion() > before:
			results[i].Effect = droverv1.Effect_EFFECT_CONFIGURED
		default:
			results[i].Effect = droverv1.Effect_EFFECT_UNCHANGED
		}
		if stored != nil { // a retry can find it deleted since
			results[i].Object = object.Wrap(t.State().Present(stored))
		}
	}
	return &droverv1.ApplyResponse{Results: results}, nil
}

// complete returns an object with the fields that its sender cannot see or need not give.
func complete(d *txn.Draft, given object.Typed, request *droverv1.ApplyRequest) object.Typed {
	s, name, client := d.State(), given.GetMetadata().GetName(), version.Level(request.GetLevel())
	switch sent := given.(type) {
	case *droverv1.ClusterConfig:
		return configToStore(sent, s.Config(), request)
	case *droverv1.PriorityClass:
		return state.KeepLater(sent, state.Setting[*droverv1.PriorityClass](s, name), client)
	case *droverv1.VMGroup:
		return state.KeepLater(sent, state.Setting[*droverv1.VMGroup](s, name), client)
	case *droverv1.VirtualMachine:
		return d.Scope().Complete(s, keepUnseen(sent, s.VM(name), client))
	default:
		return given
	}
}

func applyObject(d *txn.Draft, given object.Typed, found vmctl.Volumes, metadataOnly bool) (warnings []string, err error) {
	kind, meta := object.KindOf(given), given.GetMetadata()
	stored := d.State().Get(kind, meta.GetName())
	if err := access.CheckMayApply(d, given, stored); err != nil {
		return nil, err
	}
	switch {
	case stored == nil && meta.GetResourceVersion() != 0:
		return nil, state.Conflict(kind, meta.GetName(), meta.GetResourceVersion())
	case stored == nil:
	case stored.GetMetadata().GetDeletionTimestamp() != nil:
		return nil, apierror.New(apierror.WrongPhase, "%s is being deleted; apply it again when it is gone", object.Describe(given))
	default:
		if err := txn.CheckVersion(stored, meta.GetResourceVersion()); err != nil {
			return nil, err
		}
	}
	if metadataOnly {
		return applyMetadata(d, given, stored)
	}
	switch given := given.(type) {
	case *droverv1.VirtualMachine:
		return applyVM(d, given, found)
	case *droverv1.Flavor:
		applySetting(d, given)
		return flavorWarnings(d.State(), given), nil
	case *droverv1.Host:
		return hostctl.Apply(d, given), nil
	case *droverv1.ClusterConfig:
		if err := txn.CheckLevel(d.State(), version.Platform, "override hazards"); err != nil && len(given.GetSpec().GetHazards()) > 0 {
			return nil, err
		}
		if err := txn.CheckLevel(d.State(), version.Operations, "rehearse new hosts"); err != nil && given.GetSpec().GetRehearseNewHosts() {
			return nil, err
		}
		if spec := given.GetSpec(); spec.GetRebalance().GetBy() == droverv1.RebalanceBy_REBALANCE_BY_USAGE || spec.GetUsageWindow() != nil {
			if err := txn.CheckLevel(d.State(), version.Operations, "balance by usage"); err != nil {
				return nil, err
			}
		}
		if err := migration.CheckSettings(d.State(), given.GetSpec().GetMigration()); err != nil {
			return nil, err
		}
		return applyConfig(d, given), nil
	case *droverv1.VMGroup:
		return applyGroup(d, given)
	case *droverv1.HostAggregate:
		return applyAggregate(d, given), nil
	case *droverv1.PriorityClass:
		return applyClass(d, given)
	}
	applySetting(d, given)
	return nil, nil
}
