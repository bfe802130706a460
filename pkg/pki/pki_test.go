package pki_test

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"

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
	c1, h1, h2 := issue(ours, pki.Coordinator, "c1"), issue(ours, pki.Host, "h1"), issue(ours, pki.Host, "h2")
	anonymous, stranger := h1.ToCoordinator(), h1.ToCoordinator()
	anonymous.Certificates, stranger.Certificates = nil, issue(theirs, pki.Host, "h1").ToCoordinator().Certificates

	for name, c := range map[string]struct {
		client, server *tls.Config
		allowed        bool
	}{
		"a host to a coordinator":            {h1.ToCoordinator(), c1.Server(pki.Host), true},
		"a host to the host it names":        {h1.ToHost("h2"), h2.Server(pki.Host), true},
		"a host to another host":             {h1.ToHost("h3"), h2.Server(pki.Host), false},
		"a host to the Raft port":            {h1.ToCoordinator(), c1.Server(pki.Coordinator), false},
		"a host that poses as a coordinator": {h1.ToCoordinator(), h2.Server(pki.Host), false},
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
