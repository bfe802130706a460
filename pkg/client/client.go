// Package client is the Go client of a Drover cluster.
//
// It calls whichever coordinators are up, and they reach the leader for it. A call that meets an
// election or a lost connection is sent again, with the same request ID, so that it takes effect once.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// DefaultPort is the port of a coordinator's API.
const DefaultPort = "7420"

const (
	defaultPatience = 5 * time.Second
	dialTimeout     = 3 * time.Second
	// window is how many bytes a server may send before the client has read them.
	window = 1 << 20
)

// Config says how to reach a cluster.
type Config struct {
	// Servers are the addresses of any of the coordinators, as HOST or HOST:PORT.
	Servers     []string
	Credentials *pki.Credentials
	// Patience is how long a call is retried while the cluster is unavailable. Default: 5 seconds.
	Patience time.Duration
	// Dialer opens the connections. Default: TCP.
	Dialer Dialer
}

// Dialer opens a connection to a HOST:PORT, for example through a tunnel or in memory. A nil Dialer uses TCP.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// Dial opens a connection.
func (d Dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	if d != nil {
		return d(ctx, address)
	}
	tcp := net.Dialer{Timeout: dialTimeout, KeepAlive: -1} // gRPC sends its own pings, and Raft its heartbeats
	return tcp.DialContext(ctx, "tcp", address)
}

// Client has a stub for each service of the API. It is safe for concurrent use.
type Client struct {
	Objects     droverv1.ObjectServiceClient
	VMs         droverv1.VirtualMachineServiceClient
	Migrations  droverv1.MigrationServiceClient
	Rehearsals  droverv1.RehearsalServiceClient
	Hosts       droverv1.HostServiceClient
	Maintenance droverv1.MaintenanceServiceClient
	Planning    droverv1.PlanningServiceClient
	Usage       droverv1.UsageServiceClient
	Images      droverv1.ImageServiceClient
	Volumes     droverv1.VolumeServiceClient
	Backups     droverv1.BackupServiceClient
	Cluster     droverv1.ClusterServiceClient
	Members     droverv1.MemberServiceClient
	Snapshots   droverv1.SnapshotServiceClient
	Access      droverv1.AccessServiceClient
	Events      droverv1.EventServiceClient

	conn     *grpc.ClientConn
	patience time.Duration
}

// Dial returns a client. It connects when it is first used.
func Dial(config Config) (*Client, error) {
	if config.Credentials == nil {
		return nil, errors.New("a client needs credentials")
	}
	return dial(config, config.Credentials.ToCoordinator())
}

func dial(config Config, secure *tls.Config) (*Client, error) {
	if len(config.Servers) == 0 {
		return nil, errors.New("a client needs a coordinator's address")
	}
	var endpoints []resolver.Endpoint
	for _, server := range config.Servers {
		endpoints = append(endpoints, resolver.Endpoint{Addresses: []resolver.Address{{Addr: WithPort(server, DefaultPort)}}})
	}
	servers := manual.NewBuilderWithScheme("drover")
	servers.InitialState(resolver.State{Endpoints: endpoints})

	c := &Client{patience: cmp.Or(config.Patience, defaultPatience)}
	options := DialOptions()
	if config.Dialer != nil {
		options = append(options, grpc.WithContextDialer(config.Dialer))
	}
	conn, err := grpc.NewClient("drover:///"+secure.ServerName, append(options,
		grpc.WithResolvers(servers),
		// With round robin, a retry goes to another member, in case this one is cut off from the rest.
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
		grpc.WithTransportCredentials(credentials.NewTLS(secure)),
		// This is also how long TCP waits for an acknowledgement, so a call to a machine that has died is soon sent to another.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 2 * time.Second}),
		grpc.WithUnaryInterceptor(c.retryUnary),
	)...)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", strings.Join(config.Servers, ", "), err)
	}
	c.conn = conn
	c.Objects = droverv1.NewObjectServiceClient(conn)
	c.VMs = droverv1.NewVirtualMachineServiceClient(conn)
	c.Migrations = droverv1.NewMigrationServiceClient(conn)
	c.Rehearsals = droverv1.NewRehearsalServiceClient(conn)
	c.Hosts = droverv1.NewHostServiceClient(conn)
	c.Maintenance = droverv1.NewMaintenanceServiceClient(conn)
	c.Planning = droverv1.NewPlanningServiceClient(conn)
	c.Usage = droverv1.NewUsageServiceClient(conn)
	c.Images = droverv1.NewImageServiceClient(conn)
	c.Volumes = droverv1.NewVolumeServiceClient(conn)
	c.Backups = droverv1.NewBackupServiceClient(conn)
	c.Cluster = droverv1.NewClusterServiceClient(conn)
	c.Members = droverv1.NewMemberServiceClient(conn)
	c.Snapshots = droverv1.NewSnapshotServiceClient(conn)
	c.Access = droverv1.NewAccessServiceClient(conn)
	c.Events = droverv1.NewEventServiceClient(conn)
	return c, nil
}

// Close ends the client's connections.
func (c *Client) Close() error { return c.conn.Close() }

// DialOptions returns the options for any connection within a cluster. Such a connection goes through no proxy, notices a peer that
// has vanished, and comes back soon after the peer does.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithNoProxy(),
		// TLS has a buffer of its own, and to size the windows gRPC would answer every message with a ping.
		grpc.WithReadBufferSize(0), grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		WithHandshakeTime(dialTimeout),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64 << 20)),
	}
}

// WithHandshakeTime sets how long a connection may take to make, once the peer's machine has answered.
func WithHandshakeTime(limit time.Duration) grpc.DialOption {
	return grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
		MinConnectTimeout: limit,
	})
}

// Connect returns a connection to one member of a cluster. It is made when it is first used.
func Connect(address string, config *tls.Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return Dialer(nil).Connect(address, config, options...)
}

// Connect is like the function Connect, but makes the connection with this Dialer.
func (d Dialer) Connect(address string, config *tls.Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, slices.Concat(DialOptions(), options, []grpc.DialOption{
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithContextDialer(d.Dial),
	})...)
}

// WithPort adds a port to an address that has none.
func WithPort(address, port string) string {
	if _, _, err := net.SplitHostPort(address); err == nil {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), port)
}
