package tenancy

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Scope is the part of a cluster that a user has to do with. The zero value is all of it.
type Scope struct {
	limited bool
	groups  []string
}

// ScopeOf returns a user's scope. Their certificate says that they are limited, and the state says to what. So a tenant of whom the
// state knows nothing, as after a restore, has no group.
func ScopeOf(s *state.State, user pki.Identity) Scope {
	if user.Role != pki.Tenant {
		return Scope{}
	}
	return Scope{true, s.Principal(droverv1.Role_ROLE_TENANT, user.Name).GetGroups()}
}

// Limited reports whether the scope is a tenant's.
func (sc Scope) Limited() bool { return sc.limited }

// Groups returns a tenant's groups.
func (sc Scope) Groups() []string { return sc.groups }

// Has reports whether the scope includes what belongs to a group. What belongs to none is no tenant's.
func (sc Scope) Has(group string) bool { return !sc.limited || slices.Contains(sc.groups, group) }

// GroupOf returns the group that an object belongs to, or "".
func GroupOf(s *state.State, typed object.Typed) string {
	switch o := typed.(type) {
	case *droverv1.VirtualMachine:
		return o.GetSpec().GetGroup()
	case *droverv1.Migration:
		return s.VMWithUID(o.GetStatus().GetVmUid()).GetSpec().GetGroup()
	case *droverv1.Backup:
		return o.GetSpec().GetGroup()
	case *droverv1.VMGroup:
		return o.GetMetadata().GetName()
	default:
		return ""
	}
}

// Sees reports whether an object is in the scope. It is false for nil.
func (sc Scope) Sees(s *state.State, typed object.Typed) bool {
	return typed != nil &&
		(!sc.limited || state.Describe(object.KindOf(typed)).Tenants == state.TenantsReadAll || sc.Has(GroupOf(s, typed)))
}

// CheckRequest refuses a request that reaches out of the scope. It has to pass before anything else looks at the request, because
// any other error could describe what the user may not see.
func (sc Scope) CheckRequest(s *state.State, request proto.Message) error {
	if !sc.limited {
		return nil
	}
	if err := sc.checkSubject(s, request); err != nil {
		return err
	}
	for _, use := range sc.NewVolumes(s, request) {
		if err := sc.checkVolume(s, use); err != nil {
			return err
		}
	}
	return nil
}

// checkSubject goes by the names of a request's fields, so that it also covers requests that are yet to be written.
func (sc Scope) checkSubject(s *state.State, request proto.Message) error {
	switch r := request.(type) {
	case *droverv1.ApplyRequest:
		return sc.checkApply(s, r)
	case *droverv1.DeleteRequest:
		if state.Describe(r.GetKind()).Tenants != state.TenantsOwn {
			return apierror.New(apierror.Forbidden, "a tenant may not delete a %s", object.Noun(r.GetKind()))
		}
		return sc.CheckNames(s, r.GetKind(), r.GetName())
	case *droverv1.GetRequest:
		return sc.CheckNames(s, r.GetKind(), r.GetName())
	case *droverv1.ListRequest:
		return sc.CheckNames(s, r.GetKind())
	case *droverv1.WatchRequest:
		return sc.CheckNames(s, r.GetKind())
	case interface{ GetVm() string }:
		return sc.CheckNames(s, state.KindVM, r.GetVm())
	case interface{ GetMigration() string }:
		return sc.CheckNames(s, state.KindMigration, r.GetMigration())
	case interface{ GetBackup() string }:
		return sc.CheckNames(s, state.KindBackup, r.GetBackup())
	default:
		return apierror.New(apierror.Forbidden, "a tenant may not send a %s", proto.MessageName(request))
	}
}

