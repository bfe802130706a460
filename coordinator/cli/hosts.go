package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) cordonCommand() *cobra.Command {
	return a.hostCommand("cordon", "Keep new VMs and migrations off hosts", func(ctx context.Context, name string) error {
		_, err := a.client.Hosts.Cordon(ctx, &droverv1.CordonRequest{Host: name})
		return err
	})
}

func (a *app) uncordonCommand() *cobra.Command {
	return a.hostCommand("uncordon", "Let hosts take VMs again", func(ctx context.Context, name string) error {
		_, err := a.client.Hosts.Uncordon(ctx, &droverv1.UncordonRequest{Host: name})
		return err
	})
}

func (a *app) hostCommand(verb, short string, change func(context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use:   verb + " HOST...",
		Short: short,
		Args:  cobra.MinimumNArgs(1),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			names, err := a.existing(ctx, state.KindHost, args)
			if err != nil {
				return err
			}
			for _, name := range names {
				if err := change(ctx, name); err != nil {
					return err
				}
				a.printf("%s %sed", reference(state.KindHost, name), verb)
			}
			return nil
		}),
	}
}

func (a *app) labelCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "label host NAME... KEY=VALUE|KEY-...",
		Short: "Set and remove labels of hosts",
		Example: "  drover label host h1 h2 topology.kubernetes.io/zone=rack1\n" +
			"  drover label host h1 " + state.MigrationPrefix + "Broadwell-    # a veto",
		Args: cobra.MinimumNArgs(2),
		RunE: a.runs(a.label),
	}
	command.Flags().Bool("overwrite", true, "accepted for kubectl's sake; a value is always overwritten")
	cobra.CheckErr(command.Flags().MarkHidden("overwrite"))
	return command
}

func (a *app) label(ctx context.Context, args []string) error {
	request := &droverv1.LabelRequest{Set: map[string]string{}}
	var objects []string
	for _, arg := range args {
		if key, value, ok := strings.Cut(arg, "="); ok {
			request.Set[key] = value
		} else if key, ok := strings.CutSuffix(arg, "-"); ok {
			request.Remove = append(request.Remove, key)
		} else {
			objects = append(objects, arg)
		}
	}
	if len(objects) == 0 || len(objects) == len(args) {
		return wrongf("give hosts and changes, as in: drover label host NAME KEY=VALUE KEY-")
	}
	kind, names, err := parseNamed(objects)
	if err != nil {
		return err
	}
	if request.Hosts = names; kind != state.KindHost {
		return wrongf("label is for hosts; the labels of other objects are those of their manifests")
	}
	c, err := a.connect()
	if err != nil {
		return err
	}
	if _, err := c.Hosts.Label(ctx, request); err != nil {
		return err
	}
	for _, name := range names {
		a.printf("%s labelled", reference(kind, name))
	}
	return nil
}
