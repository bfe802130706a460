package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/google/renameio/v2"
)

// Files names the PEM files of one identity.
type Files struct{ CA, Cert, Key string }

// PEM is the content of those files.
type PEM struct{ CA, Cert, Key []byte }

// Write stores p in files, the key readable by its owner alone.
func (p PEM) Write(files Files) error {
	return errors.Join(WriteFile(files.CA, p.CA, 0o644), WriteFile(files.Key, p.Key, 0o600), WriteFile(files.Cert, p.Cert, 0o644))
}

// WriteFile replaces a file whole, or not at all.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	return renameio.WriteFile(path, data, mode, renameio.WithStaticPermissions(mode), renameio.WithTempDir(filepath.Dir(path)))
}

// Credentials let one identity take part in mutual TLS. Their TLS configurations always use the latest certificate.
type Credentials struct {
	Identity Identity

	files Files
	ca    []byte
	roots *x509.CertPool
	pair  atomic.Pointer[tls.Certificate]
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
		*f.into, err = os.ReadFile(f.path)
		if err != nil {
			return nil, fmt.Errorf("read the %s: %w", f.what, err)
		}
	}
	creds, err := p.Credentials()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", files.Cert, err)
	}
	creds.files = files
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
	chains, err := pair.Leaf.Verify(options)
	if err != nil {
		return nil, fmt.Errorf("the certificate is not valid under its CA: %w", err)
	}
	id, err := IdentityOf(pair.Leaf)
	if err != nil {
		return nil, err
	}
	// Send the authority's certificate too, so that a joining host, which knows only its fingerprint, can verify a coordinator.
	if chain := chains[0]; id.Role == Coordinator {
		pair.Certificate = append(pair.Certificate, chain[len(chain)-1].Raw)
	}
	c := &Credentials{Identity: id, ca: p.CA, roots: roots}
	c.pair.Store(&pair)
	return c, nil
}

// Certificate returns the certificate that is in use.
func (c *Credentials) Certificate() *x509.Certificate { return c.pair.Load().Leaf }

// CA returns the authority's certificate, in PEM.
func (c *Credentials) CA() []byte { return c.ca }

// SigningRequest returns a request for a new certificate of the key that is in use.
func (c *Credentials) SigningRequest() ([]byte, error) {
	return signingRequest(c.pair.Load().PrivateKey)
}

// Replace puts a new certificate of the same key into use and, if the credentials were loaded, into its file.
func (c *Credentials) Replace(cert []byte) error {
	key, err := encodeKey(c.pair.Load().PrivateKey)
	if err != nil {
		return err
	}
	next, err := PEM{CA: c.ca, Cert: cert, Key: key}.Credentials()
	if err == nil && c.files.Cert != "" && next.Identity == c.Identity {
		err = WriteFile(c.files.Cert, cert, 0o644)
	}
	if err != nil {
		return err
	}
	return c.take(next)
}

// Reload starts to use a certificate and key that someone else has put into the files.
func (c *Credentials) Reload() error {
	if c.files.Cert == "" {
		return nil
	}
	next, err := Load(c.files)
	if err != nil {
		return err
	}
	return c.take(next)
}

func (c *Credentials) take(next *Credentials) error {
	if next.Identity != c.Identity {
		return fmt.Errorf("the new certificate is that of %s, and not of %s", next.Identity, c.Identity)
	}
	c.pair.Store(next.pair.Load())
	return nil
}