// CheckNames refuses a kind that a tenant may not read, and any name that is not in their scope. The error is the same whether
// the object is another group's or does not exist, and it suggests only names that they can see.
func (sc Scope) CheckNames(s *state.State, kind droverv1.Kind, names ...string) error {
	if !sc.limited {
		return nil
	}
	if state.Describe(kind).Tenants == state.TenantsBarred {
		return apierror.New(apierror.Forbidden, "a tenant may not read a %s", object.Noun(kind))
	}
	for _, name := range names {
		if !sc.Sees(s, s.Get(kind, name)) {
			return s.NotFoundAmong(kind, name, func(typed object.Typed) bool { return sc.Sees(s, typed) })
		}
	}
	return nil
}

func (sc Scope) checkApply(s *state.State, request *droverv1.ApplyRequest) error {
	for _, o := range request.GetObjects() {
		typed := object.Unwrap(o)
		if kind := object.KindOf(typed); request.GetMetadataOnly() && state.Describe(kind).Tenants == state.TenantsOwn {
			if err := sc.CheckNames(s, kind, typed.GetMetadata().GetName()); err != nil {
				return err
			}
			continue
		}
		if o.GetVirtualMachine() == nil {
			return apierror.New(apierror.Forbidden, "a tenant may apply only VMs, and not %s", object.Describe(typed))
		}
		name := o.GetVirtualMachine().GetMetadata().GetName()
		if stored := s.VM(name); stored != nil && !sc.Sees(s, stored) {
			return apierror.New(apierror.InUse, "the name %s is taken by a VM outside your groups; choose another", name)
		}
		if err := sc.checkGroup(name, sc.GroupFor(s, o.GetVirtualMachine())); err != nil {
			return err
		}
	}
	return nil
}

// CheckGroup refuses a VM whose group is not in the scope.
func (sc Scope) CheckGroup(vm *droverv1.VirtualMachine) error {
	return sc.checkGroup(vm.GetMetadata().GetName(), vm.GetSpec().GetGroup())
}

func (sc Scope) checkGroup(vm, group string) error {
	switch {
	case sc.Has(group):
		return nil
	case len(sc.groups) == 0:
		return apierror.New(apierror.Forbidden, "you have no group; have an admin run drover user groups")
	default:
		return apierror.New(apierror.Forbidden, "the spec.group of VM %s must be %s", vm, spelling.List(sc.groups, "or"))
	}
}

// GroupFor returns the group that a manifest puts a VM in. A tenant may leave it out if the VM exists, or if they have only one.
func (sc Scope) GroupFor(s *state.State, given *droverv1.VirtualMachine) string {
	switch stored := s.VM(given.GetMetadata().GetName()); {
	case given.GetSpec().GetGroup() != "" || !sc.limited:
		return given.GetSpec().GetGroup()
	case stored != nil && sc.Sees(s, stored):
		return stored.GetSpec().GetGroup()
	case len(sc.groups) == 1:
		return sc.groups[0]
	default:
		return ""
	}
}

// Complete returns a tenant's manifest as it is stored. It has their group, and any rule between VMs that they have written is
// confined to that. Such a rule could otherwise keep other teams' VMs off a host, or find out where those run.
func (sc Scope) Complete(s *state.State, given *droverv1.VirtualMachine) *droverv1.VirtualMachine {
	if !sc.limited {
		return given
	}
	vm, stored := proto.CloneOf(given), s.VM(given.GetMetadata().GetName()).GetSpec()
	vm.Spec.Group = sc.GroupFor(s, given)
	if rules := rulesBetweenVMs(vm.GetSpec()); proto.Equal(rules, rulesBetweenVMs(stored)) {
		vm.Spec.RulesWithinGroup = vm.GetSpec().GetRulesWithinGroup() || stored.GetRulesWithinGroup()
	} else {
		vm.Spec.RulesWithinGroup = true
	}
	return vm
}

func rulesBetweenVMs(spec *droverv1.VirtualMachineSpec) *droverv1.VirtualMachineSpec {
	return &droverv1.VirtualMachineSpec{
		Affinity: &droverv1.Affinity{
			PodAffinity: spec.GetAffinity().GetPodAffinity(), PodAntiAffinity: spec.GetAffinity().GetPodAntiAffinity(),
		},
		TopologySpreadConstraints: spec.GetTopologySpreadConstraints(),
	}
}
