// Package daemon puts a coordinator together from its configuration.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"

	"golang.org/x/sync/errgroup"

	"github.com/drover-kvm/drover/coordinator/api"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/pkg/version"
)

// Run runs a coordinator until ctx ends.
func Run(ctx context.Context, config *Config) error {
	var listen net.ListenConfig
	apiListener, err := listen.Listen(ctx, "tcp", config.API.Listen)
	if err != nil {
		return fmt.Errorf("open the API's port: %w", err)
	}
	raftListener, err := listen.Listen(ctx, "tcp", config.Raft.Listen)
	if err != nil {
		return errors.Join(fmt.Errorf("open Raft's port: %w", err), apiListener.Close())
	}
	return Serve(ctx, config, apiListener, raftListener)
}

// Serve is Run on listeners that are open already. It closes them.
func Serve(ctx context.Context, config *Config, apiListener, raftListener net.Listener) error {
	config.Logger.Info("starting", "name", config.Credentials.Identity.Name, "version", version.String(), "api", config.API.Advertise)
	member, err := replica.Open(ctx, config.replica(raftListener))
	if err != nil {
		return errors.Join(err, apiListener.Close())
	}
	office := leader.NewOffice(member, config.API.Advertise, config.Fencing, config.Logger.Named("leader"))

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return member.Run(ctx, office.Lead) })
	group.Go(func() error { return api.Serve(ctx, apiListener, config.Credentials, member, office) })
	return errors.Join(group.Wait(), member.Close())
}

func (c *Config) replica(listener net.Listener) replica.Config {
	return replica.Config{
		Dir:               c.DataDir,
		Credentials:       c.Credentials,
		Listener:          listener,
		Address:           c.Raft.Advertise,
		InitialMembers:    c.InitialMembers,
		SnapshotThreshold: c.SnapshotThreshold,
		Logger:            c.Logger.Named("raft"),
	}
}
