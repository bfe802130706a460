// Package api serves a coordinator's port: the public API over gRPC and HTTPS, the agents' streams, reflection
// and health.
//
// A call passes three steps before its handler. The gate checks who the caller is, the request is
// validated, and the call is routed: handled here if this coordinator leads, and otherwise passed to
// the one that does, in the caller's name. Handlers therefore run only on the leader. The exception is a console,
// which any coordinator connects to an agent.
package api

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/api/roles"
	"github.com/drover-kvm/drover/coordinator/checkup"
	"github.com/drover-kvm/drover/coordinator/gateway"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	healthInterval = 250 * time.Millisecond
	// maxMessage allows for the inventory of a full host.
	maxMessage = 16 << 20
)

// Server is everything that the API needs.
type Server struct {
	Credentials *pki.Credentials
	// Authority is nil on a coordinator that lacks its key.
	Authority *pki.Authority
	Replica   *replica.Replica
	Office    *leader.Office
	Assessor  *checkup.Assessor
	Dialer    client.Dialer
	Logger    hclog.Logger
}

// Serve answers on the listener until ctx ends.
func (s Server) Serve(ctx context.Context, listener net.Listener) error {
	r := s.Replica
	routes := &router{replica: r, office: s.Office, creds: s.Credentials, dialer: s.Dialer, logger: s.Logger}
	defer routes.close()
	files := newImageFiles(routes)
	forecasts := &forecaster{router: routes, dryRuns: map[string]dryRun{}}
	s.Office.ReadGuests.Store(new(leader.GuestReader(forecasts.readPlans)))
	callGate := gate.New(r, s.Logger)
	guard := gateway.Guard{Admit: callGate.Check, Unary: inOrder(callGate.Unary, validateUnary, routes.unary), Stream: callGate.Stream}
	secure := pki.OpenToJoining(s.Credentials.Server(roles.Certified()...))
	port, web := gateway.NewPort(secure, listener.Addr()), gateway.New(guard)
	server := service.NewServer(secure, grpc.Creds(port), grpc.MaxRecvMsgSize(maxMessage),
		grpc.UnaryInterceptor(guard.Unary), grpc.StreamInterceptor(guard.Stream))
	public := registrars{server, web}
	droverv1.RegisterObjectServiceServer(public, &objects{router: routes, files: files})
	droverv1.RegisterVirtualMachineServiceServer(public, vms{router: routes, forecasts: forecasts})
	droverv1.RegisterImageServiceServer(public, images{router: routes, files: files})
	droverv1.RegisterVolumeServiceServer(public, volumes{router: routes})
	droverv1.RegisterBackupServiceServer(public, backupService{router: routes})
	droverv1.RegisterMigrationServiceServer(public, &migrations{router: routes})
	droverv1.RegisterRehearsalServiceServer(public, rehearsals{})
	droverv1.RegisterHostServiceServer(public, hosts{router: routes})
	droverv1.RegisterMaintenanceServiceServer(public, maintenance{router: routes, forecasts: forecasts})
	questions := &planning{replica: r, router: routes, forecasts: forecasts, slots: semaphore.NewWeighted(queriesAtOnce)}
	droverv1.RegisterPlanningServiceServer(public, questions)
	droverv1.RegisterUsageServiceServer(public, usageService{planning: questions})
	droverv1.RegisterClusterServiceServer(public, &cluster{replica: r, assessor: s.Assessor})
	droverv1.RegisterMemberServiceServer(public, &members{replica: r})
	droverv1.RegisterSnapshotServiceServer(public, &snapshots{router: routes})
	droverv1.RegisterAccessServiceServer(public, &accessService{replica: r, authority: s.Authority})
	droverv1.RegisterEventServiceServer(public, events{})
	nodev1.RegisterSessionServiceServer(server, &sessions{router: routes})
	reflection.Register(server)

	checks := health.NewServer()
	grpc_health_v1.RegisterHealthServer(server, checks)
	reportHealth(checks, server, r)
	routes.watchLeader()

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { files.keepCopies(ctx) })
	background.Go(func() { backupService{router: routes}.removeFiles(ctx) })
	background.Go(func() { forecasts.run(ctx) })

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	defer server.Stop()
	defer port.ServeHTTPS(web, server, s.Logger)()
	ticker := time.NewTicker(healthInterval)
	defer ticker.Stop()
	for checked := [2]*state.State{r.State(), r.State()}; ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-ticker.C:
		}
		reportHealth(checks, server, r)
		routes.watchLeader()
		// Each change is checked on two ticks, because a stream that an older state admitted may not be registered yet on the first.
		latest := r.State()
		if !latest.SamePrincipals(checked[0]) {
			callGate.EndRevokedStreams(latest)
		}
		checked = [2]*state.State{checked[1], latest}
		callGate.EndStrayStreams()
	}
}

// registrars registers a service with several servers.
type registrars []grpc.ServiceRegistrar

func (all registrars) RegisterService(described *grpc.ServiceDesc, service any) {
	for _, server := range all {
		server.RegisterService(described, service)
	}
}

// inOrder makes one interceptor of several. gRPC keeps its own chain to itself, and calls over HTTPS need the same.
func inOrder(first grpc.UnaryServerInterceptor, rest ...grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	if len(rest) == 0 {
		return first
	}
	next := inOrder(rest[0], rest[1:]...)
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		return first(ctx, request, info, func(ctx context.Context, request any) (any, error) { return next(ctx, request, info, handle) })
	}
}

// reportHealth reports a coordinator as healthy while it knows a leader, and so can get a call answered.
func reportHealth(checks *health.Server, server *grpc.Server, r *replica.Replica) {
	status := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if r.Leader() != nil {
		status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	checks.SetServingStatus("", status)
	for name := range server.GetServiceInfo() {
		checks.SetServingStatus(name, status)
	}
}
