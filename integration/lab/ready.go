package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/drover-kvm/drover/integration/lab/supervisor"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// status is the state of the lab's daemons.
type status struct {
	daemons map[supervisor.DaemonID]supervisor.State
	// quorum is whether enough coordinators run for the cluster to answer.
	quorum bool
}

// status asks the supervisor. It has to ask a machine for the daemons in that, and does so only for
// the machines of the agents and libvirtds among about.
func (l *Lab) status(ctx context.Context, about ...Target) (status, error) {
	daemons, err := l.supervisor.Status(ctx)
	s, running := status{daemons: daemons}, 0
	for _, name := range l.plan.Coordinators {
		if s.running(Coordinator(name)) {
			running++
		}
	}
	s.quorum = running > len(l.plan.Coordinators)/2
	for _, t := range about {
		if err == nil && (t.kind == agentKind || t.kind == libvirtdKind) {
			err = l.hostRunner().observe(ctx, s, t.name)
		}
	}
	return s, err
}

func (s status) running(t Target) bool { return s.daemons[t.id()].Running }

func (s status) hostUp(name string) bool {
	_, ok := s.daemons[Libvirtd(name).id()]
	return ok || s.running(WholeHost(name))
}

// watch polls a condition that depends on which daemons run.
func (l *Lab) watch(ctx context.Context, what string, attempt func(context.Context, status) error, about ...Target) error {
	return poll(ctx, what, l.hostRunner().pace(), func(ctx context.Context) error {
		s, err := l.status(ctx, about...)
		if errors.Is(err, supervisor.ErrGone) {
			return permanent{err}
		} else if err != nil {
			return err
		}
		return attempt(ctx, s)
	})
}

// withClient makes calls during one attempt of a poll. It ends the poll if no client can be made.
func (l *Lab) withClient(calls func(*client.Client) error) error {
	c, err := l.Client()
	if err != nil {
		return permanent{err}
	}
	defer func() { _ = c.Close() }()
	return calls(c)
}

// awaitReady returns once each daemon is as ready as it can be, given those that are down.
func (l *Lab) awaitReady(ctx context.Context, daemons ...Target) error {
	for _, t := range daemons {
		culprit := t
		err := l.watch(ctx, t.String(), func(ctx context.Context, s status) error {
			for _, d := range daemons {
				if exit := s.daemons[d.id()].Exit; exit != "" {
					culprit = d
					return permanent{fmt.Errorf("%s ended with %s", d, exit)}
				}
			}
			switch t.kind {
			case coordinatorKind:
				return l.coordinatorReady(ctx, s, t.name)
			case fleetKind:
				return l.fleetReady(ctx)
			default:
				return l.hostReady(ctx, s, t)
			}
		}, t)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			// Only a machine has the second log, which is its console.
			return fmt.Errorf("%w%s%s", err, l.tail(culprit.logName()), l.tail(WholeHost(culprit.name).logName()))
		}
	}
	return nil
}

func (l *Lab) coordinatorReady(ctx context.Context, s status, name string) error {
	admin, err := pki.Load(l.Admin())
	if err != nil {
		return permanent{err}
	}
	// A new connection each time, because gRPC would back off from a port that was closed at first.
	server := l.plan.Servers[slices.Index(l.plan.Coordinators, name)]
	conn, err := grpc.NewClient(server, grpc.WithTransportCredentials(credentials.NewTLS(admin.ToCoordinator())), grpc.WithNoProxy())
	if err != nil {
		return permanent{err}
	}
	defer func() { _ = conn.Close() }()
	health, err := healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{})
	if err == nil && s.quorum && health.GetStatus() != healthv1.HealthCheckResponse_SERVING {
		return fmt.Errorf("its health is %s", health.GetStatus())
	}
	return err
}

// hostReady checks an agent or a libvirtd. It asks the cluster if that can answer, and otherwise the daemon itself.
func (l *Lab) hostReady(ctx context.Context, s status, t Target) error {
	if s.quorum && s.running(Agent(t.name)) && s.running(Libvirtd(t.name)) {
		host, err := l.hostStatus(ctx, t.name)
		if err == nil && host.GetPhase() != droverv1.HostPhase_HOST_PHASE_READY {
			return fmt.Errorf("host %s is not Ready: %s", t.name, cmp.Or(host.GetMessage(), "its agent has not reported"))
		}
		return err
	}
	if t.kind == libvirtdKind {
		_, err := l.Output(ctx, t.name, systemProgram("virsh"), "version")
		return err
	}
	conn, err := l.DialContext(ctx, "tcp", l.endpoint(t.name, peerPort).String())
	if err != nil {
		return err
	}
	return conn.Close()
}

// awaitNotReady returns once the cluster, if it can answer, no longer takes a host for Ready.
func (l *Lab) awaitNotReady(ctx context.Context, name string) error {
	return l.watch(ctx, "the cluster to miss host "+name, func(ctx context.Context, s status) error {
		if !s.quorum {
			return nil
		}
		host, err := l.hostStatus(ctx, name)
		if host.GetPhase() == droverv1.HostPhase_HOST_PHASE_READY {
			return errors.New("it is still Ready")
		}
		return err
	})
}

// hostStatus returns nil for a host that the cluster has not heard of.
func (l *Lab) hostStatus(ctx context.Context, name string) (*droverv1.HostStatus, error) {
	var host *droverv1.Host
	err := l.withClient(func(c *client.Client) (err error) {
		host, err = client.Get[*droverv1.Host](ctx, c, name)
		return err
	})
	if apierror.Reason(err) == apierror.NotFound {
		return nil, nil
	}
	return host.GetStatus(), err
}

// Leader returns the name of the coordinator that leads, waiting for an election if need be.
func (l *Lab) Leader(ctx context.Context) (string, error) {
	var leader string
	err := l.watch(ctx, "a leader", func(ctx context.Context, s status) error {
		if !s.quorum {
			return permanent{errors.New("too few coordinators are running to have a leader; revive some")}
		}
		return l.withClient(func(c *client.Client) error {
			cluster, err := c.Cluster.GetStatus(ctx, &droverv1.GetStatusRequest{})
			leader = cluster.GetLeader()
			if err == nil && !s.running(Coordinator(leader)) {
				return fmt.Errorf("the cluster names %q, which is not running", leader)
			}
			return err
		})
	})
	return leader, err
}

func (l *Lab) fleetReady(ctx context.Context) error {
	return l.withClient(func(c *client.Client) error {
		name, err := First(ctx, c, droverv1.Kind_KIND_HOST, "status.phase!=Ready")
		if err == nil && name != "" {
			return fmt.Errorf("host %s is not Ready", name)
		}
		return err
	})
}

// First returns the name of the first object that a field selector picks, or "".
func First(ctx context.Context, c *client.Client, kind droverv1.Kind, selector string) (string, error) {
	page, err := c.Objects.List(ctx, &droverv1.ListRequest{Kind: kind, FieldSelector: selector, PageSize: 1})
	if len(page.GetObjects()) == 0 {
		return "", err
	}
	return object.Unwrap(page.GetObjects()[0]).GetMetadata().GetName(), nil
}
