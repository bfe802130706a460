// Package daemon puts a coordinator together from its configuration, and has the commands that make one.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/coordinator/api"
	"github.com/drover-kvm/drover/coordinator/checkup"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/metrics"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/version"
)

// Run runs a coordinator until ctx ends.
func Run(ctx context.Context, config *Config) error {
	apiListener, err := config.Listen.Open(ctx, config.API.Listen)
	if err != nil {
		return fmt.Errorf("open the API's port: %w", err)
	}
	raftListener, err := config.Listen.Open(ctx, config.Raft.Listen)
	if err != nil {
		return errors.Join(fmt.Errorf("open Raft's port: %w", err), apiListener.Close())
	}
	return Serve(ctx, config, apiListener, raftListener)
}

// Serve runs a coordinator on listeners that are already open, and closes them.
func Serve(ctx context.Context, config *Config, apiListener, raftListener net.Listener) error {
	config.Logger.Info("starting", "name", config.Credentials.Identity.Name, "version", version.String(), "api", config.API.Advertise)
	member, err := replica.Open(ctx, config.replica(raftListener))
	if err != nil {
		return errors.Join(err, apiListener.Close())
	}
	registry, assessor := service.NewRegistry(config.Credentials), &checkup.Assessor{Behind: member.Behind}
	office := &leader.Office{
		Replica: member, APIAddress: config.API.Advertise, Fencing: config.Fencing,
		Metrics: metrics.New(registry, member, assessor), Logger: config.Logger.Named("leader"),
	}
	server := api.Server{
		Credentials: config.Credentials, Authority: config.Authority, Replica: member, Office: office, Assessor: assessor,
		Dialer: config.Dialer, Logger: config.Logger.Named("api"),
	}

	group, ctx := errgroup.WithContext(ctx)
	serveMetrics, err := service.OpenMetrics(ctx, config.MetricsListen, registry, config.profiles())
	if err != nil {
		return errors.Join(err, member.Close())
	}
	group.Go(func() error { return member.Run(ctx, office.Lead) })
	group.Go(func() error { return server.Serve(ctx, apiListener) })
	group.Go(serveMetrics)
	group.Go(func() error { service.KeepRenewed(ctx, config.Logger, "coordinator", config.renew); return nil })
	group.Go(func() error { service.Supervised(ctx, func() { office.Pulse(ctx) }); return nil })
	return errors.Join(group.Wait(), member.Close())
}

func (c *Config) profiles() http.Handler {
	if !c.Profiling {
		return nil
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/debug/pprof/", pprof.Index)
	routes.HandleFunc("/debug/pprof/profile", pprof.Profile)
	return routes
}

// renew signs the coordinator's own next certificate, once that is due.
func (c *Config) renew(context.Context) (next time.Time, err error) {
	creds := c.Credentials
	err = creds.Reload()
	if due := pki.RenewalTime(creds.Certificate()); time.Now().Before(due) {
		return due, err
	} else if c.Authority == nil {
		return next, errors.New("the configuration has no authorityKey; put a new certificate in its file, which is taken up within five minutes")
	}
	cert, err := c.Authority.Sign(creds.Identity, creds.Certificate().PublicKey, time.Now())
	if err == nil {
		err = creds.Replace(cert)
	}
	return pki.RenewalTime(creds.Certificate()), err
}

func (c *Config) replica(listener net.Listener) replica.Config {
	return replica.Config{
		Dir:               c.DataDir,
		Credentials:       c.Credentials,
		Listener:          listener,
		Dialer:            c.Dialer,
		Address:           c.Raft.Advertise,
		APIAddress:        c.API.Advertise,
		InitialMembers:    c.InitialMembers,
		SnapshotThreshold: c.SnapshotThreshold,
		Logger:            c.Logger.Named("raft"),
	}
}
