package hosts

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) labelCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "label host NAME... KEY=VALUE|KEY-...",
		Short: "Set and remove labels of hosts",
		Example: "  drover label host h1 h2 topology.kubernetes.io/zone=rack1\n" +
			"  drover label host h1 " + state.MigrationPrefix + "Broadwell-    # a veto",
		Args: cobra.MinimumNArgs(2),
		RunE: a.Runs(a.label),
	}
	acceptOverwrite(command)
	return command
}

func acceptOverwrite(command *cobra.Command) {
	command.Flags().Bool("overwrite", true, "accepted for kubectl's sake; a value is always overwritten")
	cobra.CheckErr(command.Flags().MarkHidden("overwrite"))
}

func (a *app) label(ctx context.Context, args []string) error {
	hosts, changes, err := hostsAndChanges(args, "drover label host NAME KEY=VALUE KEY-")
	if err != nil {
		return err
	}
	request := &droverv1.LabelRequest{Hosts: hosts, Set: map[string]string{}}
	for _, change := range changes {
		switch key, value, remove, err := env.ParseChange(change); {
		case err != nil:
			return err
		case remove:
			request.Remove = append(request.Remove, key)
		default:
			request.Set[key] = value
		}
	}
	return a.changeHosts(hosts, "labelled", len(request.GetSet()) == 0, func() error {
		_, err := a.Client.Hosts.Label(ctx, request)
		return err
	})
}

// hostsAndChanges separates the names of hosts from the changes. A change has a '=', a ':' or a final '-', which no name has.
func hostsAndChanges(args []string, example string) (hosts, changes []string, err error) {
	var objects []string
	for _, arg := range args {
		if strings.ContainsAny(arg, "=:") || strings.HasSuffix(arg, "-") {
			changes = append(changes, arg)
		} else {
			objects = append(objects, arg)
		}
	}
	if len(objects) == 0 || len(changes) == 0 {
		return nil, nil, env.WrongCallf("give hosts and changes, as in: %s", example)
	}
	kind, hosts, err := env.ParseNamed(objects)
	if err == nil && kind != state.KindHost {
		err = env.WrongCallf("this is for hosts; other objects are changed through their manifests")
	}
	return hosts, changes, err
}

func (a *app) changeHosts(hosts []string, done string, undone bool, call func() error) error {
	if _, err := a.Connect(); err != nil {
		return err
	}
	if err := call(); err != nil {
		return err
	}
	if undone {
		done = "un" + done
	}
	for _, name := range hosts {
		a.Printf("%s %s", env.Reference(state.KindHost, name), done)
	}
	return nil
}
