package objects

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) createCommand(creators []*cobra.Command) *cobra.Command {
	return env.Parent("create", "Create an object without a manifest", append(creators, a.createGroupCommand())...)
}

func (a *app) createGroupCommand() *cobra.Command {
	spec := new(droverv1.VMGroupSpec)
	var policy string
	command := &cobra.Command{
		Use:   "group NAME",
		Short: "Create a VMGroup, whose rules hold for every VM that names it",
		Example: `  drover create group tenant-a --availability-policy HighlyAvailable ` +
			`--toleration "key=infra,operator=Exists,effect=NoSchedule"`,
		Args: cobra.ExactArgs(1),
	}
	flags, o := command.Flags(), env.OutputFlag(command, env.FormatName)
	tolerated := env.TolerationFlag(command, "a taint that its members tolerate")
	flags.StringToStringVar(&spec.NodeSelector, "node-selector", nil, "labels that its members' hosts must have, as `KEY=VALUE,...`")
	flags.StringVar(&spec.PriorityClassName, "priority-class", "", "the priority `class` of its members")
	flags.StringVar(&policy, "availability-policy", "", "SingleReplica (the default) or HighlyAvailable")
	addLimits := limitFlags(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		if err := addLimits(spec); err != nil {
			return err
		}
		if err := env.ParseEnum(&spec.AvailabilityPolicy, policy); err != nil {
			return env.WrongCallf("--availability-policy: %w", err)
		}
		tolerated.AddTo(&spec.Tolerations)
		group := &droverv1.VMGroup{Metadata: &droverv1.ObjectMeta{Name: args[0]}, Spec: spec}
		if err := a.checkLevel(ctx, group); err != nil {
			return err
		}
		return a.Create(ctx, o, group)
	})
	return command
}
