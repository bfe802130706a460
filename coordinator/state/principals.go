package state

import (
	"iter"
	"time"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// principalKey files users of all roles together, so that a name belongs to one user.
func principalKey(role droverv1.Role, name string) string {
	if role == droverv1.Role_ROLE_VIEWER || role == droverv1.Role_ROLE_TENANT || role == droverv1.Role_ROLE_OPERATOR {
		role = droverv1.Role_ROLE_ADMIN
	}
	return role.String() + separator + name
}

// Principal returns what is known of the certificates of a user or a host, or nil. The principal with no role and no
// name stands for all tokens.
func (s *State) Principal(role droverv1.Role, name string) *droverv1.Principal {
	return get(&s.principals, principalKey(role, name))
}

func (s *State) putPrincipal(p *droverv1.Principal) {
	s.principals.Set(principalKey(p.GetRole(), p.GetName()), p)
	s.lastPrincipal = p
}

// SamePrincipals is true only if no principal has changed since an earlier state.
func (s *State) SamePrincipals(earlier *State) bool { return s.lastPrincipal == earlier.lastPrincipal }

// Principals yields them all, by name within users, hosts and coordinators.
func (s *State) Principals() iter.Seq[*droverv1.Principal] { return after(&s.principals, "") }

// Revoked reports whether a certificate or a token that was issued at a time is refused.
func (s *State) Revoked(role droverv1.Role, name string, issued time.Time) bool {
	until := s.Principal(role, name).GetRevocationTime()
	return until != nil && !issued.After(until.AsTime())
}

// Active reports whether a principal has joined since it was last revoked.
func Active(p *droverv1.Principal) bool {
	return p.GetJoinTime().AsTime().After(p.GetRevocationTime().AsTime())
}
