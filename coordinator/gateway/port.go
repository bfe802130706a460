package gateway

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Port shares a listener between gRPC and HTTPS. It is the credentials of the gRPC server, and takes out of its hands the connections
// that are not gRPC's.
//
// The TLS handshake tells them apart: a gRPC client offers HTTP/2 and nothing else. So agents keep gRPC's own transport, which is much
// leaner than net/http.
type Port struct {
	credentials.TransportCredentials
	config *tls.Config
	web    *handedOver
}

// NewPort returns a port for the configuration of a TLS server.
func NewPort(config *tls.Config, address net.Addr) *Port {
	return &Port{credentials.NewTLS(config), config, &handedOver{address: address, conns: make(chan net.Conn), closed: make(chan struct{})}}
}

// ServerHandshake implements credentials.TransportCredentials.
func (p *Port) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	const http1, http2 = "http/1.1", "h2"
	isGRPC := false
	conn := tls.Server(raw, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (chosen *tls.Config, err error) {
		isGRPC = slices.Contains(hello.SupportedProtos, http2) && !slices.Contains(hello.SupportedProtos, http1)
		if p.config.GetConfigForClient != nil {
			chosen, err = p.config.GetConfigForClient(hello)
		}
		chosen = cmp.Or(chosen, p.config).Clone()
		chosen.NextProtos = []string{http2, http1}
		return chosen, err
	}})
	if err := conn.Handshake(); err != nil { // gRPC has set a deadline
		return nil, nil, errors.Join(err, conn.Close())
	}
	if isGRPC {
		secure := credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}
		return conn, credentials.TLSInfo{State: conn.ConnectionState(), CommonAuthInfo: secure}, nil
	}
	select {
	case p.web.conns <- conn:
		return nil, nil, credentials.ErrConnDispatched
	case <-p.web.closed:
		return nil, nil, errors.Join(net.ErrClosed, conn.Close())
	}
}

// ServeHTTPS answers the connections that are not gRPC's until stop is called. Some of those carry gRPC all the same, such as a
// proxy's, and are passed back to its server.
func (p *Port) ServeHTTPS(web http.Handler, rpc *grpc.Server, logger hclog.Logger) (stop func()) {
	server := &http.Server{
		ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
				rpc.ServeHTTP(w, r)
			} else {
				web.ServeHTTP(w, r)
			}
		}),
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(p.web) }) // it ends only when it is closed
	return func() {
		_ = server.Close() // closing handedOver never fails
		serving.Wait()
	}
}

// handedOver is a listener for connections that have been accepted already.
type handedOver struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (l *handedOver) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *handedOver) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *handedOver) Addr() net.Addr { return l.address }
