package daemon_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/drover-kvm/drover/coordinator/daemon"
	"github.com/drover-kvm/drover/coordinator/fence"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// patience only keeps a broken test from hanging.
const patience = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// cluster is real coordinators, on loopback, in this process.
type cluster struct {
	*testing.T
	authority *pki.Authority
	members   []*member
	log       sharedLog
}

// sharedLog is what all of the members log, in full detail.
type sharedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *sharedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *sharedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

type member struct {
	config    *daemon.Config
	api, raft *net.TCPListener
	stop      func()
}

func newCluster(t *testing.T, size int) *cluster {
	t.Parallel()
	c := &cluster{T: t, authority: must(pki.NewAuthority())}
	var initial []*droverv1.Member
	for i := range size {
		m := c.newMember(fmt.Sprint("c", i+1))
		initial = append(initial, &droverv1.Member{Name: m.name(), RaftAddress: m.config.Raft.Advertise})
	}
	for _, m := range c.members {
		m.config.InitialMembers = initial
		c.start(m)
	}
	return c
}

// newMember returns a member that has not been started. Without InitialMembers, it waits to be added.
func (c *cluster) newMember(name string) *member {
	m := &member{api: c.listen(), raft: c.listen(), stop: func() {}}
	m.config = &daemon.Config{
		DataDir:           c.TempDir(),
		Credentials:       c.issue(pki.Coordinator, name),
		API:               service.Endpoint{Advertise: m.api.Addr().String()},
		Raft:              service.Endpoint{Advertise: m.raft.Addr().String()},
		SnapshotThreshold: 4,
		Fencing:           fence.File(""),
		Logger:            hclog.New(&hclog.LoggerOptions{Output: &c.log, Level: hclog.Debug}),
		Authority:         c.authority,
	}
	c.members = append(c.members, m)
	c.Cleanup(func() { m.stop() })
	return m
}

func (m *member) name() string { return m.config.Credentials.Identity.Name }

// fails returns the error with which a member that is down ends when it is started.
func (c *cluster) fails(m *member) error {
	m.stop()
	defer c.takeDown(m)
	return daemon.Serve(c.ctx(), m.config, duplicate(m.api), duplicate(m.raft))
}

// listen opens a port for the whole test, so that nothing else can take it while a member is down.
func (c *cluster) listen() *net.TCPListener {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	c.Cleanup(func() { _ = listener.Close() })
	return listener
}

func duplicate(listener *net.TCPListener) net.Listener {
	file := must(listener.File())
	defer func() { _ = file.Close() }()
	return must(net.FileListener(file))
}

// refuse hangs up on whoever calls a member that is down.
func refuse(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		_ = conn.Close()
	}
}

func (c *cluster) start(m *member) {
	m.stop()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- daemon.Serve(ctx, m.config, duplicate(m.api), duplicate(m.raft)) }()
	m.stop = func() {
		cancel()
		if <-done != nil {
			c.Errorf("%s did not stop cleanly", m.config.Credentials.Identity)
		}
	}
}

func (c *cluster) takeDown(m *member) {
	m.stop()
	api, raft := duplicate(m.api), duplicate(m.raft)
	go refuse(api)
	go refuse(raft)
	m.stop = func() { _, _ = api.Close(), raft.Close() }
}

func (c *cluster) issue(role pki.Role, name string) *pki.Credentials {
	return must(must(c.authority.Issue(pki.Identity{Role: role, Name: name})).Credentials())
}

func (c *cluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	c.Cleanup(cancel)
	return ctx
}

// admin returns a client of some members, or of all.
func (c *cluster) admin(members ...*member) *client.Client {
	return c.clientOf(c.issue(pki.Admin, "test"), members...)
}

func (c *cluster) clientOf(creds *pki.Credentials, members ...*member) *client.Client {
	if len(members) == 0 {
		members = c.members
	}
	config := client.Config{Credentials: creds, Patience: patience}
	for _, m := range members {
		config.Servers = append(config.Servers, m.config.API.Advertise)
	}
	dialled := must(client.Dial(config))
	c.Cleanup(func() { _ = dialled.Close() })
	return dialled
}

// dial returns a bare connection, which retries nothing.
func (c *cluster) dial(m *member, creds *pki.Credentials) *grpc.ClientConn {
	conn := must(grpc.NewClient(m.config.API.Advertise, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(creds.ToCoordinator()))))
	c.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (c *cluster) roles() (leader *member, followers []*member) {
	name := must(c.admin().Cluster.GetStatus(c.ctx(), new(droverv1.GetStatusRequest))).GetLeader()
	i := slices.IndexFunc(c.members, func(m *member) bool { return m.name() == name })
	return c.members[i], slices.Delete(slices.Clone(c.members), i, i+1)
}

func (c *cluster) eventually(what string, holds func() bool) {
	c.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("gave up waiting until %s", what)
		}
	}
}

// applyOf returns a request for a stopped VM with the label app.
func applyOf(name, app string) *droverv1.ApplyRequest {
	return &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(&droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: name, Labels: map[string]string{"app": app}},
		Spec:     &droverv1.VirtualMachineSpec{Vcpus: 1, Memory: "1Gi", PowerState: droverv1.PowerState_POWER_STATE_STOPPED},
	})}}
}
