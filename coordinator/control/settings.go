package control

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/coordinator/control/access"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// applySetting stores an object that has a spec and no status.
func applySetting(d *txn.Draft, given object.Typed) {
	kind, name := object.KindOf(given), given.GetMetadata().GetName()
	typed := object.New(kind)
	message := typed.ProtoReflect()
	fields := message.Descriptor().Fields()
	if stored := d.State().Get(kind, name); stored != nil {
		typed = txn.Edit(d, stored)
		message = typed.ProtoReflect()
	} else {
		message.Set(fields.ByName("metadata"), protoreflect.ValueOfMessage(d.NewMeta(name).ProtoReflect()))
		d.Create(typed)
	}
	txn.CopyMeta(typed, given)
	message.Set(fields.ByName("spec"), proto.Clone(given).ProtoReflect().Mutable(fields.ByName("spec")))
}

// configToStore completes a ClusterConfig that was sent with the stored settings that the request does not mean to change.
func configToStore(sent, stored *droverv1.ClusterConfig, request *droverv1.ApplyRequest) *droverv1.ClusterConfig {
	if !request.GetEvictionPolicyOnly() {
		return state.KeepLater(sent, stored, version.Level(request.GetLevel()))
	}
	config := proto.CloneOf(stored)
	config.Spec.EvictionPolicy = sent.GetSpec().GetEvictionPolicy()
	return config
}

func applyConfig(d *txn.Draft, given *droverv1.ClusterConfig) (warnings []string) {
	applySetting(d, &droverv1.ClusterConfig{Metadata: given.GetMetadata(), Spec: state.CompleteConfig(given.GetSpec())})
	if given.GetSpec().GetEvictionPolicy() == nil {
		warnings = append(warnings, "it has no evictionPolicy, so evicted VMs are stopped by force and placed again; "+
			"evictionPolicy: {} migrates them")
	}
	return warnings
}

func applyAggregate(d *txn.Draft, given *droverv1.HostAggregate) (warnings []string) {
	applySetting(d, given)
	absent := slices.DeleteFunc(slices.Clone(given.GetSpec().GetHosts()), func(name string) bool {
		return d.Find(state.KindHost, name) != nil
	})
	if len(absent) > 0 {
		warnings = append(warnings, "the cluster has no host "+spelling.Some(absent, 5)+" yet")
	}
	return warnings
}

func applyGroup(d *txn.Draft, given *droverv1.VMGroup) (warnings []string, err error) {
	spec := given.GetSpec()
	if spec.GetQuota() != nil || spec.GetAllowed() != nil {
		if err := txn.CheckLevel(d.State(), version.Operations, "limit a group"); err != nil {
			return nil, err
		}
	}
	applySetting(d, given)
	if over := tenancy.OverQuota(d.State(), given); len(over) > 0 {
		warnings = append(warnings, "it has more "+spelling.List(over, "and")+" than its quota; its VMs run on, and cannot be given more")
	}
	return warnings, nil
}

// deleteSetting resets the ClusterConfig to its defaults. It removes any other setting, unless that is built in or in
// use.
func deleteSetting(d *txn.Draft, stored object.Typed) error {
	kind, name := object.KindOf(stored), stored.GetMetadata().GetName()
	if original := state.New().Get(kind, name); kind == state.KindConfig {
		applySetting(d, original)
		return nil
	} else if original != nil {
		return apierror.New(apierror.InUse, "cannot delete %s: it is built in", object.Describe(stored))
	}
	var users []string
	for user := range d.State().UsersOf(kind, name) {
		users = append(users, object.Describe(user))
	}
	if kind == state.KindGroup {
		for _, tenant := range access.TenantsOf(d.State(), name) {
			users = append(users, "user "+tenant)
		}
	}
	if len(users) > 0 {
		return apierror.New(apierror.InUse, "cannot delete %s: it is in use by %s", object.Describe(stored), spelling.Some(users, 5))
	}
	d.Remove(txn.Edit(d, stored))
	return nil
}
