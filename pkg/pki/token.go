package pki

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// JoinServerName is the TLS server name under which a coordinator lets in a caller without a certificate.
const JoinServerName = "join.drover"

// A token is the prefix, the authority's fingerprint, the grant and its MAC, joined by dots.
const (
	tokenPrefix = "drover1"
	macSize     = 16
)

var tokenEncoding = base64.RawURLEncoding

// ErrNotAToken is the error for a malformed token. It does not quote the text, which may be most of a real one.
var ErrNotAToken = errors.New("that is not a whole token; copy it again")

// Grant is the identity that a token's bearer may take. The name may be empty.
type Grant struct {
	Identity
	Issued, Expires time.Time
}

// Token returns a token for a grant. It is stored nowhere, as any holder of the authority's key can check it.
func (a *Authority) Token(g Grant) (string, error) {
	fingerprint := sha256.Sum256(a.cert.RawSubjectPublicKeyInfo)
	grant := fmt.Appendf(nil, "%d %d %s %s", g.Issued.UnixMicro(), g.Expires.Unix(), g.Role, g.Name)
	signed := strings.Join([]string{tokenPrefix, tokenEncoding.EncodeToString(fingerprint[:]), tokenEncoding.EncodeToString(grant)}, ".")
	secret, err := x509.MarshalPKCS8PrivateKey(a.key)
	if err == nil {
		secret, err = hkdf.Key(sha256.New, secret, nil, "drover join token", sha256.Size)
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(signed))
	return signed + "." + tokenEncoding.EncodeToString(mac.Sum(nil)[:macSize]), err
}

// Redeem returns the grant of a token that this authority made, and that has not expired.
func (a *Authority) Redeem(token string, now time.Time) (Grant, error) {
	g, _, err := ReadToken(token)
	if err != nil {
		return Grant{}, err
	}
	if genuine, err := a.Token(g); err != nil || !hmac.Equal([]byte(genuine), []byte(strings.TrimSpace(token))) {
		return Grant{}, errors.New("the token is not one of this cluster's")
	}
	if now.After(g.Expires) {
		return Grant{}, fmt.Errorf("the token ended at %s; have an admin make another", g.Expires.UTC().Format(time.RFC3339))
	}
	return g, nil
}

// ReadToken returns what a token says, unchecked, and a configuration for dialling the cluster that made it.
func ReadToken(token string) (Grant, *tls.Config, error) {
	parts := strings.Split(strings.TrimSpace(token), ".")
	if len(parts) != 4 || parts[0] != tokenPrefix || len(parts[3]) != tokenEncoding.EncodedLen(macSize) {
		return Grant{}, nil, ErrNotAToken
	}
	fingerprint, errFingerprint := tokenEncoding.DecodeString(parts[1])
	grant, errGrant := tokenEncoding.DecodeString(parts[2])
	var g Grant
	var issued, expires int64
	if n, _ := fmt.Sscan(string(grant), &issued, &expires, &g.Role, &g.Name); n < 3 || errFingerprint != nil || errGrant != nil {
		return Grant{}, nil, ErrNotAToken
	}
	g.Issued, g.Expires = time.UnixMicro(issued), time.Unix(expires, 0)
	return g, &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: JoinServerName,
		InsecureSkipVerify: true, // the check below takes its place, before the token is sent
		VerifyConnection:   func(state tls.ConnectionState) error { return verifyPinned(state, fingerprint) },
	}, nil
}

func verifyPinned(state tls.ConnectionState, fingerprint []byte) error {
	i := slices.IndexFunc(state.PeerCertificates, func(cert *x509.Certificate) bool {
		sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
		return slices.Equal(sum[:], fingerprint)
	})
	if i < 0 {
		return errors.New("tls: that is not the cluster which made the token")
	}
	roots := x509.NewCertPool()
	roots.AddCert(state.PeerCertificates[i])
	if _, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: AnyCoordinator}); err != nil {
		return fmt.Errorf("tls: %w", err)
	}
	return requireRole(Coordinator)(state)
}
