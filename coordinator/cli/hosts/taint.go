package hosts

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) taintCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "taint host NAME... KEY[=VALUE]:EFFECT[-]...",
		Short: "Set and remove taints of hosts",
		Long:  "The effect is NoSchedule, PreferNoSchedule or NoExecute. A '-' at the end removes the taint, and\nKEY- all with that key.",
		Example: "  drover taint host h1 h2 dedicated=db:NoSchedule\n" +
			"  drover taint host/h1 dedicated:NoSchedule-",
		Args: cobra.MinimumNArgs(2),
		RunE: a.Runs(a.taint),
	}
	acceptOverwrite(command)
	return command
}

func (a *app) taint(ctx context.Context, args []string) error {
	hosts, changes, err := hostsAndChanges(args, "drover taint host NAME KEY=VALUE:EFFECT")
	if err != nil {
		return err
	}
	request := &droverv1.TaintRequest{Hosts: hosts}
	for _, change := range changes {
		text, remove := strings.CutSuffix(change, "-")
		pair, effect, _ := strings.Cut(text, ":")
		taint := new(droverv1.Taint)
		taint.Key, taint.Value, _ = strings.Cut(pair, "=")
		if err := env.ParseEnum(&taint.Effect, effect); err != nil {
			return env.WrongCallf("%s: the effect %w", change, err)
		}
		if remove {
			request.Remove = append(request.Remove, taint)
		} else {
			request.Set = append(request.Set, taint)
		}
	}
	if violations := validate.Taints("taints", request.GetSet()); len(violations) > 0 {
		return env.WrongCallf("%s", violations[0])
	}
	return a.changeHosts(hosts, "tainted", len(request.GetSet()) == 0, func() error {
		_, err := a.Client.Hosts.Taint(ctx, request)
		return err
	})
}
