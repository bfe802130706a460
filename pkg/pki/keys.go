package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// NewKey makes a private key, in PEM.
func NewKey() ([]byte, error) {
	_, key, err := newKey()
	return key, err
}

// KeyAt returns the key in a file, which it first makes if there is none. So a join that was cut short
// is repeated with the key that the cluster may have certified.
func KeyAt(path string) ([]byte, error) {
	key, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		key, err = NewKey()
		if err == nil {
			err = WriteFile(path, key, 0o600)
		}
	}
	return key, err
}

// SigningRequest returns a certificate request in DER for a key from NewKey. It proves that the sender has that key.
func SigningRequest(key []byte) ([]byte, error) {
	block, _ := pem.Decode(key)
	if block == nil {
		return nil, errors.New("the key is not in PEM")
	}
	parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("read the key: %w", err)
	}
	return signingRequest(parsed)
}

func signingRequest(key crypto.PrivateKey) ([]byte, error) {
	return x509.CreateCertificateRequest(rand.Reader, new(x509.CertificateRequest), key)
}

// ParseSigningRequest reads a certificate request, and checks that its sender has the key.
func ParseSigningRequest(der []byte) (*x509.CertificateRequest, error) {
	request, err := x509.ParseCertificateRequest(der)
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return nil, fmt.Errorf("it is not a signed PKCS #10 request: %w", err)
	}
	return request, nil
}

func newKey() (crypto.Signer, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	encoded, err := encodeKey(key)
	return key, encoded, err
}

func encodeKey(key crypto.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}
