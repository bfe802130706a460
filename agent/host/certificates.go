package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/wait"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
)

// TLSDir is the directory of the certificates that QEMU uses for migrations. QEMU dictates the names of the files.
type TLSDir string

const (
	caFile         = "ca-cert.pem"
	serverKeyFile  = "server-key.pem"
	serverCertFile = "server-cert.pem"
	clientKeyFile  = "client-key.pem"
	clientCertFile = "client-cert.pem"
	// markerFile says that the agent wrote the other files, and may replace them.
	markerFile = ".made-by-drover"
)

func (d TLSDir) path(name string) string { return filepath.Join(string(d), name) }

func (d TLSDir) has(name string) bool {
	_, err := os.Lstat(d.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// ClientKey returns the path of a key that QEMU's user must be able to read.
func (d TLSDir) ClientKey() string { return d.path(clientKeyFile) }

// BelongsToOperator reports whether the directory holds certificates that the agent did not write.
func (d TLSDir) BelongsToOperator() bool {
	found, _ := filepath.Glob(d.path("*.pem")) // if the directory's name is a bad pattern, the test for the CA remains
	return (len(found) > 0 || d.has(caFile)) && !d.has(markerFile)
}

// Validity returns when the certificate is due for renewal and when it expires. Both are zero if there is no
// certificate, or if the agent wrote it for another cluster than that of ca.
func (d TLSDir) Validity(ca []byte) (renewal, expiry time.Time) {
	data, _ := os.ReadFile(d.path(clientCertFile)) // install writes this file last
	cert, err := pki.ParseCertificate(data)
	if installed, _ := os.ReadFile(d.path(caFile)); err != nil || !bytes.Equal(installed, ca) && !d.BelongsToOperator() {
		return renewal, expiry
	}
	return pki.RenewalTime(cert), cert.NotAfter
}

// install has QEMU's key signed, and writes all of the files. QEMU reads them afresh for each migration.
func (d TLSDir) install(ca []byte, owner *hypervisor.User, sign func(request []byte) ([]byte, error)) error {
	if err := errors.Join(os.MkdirAll(string(d), 0o755), os.WriteFile(d.path(markerFile), nil, 0o644)); err != nil {
		return err
	}
	key, err := pki.KeyAt(d.path(serverKeyFile))
	if err != nil {
		return err
	}
	request, err := pki.SigningRequest(key)
	if err != nil {
		return err
	}
	cert, err := sign(request)
	if err != nil {
		return err
	}
	err = pki.WriteFile(d.ClientKey(), key, 0o600)
	if owner != nil {
		err = errors.Join(err, os.Chown(d.path(serverKeyFile), owner.UID, owner.GID), os.Chown(d.ClientKey(), owner.UID, owner.GID))
	}
	if err != nil {
		return err
	}
	return errors.Join(
		pki.WriteFile(d.path(caFile), ca, 0o644),
		pki.WriteFile(d.path(serverCertFile), cert, 0o644),
		pki.WriteFile(d.path(clientCertFile), cert, 0o644),
	)
}

// Signer is the cluster's certificate authority, as a host reaches it.
type Signer struct {
	// CA returns the authority's certificate.
	CA func() []byte
	// AwaitReachable waits until the agent is in touch with a leader.
	AwaitReachable func(context.Context) error
	// Sign returns the certificate for a signing request.
	Sign func(ctx context.Context, request []byte) ([]byte, error)
}

// QEMUCertificate keeps the certificate of a host's QEMU valid, unless an operator provides it.
type QEMUCertificate struct {
	host     *Host
	dir      TLSDir
	signer   Signer
	renewing wait.SlowLock
}

// NewQEMUCertificate returns the keeper of the certificate in dir.
func NewQEMUCertificate(h *Host, dir TLSDir, signer Signer) *QEMUCertificate {
	return &QEMUCertificate{host: h, dir: dir, signer: signer, renewing: wait.NewSlowLock()}
}

// Expiry returns when the certificate expires, or zero if there is none.
func (c *QEMUCertificate) Expiry() time.Time {
	_, expiry := c.dir.Validity(c.signer.CA())
	return expiry
}

// Renew replaces the certificate if that is due, and returns when to call it again.
func (c *QEMUCertificate) Renew(ctx context.Context) (next time.Time, err error) {
	facts, err := c.host.AwaitFacts(ctx) // libvirt says who must own the key
	if err != nil {
		return next, err
	}
	if err := c.signer.AwaitReachable(ctx); err != nil {
		return next, err
	}
	c.renewing.Lock()
	defer c.renewing.Unlock()
	if c.dir.BelongsToOperator() {
		return time.Now().Add(time.Hour), nil
	}
	defer c.provideDHParams()
	ca := c.signer.CA()
	if due, _ := c.dir.Validity(ca); time.Now().Before(due) {
		return due, nil
	}
	err = c.dir.install(ca, facts.QEMUUser, func(request []byte) ([]byte, error) { return c.signer.Sign(ctx, request) })
	next, _ = c.dir.Validity(ca)
	return next, err
}

// provideDHParams only warns of a failure, because migrations work without the file.
func (c *QEMUCertificate) provideDHParams() {
	if err := c.dir.provideDHParams(); err != nil {
		c.host.config.Logger.Warn("cannot give QEMU its Diffie-Hellman parameters, so migrations to this host start slowly", "error", err)
	}
}

// Ensure gets a certificate now if QEMU has none that is valid. A migration can come before the first routine renewal.
func (c *QEMUCertificate) Ensure(ctx context.Context) error {
	if c.dir.BelongsToOperator() || time.Now().Before(c.Expiry()) {
		return nil
	}
	if _, err := c.Renew(ctx); err != nil {
		return fmt.Errorf("its QEMU has no certificate in %s, and cannot get one: %s", c.dir, apierror.Message(err))
	}
	return nil
}
