package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// qemuFiles is the directory of QEMU's certificates for migration, whose names QEMU dictates.
type qemuFiles string

const (
	qemuCA  = "ca-cert.pem"
	qemuKey = "server-key.pem"
	// ownMark says that the files are the agent's to replace.
	ownMark = ".made-by-drover"
)

func (d qemuFiles) path(name string) string { return filepath.Join(string(d), name) }

func (d qemuFiles) has(name string) bool {
	_, err := os.Lstat(d.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// operators reports whether someone else keeps certificates there.
func (d qemuFiles) operators() bool {
	found, _ := filepath.Glob(d.path("*.pem")) // a directory's name that is no pattern holds none of them
	return (len(found) > 0 || d.has(qemuCA)) && !d.has(ownMark)
}

// times returns when the certificate is to be renewed and when it ends, or zero if there is none of this cluster's.
func (d qemuFiles) times(ca []byte) (renewal, end time.Time) {
	data, _ := os.ReadFile(d.path("client-cert.pem")) // which is written last
	cert, err := pki.ParseCertificate(data)
	if theirs, _ := os.ReadFile(d.path(qemuCA)); err != nil || string(theirs) != string(ca) && !d.operators() {
		return renewal, end
	}
	return pki.RenewalTime(cert), cert.NotAfter
}

// install has QEMU's own key certified. QEMU reads the files anew for each migration.
func (d qemuFiles) install(ca []byte, owner *hypervisor.User, sign func(request []byte) ([]byte, error)) error {
	if err := errors.Join(os.MkdirAll(string(d), 0o755), os.WriteFile(d.path(ownMark), nil, 0o644)); err != nil {
		return err
	}
	key, err := pki.KeyAt(d.path(qemuKey))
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
	if err = pki.WriteFile(d.path("client-key.pem"), key, 0o600); owner != nil {
		err = errors.Join(err, os.Chown(d.path(qemuKey), owner.UID, owner.GID), os.Chown(d.path("client-key.pem"), owner.UID, owner.GID))
	}
	if err != nil {
		return err
	}
	return errors.Join(pki.WriteFile(d.path(qemuCA), ca, 0o644), pki.WriteFile(d.path("server-cert.pem"), cert, 0o644), pki.WriteFile(d.path("client-cert.pem"), cert, 0o644))
}

// withCluster makes calls to whichever coordinators are up.
func (a *agent) withCluster(calls func(*client.Client) error) error {
	c, err := client.Dial(client.Config{Servers: a.coordinators(), Credentials: a.config.Credentials, Dialer: a.config.Dialer})
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }() // every call has had its answer
	return calls(c)
}

func (a *agent) renewOwn(ctx context.Context) (next time.Time, err error) {
	err = a.withCluster(func(c *client.Client) (err error) { next, err = c.Renew(ctx, a.config.Credentials); return err })
	return next, err
}

func (a *agent) renewQEMUs(ctx context.Context) (next time.Time, err error) {
	var owner *hypervisor.User
	if err := a.await(ctx, func() bool {
		if a.facts != nil {
			owner = a.facts.QEMUUser
		}
		return a.facts != nil && a.instructed
	}); err != nil {
		return next, err
	}
	a.certifying.Lock()
	defer a.certifying.Unlock()
	files, ca := qemuFiles(a.config.QEMUTLSDir), a.config.Credentials.CA()
	if files.operators() {
		return time.Now().Add(time.Hour), nil
	}
	if next, _ = files.times(ca); time.Now().Before(next) {
		return next, nil
	}
	err = files.install(ca, owner, func(request []byte) (cert []byte, err error) {
		err = a.withCluster(func(c *client.Client) error {
			response, err := c.Access.Renew(ctx, &droverv1.RenewRequest{SigningRequest: request, Qemu: true})
			cert = []byte(response.GetCertificate())
			return err
		})
		return cert, err
	})
	next, _ = files.times(ca)
	return next, err
}

// certifyQEMU is for a migration that comes before QEMU has had its first certificate, or after the end of its last.
func (a *agent) certifyQEMU(ctx context.Context) error {
	files := qemuFiles(a.config.QEMUTLSDir)
	if _, end := files.times(a.config.Credentials.CA()); files.operators() || time.Now().Before(end) {
		return nil
	}
	if _, err := a.renewQEMUs(ctx); err != nil {
		return fmt.Errorf("its QEMU has no certificate in %s, and cannot get one: %s", files, apierror.Message(err))
	}
	return nil
}
