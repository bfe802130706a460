// Package api serves a coordinator's gRPC port: the public API, the agents' streams, reflection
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

	"github.com/drover-kvm/drover/coordinator/api/roles"
	"github.com/drover-kvm/drover/coordinator/checkup"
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
	callGate := &gate{replica: r, logger: s.Logger, streams: map[*openStream]bool{}, byUser: map[string]int{}}
	server := service.NewServer(pki.OpenToJoining(s.Credentials.Server(roles.Certified()...)), grpc.MaxRecvMsgSize(maxMessage),
		grpc.ChainUnaryInterceptor(callGate.unary, validateUnary, routes.unary), grpc.ChainStreamInterceptor(callGate.stream))
	droverv1.RegisterObjectServiceServer(server, &objects{router: routes, files: files})
	droverv1.RegisterVirtualMachineServiceServer(server, vms{router: routes, forecasts: forecasts})
	droverv1.RegisterImageServiceServer(server, images{router: routes, files: files})
	droverv1.RegisterVolumeServiceServer(server, volumes{router: routes})
	droverv1.RegisterBackupServiceServer(server, backupService{router: routes})
	droverv1.RegisterMigrationServiceServer(server, &migrations{router: routes})
	droverv1.RegisterRehearsalServiceServer(server, rehearsals{})
	droverv1.RegisterHostServiceServer(server, hosts{router: routes})
	droverv1.RegisterMaintenanceServiceServer(server, maintenance{router: routes, forecasts: forecasts})
	questions := &planning{replica: r, router: routes, forecasts: forecasts, slots: semaphore.NewWeighted(queriesAtOnce)}
	droverv1.RegisterPlanningServiceServer(server, questions)
	droverv1.RegisterUsageServiceServer(server, usageService{planning: questions})
	droverv1.RegisterClusterServiceServer(server, &cluster{replica: r, assessor: s.Assessor})
	droverv1.RegisterMemberServiceServer(server, &members{replica: r})
	droverv1.RegisterSnapshotServiceServer(server, &snapshots{router: routes})
	droverv1.RegisterAccessServiceServer(server, &accessService{replica: r, authority: s.Authority})
	droverv1.RegisterEventServiceServer(server, events{})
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
			callGate.endRevokedStreams(latest)
		}
		checked = [2]*state.State{checked[1], latest}
		callGate.endStrayStreams()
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
