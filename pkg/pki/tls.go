package pki

import (
	"crypto/tls"
	"fmt"
	"slices"
)

// Server is the configuration of a listener that admits the given roles.
func (c *Credentials) Server(admit ...Role) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.pair.Load(), nil },
		SessionTicketsDisabled: true,
		ClientAuth:             tls.RequireAndVerifyClientCert,
		ClientCAs:              c.roots,
		VerifyConnection:       requireRole(admit...),
	}
}

// OpenToJoining changes a Server's configuration to let in, without a certificate, whoever asks for JoinServerName.
func OpenToJoining(server *tls.Config) *tls.Config {
	joining := server.Clone()
	joining.ClientAuth, joining.VerifyConnection = tls.NoClientCert, nil
	server.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName == JoinServerName {
			return joining, nil
		}
		return nil, nil
	}
	return server
}

// ToCoordinator is the configuration for dialling any coordinator.
func (c *Credentials) ToCoordinator() *tls.Config { return c.client(AnyCoordinator, Coordinator) }

// ToHost is the configuration for dialling the agent of one host.
func (c *Credentials) ToHost(name string) *tls.Config {
	return c.client(Identity{Role: Host, Name: name}.ServerName(), Host)
}

func (c *Credentials) client(serverName string, role Role) *tls.Config {
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.pair.Load(), nil },
		RootCAs:              c.roots,
		ServerName:           serverName,
		VerifyConnection:     requireRole(role),
	}
}

func requireRole(roles ...Role) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		id, err := IdentityOf(state.PeerCertificates[0])
		if err != nil {
			return err
		}
		if !slices.Contains(roles, id.Role) {
			return fmt.Errorf("the peer is %s, and this connection is for the roles %v", id, roles)
		}
		return nil
	}
}
