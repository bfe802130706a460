package access

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// RoleOf returns the API's word for the role of a certificate. It is unspecified for one that has none.
func RoleOf(role pki.Role) droverv1.Role {
	n, _ := spelling.Parse(droverv1.Role(0).Descriptor(), string(role))
	return droverv1.Role(n)
}

func ForAdmins(what string) error {
	return apierror.New(apierror.Forbidden, "only an admin may %s", what)
}

// CheckMayApply keeps an operator from the settings of the whole cluster, and from a host's devices,
// which may be its disks.
func CheckMayApply(d *txn.Draft, given, stored object.Typed) error {
	if d.User().Role != pki.Operator {
		return nil
	}
	vm, _ := given.(*droverv1.VirtualMachine)
	before, _ := stored.(*droverv1.VirtualMachine)
	switch is, was := vm.GetSpec(), before.GetSpec(); {
	case object.KindOf(given) == state.KindConfig:
		return ForAdmins("change the ClusterConfig")
	case len(is.GetPciDevices()) > 0 && (!slices.Equal(is.GetPciDevices(), was.GetPciDevices()) || is.GetNodeSelector()[state.HostnameLabel] != was.GetNodeSelector()[state.HostnameLabel]):
		return ForAdmins("assign PCI devices")
	}
	return nil
}

// EditPrincipal returns the draft's copy of one, which it will store.
func EditPrincipal(d *txn.Draft, role droverv1.Role, name string) *droverv1.Principal {
	p := &droverv1.Principal{Role: role, Name: name}
	proto.Merge(p, d.State().Principal(role, name))
	d.Principals = append(d.Principals, p)
	return p
}

// IssueTime is the time to put into a certificate or a token. It comes after any revocation that
// concerns it, whatever the clocks of past leaders said.
func IssueTime(t *txn.Turn, id pki.Identity) time.Time {
	own := t.State().Principal(RoleOf(id.Role), id.Name)
	last := later(own.GetRevocationTime().AsTime(), own.GetJoinTime().AsTime(), t.State().Principal(0, "").GetRevocationTime().AsTime())
	return later(t.Now(), last.Add(time.Microsecond))
}

func later(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// Revoke refuses all that has been issued up to now. It reaches a minute into the future, for an earlier
// leader whose clock was ahead, and what is issued in that minute is dated after it.
func Revoke(d *txn.Draft, role droverv1.Role, name string) {
	const skew = time.Minute
	until := later(d.Now().Add(skew), IssueTime(d.Turn, pki.Identity{Role: pki.Role(spelling.Of(role)), Name: name}))
	EditPrincipal(d, role, name).RevocationTime = timestamppb.New(until)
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

// Enrol lets the bearer of a token have a name, and returns the time to put into its certificate.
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
		return issued, apierror.New(apierror.InUse, "the cluster has a %s already; join under another name or, to replace its key, with a token from drover token create --role %s %s", id, grant.Role, name)
	}
	err = t.Decide(func(d *txn.Draft) error {
		if err := CheckGrant(d.Turn, id); err != nil {
			return err
		}
		p := EditPrincipal(d, role, name)
		issued = later(IssueTime(d.Turn, id), grant.Issued)
		if grant.Role == pki.Host && grant.Name != "" {
			p.RevocationTime = timestamppb.New(issued.Add(-time.Microsecond))
		}
		p.Role = role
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

// Renewed notes that the caller is given a certificate, and returns the time to put into that.
func Renewed(t *txn.Turn, lifetime time.Duration) (issued time.Time, err error) {
	issued = IssueTime(t, t.User())
	return issued, t.Decide(func(d *txn.Draft) error {
		p := EditPrincipal(d, RoleOf(t.User().Role), t.User().Name)
		p.ExpiryTime = timestamppb.New(issued.Add(lifetime))
		if !state.Active(p) {
			p.Role, p.JoinTime = RoleOf(t.User().Role), timestamppb.New(issued) // its first was made by hand, or by init
		}
		return nil
	})
}

// RevokeUser refuses all that a user has been given.
func RevokeUser(t *txn.Turn, request *droverv1.RevokeUserRequest) (*droverv1.RevokeUserResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		name := request.GetName()
		switch {
		case name == d.User().Name && d.User().Role.IsUser():
			return apierror.New(apierror.WrongPhase, "you cannot revoke yourself, which could leave the cluster without an admin")
		case d.State().Principal(droverv1.Role_ROLE_VIEWER, name) == nil && !request.GetForce():
			return apierror.New(apierror.NotFound, "no user %q has joined; for one whose certificate was made by hand, or who has yet to use a token, give --force", name)
		}
		Revoke(d, droverv1.Role_ROLE_VIEWER, name)
		d.AuditLine("RevokeUser", 0, name, "revoked")
		return nil
	})
	return new(droverv1.RevokeUserResponse), err
}

// RevokeTokens refuses every token that has been made.
func RevokeTokens(t *txn.Turn, request *droverv1.RevokeTokensRequest) (*droverv1.RevokeTokensResponse, error) {
	_, err := t.Serve(request, func(d *txn.Draft) error {
		Revoke(d, 0, "")
		d.AuditLine("RevokeTokens", 0, "", "revoked every token")
		return nil
	})
	return new(droverv1.RevokeTokensResponse), err
}
