package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/control/access"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const defaultTTL = time.Hour

type accessService struct {
	droverv1.UnsafeAccessServiceServer
	replica *replica.Replica
	// authority is nil on a coordinator that lacks its key.
	authority *pki.Authority
}

func (a *accessService) checkAuthority() error {
	if a.authority == nil {
		return apierror.New(apierror.WrongPhase, "the leader, %s, has no authorityKey in its configuration, and so signs nothing",
			a.replica.Name())
	}
	return nil
}

func checkName(id pki.Identity) error {
	if violations := validate.Name("name", id.Name); len(violations) > 0 && !id.Role.IsUser() {
		return txn.Invalid("the "+string(id.Role), "", violations)
	}
	return nil
}

func (a *accessService) CreateToken(ctx context.Context, request *droverv1.CreateTokenRequest) (*droverv1.CreateTokenResponse, error) {
	grant := pki.Grant{Identity: pki.Identity{Role: pki.Role(spelling.Of(request.GetRole())), Name: request.GetName()}}
	if err := cmp.Or(a.checkAuthority(), checkName(pki.Identity{Role: grant.Role, Name: cmp.Or(grant.Name, "any")})); err != nil {
		return nil, err
	}
	return leader.Do(ctx, termOf(ctx), func(turn *txn.Turn) (*droverv1.CreateTokenResponse, error) {
		if err := access.CheckGrant(turn, grant.Identity); err != nil {
			return nil, err
		}
		grant.Issued = access.IssueTime(turn, grant.Identity)
		grant.Expires = time.Now().Add(cmp.Or(request.GetTtl().AsDuration(), defaultTTL)).Round(time.Second)
		token, err := a.authority.Token(grant)
		if err == nil {
			err = turn.Decide(func(d *txn.Draft) error {
				d.AuditLine("CreateToken", 0, grant.Name,
					"a token for the role "+string(grant.Role)+", until "+grant.Expires.UTC().Format(time.RFC3339))
				return access.GrantGroups(d, grant.Identity, request.GetGroups())
			})
		}
		return &droverv1.CreateTokenResponse{Token: token, ExpiryTime: timestamppb.New(grant.Expires), Servers: a.replica.APIAddresses()}, err
	})
}

func (*accessService) RevokeTokens(ctx context.Context, request *droverv1.RevokeTokensRequest) (*droverv1.RevokeTokensResponse, error) {
	return change(ctx, request, access.RevokeTokens)
}

func (*accessService) RevokeUser(ctx context.Context, request *droverv1.RevokeUserRequest) (*droverv1.RevokeUserResponse, error) {
	return change(ctx, request, access.RevokeUser)
}

func (*accessService) SetUserGroups(ctx context.Context, request *droverv1.SetUserGroupsRequest) (*droverv1.SetUserGroupsResponse, error) {
	return change(ctx, request, access.SetUserGroups)
}

func (*accessService) WhoAmI(ctx context.Context, _ *droverv1.WhoAmIRequest) (*droverv1.WhoAmIResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	c := gate.CallerOf(ctx)
	return &droverv1.WhoAmIResponse{Name: c.Name, Role: access.RoleOf(c.Role), Groups: gate.ScopeOf(ctx, s).Groups()}, nil
}

func (*accessService) ListUsers(ctx context.Context, _ *droverv1.ListUsersRequest) (*droverv1.ListUsersResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	response := new(droverv1.ListUsersResponse)
	for p := range s.Principals() {
		if pki.Role(spelling.Of(p.GetRole())).IsUser() {
			response.Users = append(response.Users, p)
		}
	}
	return response, nil
}

func (a *accessService) readRequest(der []byte) (*x509.CertificateRequest, error) {
	if err := a.checkAuthority(); err != nil {
		return nil, err
	}
	signing, err := pki.ParseSigningRequest(der)
	if err != nil {
		return nil, apierror.New(apierror.Invalid, "signingRequest: %v", err)
	}
	return signing, nil
}

func (a *accessService) Join(ctx context.Context, request *droverv1.JoinRequest) (*droverv1.JoinResponse, error) {
	if err := a.checkAuthority(); err != nil {
		return nil, err
	}
	grant, err := a.authority.Redeem(request.GetToken(), time.Now())
	if err != nil {
		return nil, apierror.New(apierror.Forbidden, "%v", err)
	}
	id := pki.Identity{Role: grant.Role, Name: cmp.Or(grant.Name, request.GetName())}
	signing, err := a.readRequest(request.GetSigningRequest())
	if err := cmp.Or(err, checkName(id)); err != nil {
		return nil, err
	}
	// A coordinator that has lost its disk can join again under its old name, but only after it has been removed.
	for _, m := range a.replica.Members() {
		if id.Role == pki.Coordinator && m.GetName() == id.Name {
			return nil, apierror.New(apierror.InUse, "%s is a member already; join under another name, or run drover member remove %[1]s first",
				id.Name)
		}
	}
	digest := sha256.Sum256(signing.RawSubjectPublicKeyInfo)
	issued, err := leader.Do(ctx, termOf(ctx), func(turn *txn.Turn) (*time.Time, error) {
		issued, err := access.Enrol(turn, grant, id.Name, digest[:], a.authority.Lifetime)
		return &issued, err
	})
	if err != nil {
		return nil, err
	}
	cert, err := a.authority.Sign(id, signing.PublicKey, *issued)
	authority, key := a.authority.Files()
	response := &droverv1.JoinResponse{Certificate: string(cert), Authority: string(authority), Servers: a.replica.APIAddresses()}
	if id.Role == pki.Coordinator {
		response.AuthorityKey = string(key)
	}
	return response, err
}

func (a *accessService) Renew(ctx context.Context, request *droverv1.RenewRequest) (*droverv1.RenewResponse, error) {
	signing, err := a.readRequest(request.GetSigningRequest())
	if err != nil {
		return nil, err
	}
	c := gate.CallerOf(ctx)
	if request.GetQemu() && c.Role != pki.Host {
		return nil, apierror.New(apierror.Forbidden, "only a host has a QEMU")
	}
	issued, err := leader.Do(ctx, termOf(ctx), func(turn *txn.Turn) (*time.Time, error) {
		issued, err := time.Now(), c.Check(turn.State())
		if err == nil && !request.GetQemu() {
			issued, err = access.Renewed(turn, a.authority.Lifetime)
		}
		return &issued, err
	})
	if err != nil {
		return nil, err
	}
	if request.GetQemu() {
		c.Role = pki.QEMU
	}
	cert, err := a.authority.Sign(c.Identity, signing.PublicKey, *issued)
	return &droverv1.RenewResponse{Certificate: string(cert)}, err
}
