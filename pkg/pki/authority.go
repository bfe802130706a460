package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"time"
)

const (
	// DefaultLifetime is how long a certificate is valid, unless Authority.Lifetime is changed.
	DefaultLifetime = 365 * 24 * time.Hour
	// ClockSkew is how far a certificate is backdated, for peers whose clocks are behind.
	ClockSkew = time.Hour

	authorityLifetime = 20 * DefaultLifetime
	// A serial number is the microsecond of issue, followed by this many random bits.
	serialBits = 64
)

// Authority signs a cluster's certificates and tokens.
type Authority struct {
	// Lifetime is how long the certificates that it signs are valid.
	Lifetime time.Duration

	cert *x509.Certificate
	key  crypto.Signer
	pem  PEM
}

// NewAuthority makes the authority of a new cluster.
func NewAuthority() (*Authority, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Drover cluster authority"},
		NotBefore: time.Now().Add(-ClockSkew), NotAfter: time.Now().Add(authorityLifetime),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("make a certificate authority: %w", err)
	}
	return ParseAuthority(encodeCertificate(der), keyPEM)
}

// ParseAuthority reads what Files returns.
func ParseAuthority(cert, key []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("the authority's certificate and key: %w", err)
	}
	signer, ok := pair.PrivateKey.(crypto.Signer)
	if !ok || !pair.Leaf.IsCA {
		return nil, errors.New("the authority's certificate cannot sign others")
	}
	return &Authority{Lifetime: DefaultLifetime, cert: pair.Leaf, key: signer, pem: PEM{CA: encodeCertificate(pair.Leaf.Raw), Key: key}}, nil
}

// Files returns the authority's certificate and key, in PEM.
func (a *Authority) Files() (cert, key []byte) { return a.pem.CA, a.pem.Key }

// Issue makes a key and a certificate for id.
func (a *Authority) Issue(id Identity) (PEM, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return PEM{}, err
	}
	cert, err := a.Sign(id, key.Public(), time.Now())
	return PEM{CA: a.pem.CA, Cert: cert, Key: keyPEM}, err
}

// Sign returns a certificate in PEM. IssueTime reads the given time back from it.
func (a *Authority) Sign(id Identity, key crypto.PublicKey, issued time.Time) ([]byte, error) {
	serial, err := rand.Int(rand.Reader, new(big.Int).Lsh(big.NewInt(1), serialBits))
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		SerialNumber: serial.Or(serial, new(big.Int).Lsh(big.NewInt(issued.UnixMicro()), serialBits)),
		Subject:      pkix.Name{Organization: []string{string(id.Role)}, CommonName: id.Name},
		NotBefore:    issued.Add(-ClockSkew), NotAfter: issued.Add(a.Lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, BasicConstraintsValid: true,
	}
	if !id.Role.IsUser() {
		// QEMU refuses a certificate whose critical key usage lacks key encipherment.
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
		template.DNSNames = []string{id.ServerName()}
	}
	if id.Role == Coordinator {
		// Loopback is there so that grpcurl on a coordinator's own machine needs no -servername.
		template.DNSNames = append(template.DNSNames, AnyCoordinator, "localhost")
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key, a.key)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate for %s: %w", id, err)
	}
	return encodeCertificate(der), nil
}

// IssueTime returns when a certificate was signed. That is exact to the microsecond if Sign made it, and otherwise its NotBefore.
func IssueTime(cert *x509.Certificate) time.Time {
	exact := time.UnixMicro(new(big.Int).Rsh(cert.SerialNumber, serialBits).Int64())
	if exact.Add(-ClockSkew).Unix() == cert.NotBefore.Unix() {
		return exact
	}
	return cert.NotBefore
}

// RenewalTime is when two thirds of a certificate's life are over.
func RenewalTime(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cert.NotAfter.Sub(IssueTime(cert)) / 3)
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// ParseCertificate reads the first certificate of a PEM file.
func ParseCertificate(data []byte) (*x509.Certificate, error) {
	block, _ := pem.Decode(data)
	if block == nil {
		return nil, errors.New("it holds no PEM certificate")
	}
	return x509.ParseCertificate(block.Bytes)
}
