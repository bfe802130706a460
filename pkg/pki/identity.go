// Package pki issues and checks the certificates of a cluster.
//
// One authority signs them all. A certificate's subject says who holds it: the organisation is the
// role and the common name is the name. Peers are recognised by that identity and never by their
// address, so hosts need no DNS and may be renumbered.
package pki

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

// Role says what the holder of a certificate may do.
type Role string

const (
	// Viewer may read all but secrets.
	Viewer Role = "viewer"
	// Tenant may run the VMs of some groups, and sees no others.
	Tenant Role = "tenant"
	// Operator may read everything, run VMs and maintain hosts.
	Operator Role = "operator"
	// Admin may use the whole public API.
	Admin Role = "admin"
	// Coordinator may speak Raft, instruct agents and forward calls to the leader.
	Coordinator Role = "coordinator"
	// Host may report on itself and take part in its own migrations.
	Host Role = "host"
	// QEMU may only send and receive guests' memory, so a guest that breaks out does not get its host's rights.
	QEMU Role = "qemu"
)

// IsUser reports whether the role is a person's or a program's, and not that of a part of the cluster.
func (r Role) IsUser() bool { return r == Viewer || r == Tenant || r == Operator || r == Admin }

// Identity is the holder of a certificate.
type Identity struct {
	Role Role
	Name string
}

func (id Identity) String() string { return string(id.Role) + " " + id.Name }

// AnyCoordinator is the TLS server name that every coordinator's certificate carries.
const AnyCoordinator = "coordinator.drover"

// ServerName is the TLS server name that only this identity's certificate carries. A QEMU uses its host's name.
func (id Identity) ServerName() string {
	if id.Role == QEMU {
		id.Role = Host
	}
	return id.Name + "." + string(id.Role) + ".drover"
}

// IdentityOf reads the identity in a certificate. It does not verify the certificate.
func IdentityOf(cert *x509.Certificate) (Identity, error) {
	subject := cert.Subject
	if len(subject.Organization) != 1 || subject.CommonName == "" {
		return Identity{}, fmt.Errorf("certificate %q must have a role as its one organisation (O) and a name as its common name (CN)", subject)
	}
	return Identity{Role: Role(subject.Organization[0]), Name: subject.CommonName}, nil
}

// Caller returns the verified identity at the other end of a gRPC call.
func Caller(ctx context.Context) (Identity, error) {
	cert := CallersCertificate(ctx)
	if cert == nil {
		return Identity{}, errors.New("the caller has no verified certificate")
	}
	return IdentityOf(cert)
}

// CallersCertificate returns the verified certificate at the other end of a gRPC call, or nil.
func CallersCertificate(ctx context.Context) *x509.Certificate {
	if p, ok := peer.FromContext(ctx); ok {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
			return info.State.VerifiedChains[0][0]
		}
	}
	return nil
}
