package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
)

// Files names the PEM files of one identity.
type Files struct{ CA, Cert, Key string }

// PEM is the content of those files.
type PEM struct{ CA, Cert, Key []byte }

// Write stores p in files, the key readable by its owner alone.
func (p PEM) Write(files Files) error {
	return errors.Join(
		os.WriteFile(files.CA, p.CA, 0o644),
		os.WriteFile(files.Cert, p.Cert, 0o644),
		os.WriteFile(files.Key, p.Key, 0o600),
	)
}

// Credentials let one identity take part in mutual TLS.
type Credentials struct {
	Identity Identity

	roots *x509.CertPool
	pair  tls.Certificate
}

// Load reads and checks the credentials in files.
func Load(files Files) (*Credentials, error) {
	var p PEM
	for _, f := range []struct {
		what, path string
		into       *[]byte
	}{{"CA certificate", files.CA, &p.CA}, {"certificate", files.Cert, &p.Cert}, {"key", files.Key, &p.Key}} {
		if f.path == "" {
			return nil, fmt.Errorf("no %s is given, and every connection uses mutual TLS", f.what)
		}
		var err error
		if *f.into, err = os.ReadFile(f.path); err != nil {
			return nil, fmt.Errorf("read the %s: %w", f.what, err)
		}
	}
	creds, err := p.Credentials()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", files.Cert, err)
	}
	return creds, nil
}

// Credentials checks that the key, the certificate and the authority belong together.
func (p PEM) Credentials() (*Credentials, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(p.CA) {
		return nil, errors.New("its CA file holds no PEM certificate")
	}
	pair, err := tls.X509KeyPair(p.Cert, p.Key)
	if err != nil {
		return nil, err
	}
	options := x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if _, err := pair.Leaf.Verify(options); err != nil {
		return nil, fmt.Errorf("the certificate is not valid under its CA: %w", err)
	}
	id, err := IdentityOf(pair.Leaf)
	if err != nil {
		return nil, err
	}
	return &Credentials{Identity: id, roots: roots, pair: pair}, nil
}

// Server is the configuration of a listener that admits the given roles.
func (c *Credentials) Server(admit ...Role) *tls.Config {
	return &tls.Config{
		MinVersion:       tls.VersionTLS13,
		Certificates:     []tls.Certificate{c.pair},
		ClientAuth:       tls.RequireAndVerifyClientCert,
		ClientCAs:        c.roots,
		VerifyConnection: requireRole(admit...),
	}
}

// ToCoordinator is the configuration for dialling any coordinator.
func (c *Credentials) ToCoordinator() *tls.Config { return c.client(AnyCoordinator, Coordinator) }

// ToHost is the configuration for dialling the agent of one host.
func (c *Credentials) ToHost(name string) *tls.Config {
	return c.client(Identity{Role: Host, Name: name}.ServerName(), Host)
}

func (c *Credentials) client(serverName string, role Role) *tls.Config {
	return &tls.Config{
		MinVersion:       tls.VersionTLS13,
		Certificates:     []tls.Certificate{c.pair},
		RootCAs:          c.roots,
		ServerName:       serverName,
		VerifyConnection: requireRole(role),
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
