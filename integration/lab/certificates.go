package lab

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/drover-kvm/drover/pkg/pki"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// issue makes dir and puts the credentials of id in it.
func issue(authority *pki.Authority, id pki.Identity, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	pem, err := authority.Issue(id)
	if err != nil {
		return err
	}
	return pem.Write(credentialsIn(dir))
}

func credentialsIn(dir string) pki.Files {
	return pki.Files{CA: filepath.Join(dir, "ca.pem"), Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem")}
}

func tlsIn(dir string) *configv1.TLS {
	files := credentialsIn(dir)
	return &configv1.TLS{Ca: files.CA, Cert: files.Cert, Key: files.Key}
}

// Authority returns the authority that signed the lab's certificates.
func (l *Lab) Authority() (*pki.Authority, error) {
	cert, errCert := os.ReadFile(l.Admin().CA)
	key, errKey := os.ReadFile(l.dir.coordinator(l.plan.Coordinators[0], authorityKeyFile))
	if err := errors.Join(errCert, errKey); err != nil {
		return nil, err
	}
	return pki.ParseAuthority(cert, key)
}
