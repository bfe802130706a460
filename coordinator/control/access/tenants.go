package access

import (
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const tenant = droverv1.Role_ROLE_TENANT

// SetUserGroups replaces the groups of a tenant.
func SetUserGroups(t *txn.Turn, request *droverv1.SetUserGroupsRequest) (*droverv1.SetUserGroupsResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		if err := CheckGrant(d.Turn, pki.Identity{Role: pki.Tenant, Name: request.GetName()}); err != nil {
			return err
		}
		return setGroups(d, "SetUserGroups", request.GetName(), request.GetGroups())
	})
	return &droverv1.SetUserGroupsResponse{User: t.State().Principal(tenant, request.GetName())}, err
}

// GrantGroups stores the groups that go with a token. Only a tenant's has any.
func GrantGroups(d *txn.Draft, id pki.Identity, groups []string) error {
	if id.Role == pki.Tenant {
		return setGroups(d, "CreateToken", id.Name, groups)
	} else if len(groups) > 0 {
		return apierror.New(apierror.Invalid, "only the role tenant is limited to groups, and not %s", id.Role)
	}
	return nil
}

func setGroups(d *txn.Draft, method, name string, groups []string) error {
	if err := txn.CheckLevel(d.State(), version.Operations, "limit a user to groups"); err != nil {
		return err
	}
	if len(groups) == 0 {
		return apierror.New(apierror.Invalid, "a tenant needs at least one group")
	}
	for _, group := range groups {
		if d.State().Get(state.KindGroup, group) == nil {
			return d.State().NotFound(state.KindGroup, group)
		}
	}
	p := d.EditPrincipal(tenant, name)
	p.Role, p.Groups = tenant, slices.Compact(slices.Sorted(slices.Values(groups)))
	d.AuditLine(method, 0, name, "limited to "+strings.Join(p.GetGroups(), ", "))
	return nil
}

// TenantsOf returns the names of the users who are limited to a group.
func TenantsOf(s *state.State, group string) (names []string) {
	for p := range s.Principals() {
		if slices.Contains(p.GetGroups(), group) {
			names = append(names, p.GetName())
		}
	}
	return names
}
