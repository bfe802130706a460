package hosts

import (
	"context"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"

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
	}
	o, selector := env.OutputFlag(command, env.FormatName), env.SelectorFlag(command, "hosts")
	command.Flags().Bool("overwrite", true, "accepted for kubectl's sake; a value is always overwritten")
	cobra.CheckErr(command.Flags().MarkHidden("overwrite"))
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		request, err := parseTaints(args)
		if err != nil {
			return err
		}
		hosts, err := a.ChooseSome(ctx, state.KindHost, request.GetHosts(), *selector)
		if err != nil {
			return err
		}
		request.Hosts = env.NamesOf(hosts)
		if _, err := a.Client.Hosts.Taint(ctx, request); err != nil {
			return err
		}
		done := "tainted"
		if len(request.GetSet()) == 0 {
			done = "untainted"
		}
		for _, host := range hosts {
			a.Sayf(o, "%s %s", env.ReferenceTo(host), done)
		}
		return a.WriteLatest(ctx, o, state.KindHost, request.GetHosts()...)
	})
	return command
}

func parseTaints(args []string) (*droverv1.TaintRequest, error) {
	objects, changes := env.SplitChanges(args)
	if len(objects) == 0 || len(changes) == 0 {
		return nil, env.WrongCallf("give hosts and changes, as in: drover taint host NAME KEY=VALUE:EFFECT")
	}
	kind, hosts, err := env.ParseObjects(objects)
	if err != nil {
		return nil, err
	} else if kind != state.KindHost {
		return nil, env.WrongCallf("only hosts have taints")
	}
	request := &droverv1.TaintRequest{Hosts: hosts}
	for _, change := range changes {
		text, remove := strings.CutSuffix(change, "-")
		pair, effect, _ := strings.Cut(text, ":")
		taint := new(droverv1.Taint)
		taint.Key, taint.Value, _ = strings.Cut(pair, "=")
		if err := env.ParseEnum(&taint.Effect, effect); err != nil {
			return nil, env.WrongCallf("%s: the effect %w", change, err)
		}
		if remove {
			request.Remove = append(request.Remove, taint)
		} else {
			request.Set = append(request.Set, taint)
		}
	}
	if violations := validate.Taints("taints", request.GetSet()); len(violations) > 0 {
		return nil, env.WrongCallf("%s", violations[0])
	}
	return request, nil
}
