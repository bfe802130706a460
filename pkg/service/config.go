package service

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/text"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// maxFile allows for the fencing of tens of thousands of hosts.
const maxFile = 8 * quantity.MiB

// File is the path of a configuration file.
type File string

// Read fills config from the file.
func (f File) Read(config proto.Message) error {
	data, err := text.ReadFile(string(f), maxFile)
	if err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	return manifest.Unmarshal(string(f), data, config)
}

// Errorf returns an error about a field of the file.
func (f File) Errorf(field, format string, args ...any) error {
	return fmt.Errorf("%s: %s: %w", f, field, fmt.Errorf(format, args...))
}

// Path makes absolute a path that is relative to the file.
func (f File) Path(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	path = filepath.Join(filepath.Dir(string(f)), path)
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// Files returns the paths of an identity.
func (f File) Files(named *configv1.TLS) pki.Files {
	return pki.Files{CA: f.Path(named.GetCa()), Cert: f.Path(named.GetCert()), Key: f.Path(named.GetKey())}
}

// Credentials loads an identity, which must have the role.
func (f File) Credentials(files *configv1.TLS, role pki.Role) (*pki.Credentials, error) {
	creds, err := pki.Load(f.Files(files))
	if err != nil {
		return nil, f.Errorf("tls", "%w", err)
	}
	if creds.Identity.Role != role {
		return nil, f.Errorf("tls.cert", "it is the certificate of %s, and this program needs the role %s", creds.Identity, role)
	}
	return creds, nil
}

// Endpoint is a listening socket, with the ports filled in.
type Endpoint struct{ Listen, Advertise string }

// Endpoint completes and checks the endpoint in a field.
func (f File) Endpoint(field string, e *configv1.Endpoint, defaultPort string) (Endpoint, error) {
	listen, err := f.Address(field+".listen", e.GetListen(), defaultPort)
	if err != nil {
		return Endpoint{}, err
	}
	_, port, _ := net.SplitHostPort(listen)
	advertise, err := f.Address(field+".advertise", cmp.Or(e.GetAdvertise(), listen), port)
	if err != nil {
		return Endpoint{}, err
	}
	if host, _, _ := net.SplitHostPort(advertise); host == "" || net.ParseIP(host).IsUnspecified() {
		return Endpoint{}, f.Errorf(field+".advertise", "set it to the address at which other machines reach this one")
	}
	return Endpoint{listen, advertise}, nil
}

// Optional is like Address, but returns "" for a field that is left out.
func (f File) Optional(field, address, defaultPort string) (string, error) {
	if address == "" {
		return "", nil
	}
	return f.Address(field, address, defaultPort)
}

// Address completes and checks the HOST or HOST:PORT in a field.
func (f File) Address(field, address, defaultPort string) (string, error) {
	complete := client.WithPort(address, defaultPort)
	_, port, err := net.SplitHostPort(complete)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", f.Errorf(field, "%q is not HOST or HOST:PORT", address)
	}
	return complete, nil
}

// Exists reports whether there is such a file.
func (f File) Exists() bool {
	_, err := os.Lstat(string(f))
	return !errors.Is(err, fs.ErrNotExist)
}

// Write stores a configuration under a comment.
func (f File) Write(comment string, config proto.Message) error {
	text, err := manifest.ConfigYAML(config)
	if err != nil {
		return err
	}
	return pki.WriteFile(string(f), append([]byte("# "+comment+"\n"), text...), 0o644)
}

// Identity returns where a role's credentials go, beside the configuration: as the configuration names them, and as full paths.
func (f File) Identity(role string) (*configv1.TLS, pki.Files, error) {
	named := &configv1.TLS{Ca: role + "/ca.pem", Cert: role + "/cert.pem", Key: role + "/key.pem"}
	err := errors.Join(os.MkdirAll(filepath.Dir(string(f)), 0o755), os.MkdirAll(f.Path(role), 0o700))
	return named, f.Files(named), err
}
