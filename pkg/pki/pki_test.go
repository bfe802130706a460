package pki_test

import (
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/pkg/pki"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func issue(authority *pki.Authority, role pki.Role, name string) *pki.Credentials {
	return must(must(authority.Issue(pki.Identity{Role: role, Name: name})).Credentials())
}

func handshake(t *testing.T, client, server *tls.Config) error {
	t.Helper()
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	served := make(chan error, 1)
	go func() {
		conn := must(listener.Accept())
		served <- errors.Join(tls.Server(conn, server).HandshakeContext(t.Context()), conn.Close(), listener.Close())
	}()
	conn := must(new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String()))
	return errors.Join(tls.Client(conn, client).HandshakeContext(t.Context()), <-served, conn.Close())
}

func TestWhoMayConnectToWhom(t *testing.T) {
	ours, theirs := must(pki.NewAuthority()), must(pki.NewAuthority())
	c1 := issue(ours, pki.Coordinator, "c1")
	h1 := issue(ours, pki.Host, "h1")
	h2 := issue(ours, pki.Host, "h2")
	anonymous, stranger := h1.ToCoordinator(), h1.ToCoordinator()
	anonymous.GetClientCertificate, stranger.GetClientCertificate = nil, issue(theirs, pki.Host, "h1").ToCoordinator().GetClientCertificate

	for name, c := range map[string]struct {
		client, server *tls.Config
		allowed        bool
	}{
		"a host to a coordinator":            {h1.ToCoordinator(), c1.Server(pki.Host), true},
		"a host to the host it names":        {h1.ToHost("h2"), h2.Server(pki.Host), true},
		"a host to another host":             {h1.ToHost("h3"), h2.Server(pki.Host), false},
		"a host to the Raft port":            {h1.ToCoordinator(), c1.Server(pki.Coordinator), false},
		"a host that poses as a coordinator": {h1.ToCoordinator(), h2.Server(pki.Host), false},
		"a host's QEMU that poses as it":     {h1.ToHost("h2"), issue(ours, pki.QEMU, "h2").Server(pki.Host), false},
		"no certificate, and not to join":    {anonymous, pki.OpenToJoining(c1.Server(pki.Host)), false},
		"a token's bearer to its cluster":    {bearer(ours), pki.OpenToJoining(c1.Server(pki.Host)), true},
		"a token's bearer to another":        {bearer(theirs), pki.OpenToJoining(c1.Server(pki.Host)), false},
		"a token's bearer to a host":         {bearer(ours), pki.OpenToJoining(h1.Server(pki.Host)), false},
		"no certificate":                     {anonymous, c1.Server(pki.Host), false},
		"another cluster's certificate":      {stranger, c1.Server(pki.Host), false},
	} {
		if err := handshake(t, c.client, c.server); (err == nil) != c.allowed {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestFilesThatDoNotBelongTogetherAreRefused(t *testing.T) {
	id := pki.Identity{Role: pki.Admin, Name: "me"}
	a, b := must(must(pki.NewAuthority()).Issue(id)), must(must(pki.NewAuthority()).Issue(id))
	for name, mixed := range map[string]pki.PEM{"CA": {CA: b.CA, Cert: a.Cert, Key: a.Key}, "key": {CA: a.CA, Cert: a.Cert, Key: b.Key}} {
		if _, err := mixed.Credentials(); err == nil {
			t.Errorf("another %s was accepted", name)
		}
	}
}

func bearer(authority *pki.Authority) *tls.Config {
	_, config, err := pki.ReadToken(must(authority.Token(pki.Grant{Identity: pki.Identity{Role: pki.Host}})))
	return must(config, err)
}

func TestATokenCannotBeChangedOrUsedLate(t *testing.T) {
	authority, now := must(pki.NewAuthority()), time.Now()
	grant := pki.Grant{Identity: pki.Identity{Role: pki.Viewer, Name: "ann"}, Issued: now, Expires: now.Add(time.Hour)}
	token := must(authority.Token(grant))
	if got := must(authority.Redeem(token+"\r\n", now)); got.Identity != grant.Identity {
		t.Errorf("it grants %v", got)
	}
	grant.Role = pki.Admin
	parts, forged := strings.Split(token, "."), strings.Split(must(must(pki.NewAuthority()).Token(grant)), ".")
	parts[2] = forged[2]
	for name, bad := range map[string]string{
		"changed": strings.Join(parts, "."), "another's": strings.Join(forged, "."), "cut short": token[:len(token)-1], "empty": "",
	} {
		if _, err := authority.Redeem(bad, now); err == nil {
			t.Errorf("one that is %s is taken", name)
		}
	}
	if _, err := authority.Redeem(token, now.Add(2*time.Hour)); err == nil {
		t.Error("one that has ended is taken")
	}
}
