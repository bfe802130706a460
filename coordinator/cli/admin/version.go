package admin

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type versionResult struct {
	Client build  `json:"clientVersion"`
	Server *build `json:"serverVersion,omitempty"`
}

type build struct {
	Version string `json:"version"`
	Level   uint32 `json:"level"`
}

func (a *app) versionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "version",
		Short: "Show the versions of this program and of the cluster",
		Long: "The server's version is the leader's, and its feature level is that which every coordinator has reached.\n" +
			"drover member list and drover get hosts -o wide show the version of each machine.",
		Example: "  drover version\n  drover version --client -o json",
		Args:    cobra.NoArgs,
	}
	o, clientOnly := env.OutputFlag(command), command.Flags().Bool("client", false, "do not ask the cluster")
	command.RunE = a.Runs(func(ctx context.Context, _ []string) (err error) {
		result := versionResult{Client: build{version.String(), uint32(version.CurrentLevel())}}
		if !*clientOnly {
			result.Server, err = a.serverVersion(ctx)
		}
		if o.Structured() {
			return cmp.Or(env.WriteResult(a.Env, o, result), err)
		}
		a.Printf("Client Version: %s (feature level %d)", result.Client.Version, result.Client.Level)
		if result.Server != nil {
			a.Printf("Server Version: %s (feature level %d)", result.Server.Version, result.Server.Level)
		}
		return err
	})
	return command
}

// serverVersion returns nil if no cluster is set up. One that does not answer is an error.
func (a *app) serverVersion(ctx context.Context) (*build, error) {
	c, err := a.Connect()
	if err != nil && a.ContextName+a.Servers == "" {
		a.Notef("note: %v", err)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	status, err := c.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
	if err != nil {
		return nil, err
	}
	return &build{status.GetVersion(), status.GetLevel()}, nil
}
