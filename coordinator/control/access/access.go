package access

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// RoleOf converts the role of a certificate to the API's enum. An unknown role becomes unspecified.
func RoleOf(role pki.Role) droverv1.Role {
	n, _ := spelling.Parse(droverv1.Role(0).Descriptor(), string(role))
	return droverv1.Role(n)
}

// ForAdmins returns the error for an action that only an admin may take.
func ForAdmins(what string) error {
	return apierror.New(apierror.Forbidden, "only an admin may %s", what)
}

// CheckMayApply stops anyone but an admin from changing the cluster's settings, and from giving a VM a host's PCI devices,
// which may include the host's own disks.
func CheckMayApply(d *txn.Draft, given, stored object.Typed) error {
	if role := d.User().Role; role != pki.Operator && role != pki.Tenant {
		return nil
	}
	if kind := object.KindOf(given); state.Describe(kind).AdminApplies {
		return ForAdmins("change the " + object.Noun(kind))
	}
	vm, _ := given.(*droverv1.VirtualMachine)
	before, _ := stored.(*droverv1.VirtualMachine)
	is, was := vm.GetSpec(), before.GetSpec()
	sameHost := is.GetNodeSelector()[state.HostnameLabel] == was.GetNodeSelector()[state.HostnameLabel]
	unchanged := sameHost && slices.Equal(is.GetPciDevices(), was.GetPciDevices())
	if len(is.GetPciDevices()) > 0 && !unchanged {
		return ForAdmins("assign PCI devices")
	}
	return nil
}

// IssueTime returns the time to put into a certificate or a token. It is later than any revocation that would apply to
// it, even if an earlier leader's clock was ahead.
func IssueTime(t *txn.Turn, id pki.Identity) time.Time {
	own := t.State().Principal(RoleOf(id.Role), id.Name)
	last := later(own.GetRevocationTime().AsTime(), own.GetJoinTime().AsTime(), t.State().Principal(0, "").GetRevocationTime().AsTime())
	return later(t.Now(), last.Add(time.Microsecond))
}

func later(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// Revoke invalidates every certificate and token issued to a principal so far. The revocation is dated a minute ahead,
// in case an earlier leader's clock was fast. Whatever is issued during that minute is dated after it.
func Revoke(d *txn.Draft, role droverv1.Role, name string) {
	const skew = time.Minute
	until := later(d.Now().Add(skew), IssueTime(d.Turn, pki.Identity{Role: pki.Role(spelling.Of(role)), Name: name}))
	p := d.EditPrincipal(role, name)
	p.RevocationTime, p.Groups = timestamppb.New(until), nil
}

// CheckGrant refuses a token that would give a user a second role.
func CheckGrant(t *txn.Turn, id pki.Identity) error {
	switch p := t.State().Principal(RoleOf(id.Role), id.Name); {
	case id.Role.IsUser() && id.Name == "":
		return apierror.New(apierror.Invalid, "a user's token needs a name")
	case state.Active(p) && p.GetRole() != RoleOf(id.Role):
		return apierror.New(apierror.InUse, "%s has the role %s; to change that, revoke the user first", id.Name, spelling.Of(p.GetRole()))
	}
	return nil
}

// Enrol registers the bearer of a token under a name, and returns the time to put into its certificate.
func Enrol(t *txn.Turn, grant pki.Grant, name string, keyDigest []byte, lifetime time.Duration) (issued time.Time, err error) {
	id, role := pki.Identity{Role: grant.Role, Name: name}, RoleOf(grant.Role)
	before, host := t.State().Principal(role, name), t.State().Host(name)
	repeated := state.Active(before) && bytes.Equal(before.GetKeyDigest(), keyDigest)
	switch taken := grant.Role == pki.Host && (state.Active(before) || host != nil && host.Reported()); {
	case t.State().Revoked(0, "", grant.Issued) || grant.Name != "" && t.State().Revoked(role, name, grant.Issued) && !repeated:
		return issued, apierror.New(apierror.Forbidden, "the token has been revoked; have an admin make another")
	case repeated:
		return before.GetJoinTime().AsTime(), nil
	case grant.Name != "" && !before.GetJoinTime().AsTime().Before(grant.Issued):
		return issued, apierror.New(apierror.Forbidden, "the token has been used; have an admin make another")
	case grant.Name == "" && taken:
		return issued, apierror.New(apierror.InUse, "the cluster has a %s already; "+
			"join under another name or, to replace its key, with a token from drover token create --role %s %s", id, grant.Role, name)
	}
	err = t.Decide(func(d *txn.Draft) error {
		if err := CheckGrant(d.Turn, id); err != nil {
			return err
		}
		p := d.EditPrincipal(role, name)
		issued = later(IssueTime(d.Turn, id), grant.Issued)
		if grant.Role == pki.Host && grant.Name != "" {
			p.RevocationTime = timestamppb.New(issued.Add(-time.Microsecond))
		}
		p.Role = role
		if role != tenant {
			p.Groups = nil
		}
		p.KeyDigest = keyDigest
		p.JoinTime = timestamppb.New(issued)
		p.ExpiryTime = timestamppb.New(issued.Add(lifetime))
		defer t.As(t.User())
		t.As(id)
		d.AuditLine("Join", 0, name, "joined as "+string(grant.Role))
		return nil
	})
	return issued, err
}

// Renewed records that the caller is given a new certificate, and returns the time to put into it.
func Renewed(t *txn.Turn, lifetime time.Duration) (issued time.Time, err error) {
	issued = IssueTime(t, t.User())
	return issued, t.Decide(func(d *txn.Draft) error {
		p := d.EditPrincipal(RoleOf(t.User().Role), t.User().Name)
		p.ExpiryTime = timestamppb.New(issued.Add(lifetime))
		if !state.Active(p) {
			p.Role, p.JoinTime = RoleOf(t.User().Role), timestamppb.New(issued) // its first certificate was made by hand, or by init
		}
		return nil
	})
}

// RevokeUser invalidates every certificate and token of a user.
func RevokeUser(t *txn.Turn, request *droverv1.RevokeUserRequest) (*droverv1.RevokeUserResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		name := request.GetName()
		switch {
		case name == d.User().Name && d.User().Role.IsUser():
			return apierror.New(apierror.WrongPhase, "you cannot revoke yourself, which could leave the cluster without an admin")
		case d.State().Principal(droverv1.Role_ROLE_VIEWER, name) == nil && !request.GetForce():
			return apierror.New(apierror.NotFound,
				"no user %q has joined; for one whose certificate was made by hand, or who has yet to use a token, give --force", name)
		}
		Revoke(d, droverv1.Role_ROLE_VIEWER, name)
		d.AuditLine("RevokeUser", 0, name, "revoked")
		return nil
	})
	return new(droverv1.RevokeUserResponse), err
}

// RevokeTokens invalidates every token that has been made.
func RevokeTokens(t *txn.Turn, request *droverv1.RevokeTokensRequest) (*droverv1.RevokeTokensResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		Revoke(d, 0, "")
		d.AuditLine("RevokeTokens", 0, "", "revoked every token")
		return nil
	})
	return new(droverv1.RevokeTokensResponse), err
}
