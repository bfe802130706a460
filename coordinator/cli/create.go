package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) createCommand() *cobra.Command {
	return parent("create", "Create an object without a manifest", a.createVMCommand(), a.createAggregateCommand("aggregate"), a.createGroupCommand())
}

func (a *app) createGroupCommand() *cobra.Command {
	spec := new(droverv1.VMGroupSpec)
	var policy string
	command := &cobra.Command{
		Use:     "group NAME",
		Short:   "Create a VMGroup, whose rules hold for every VM that names it",
		Example: `  drover create group tenant-a --availability-policy HighlyAvailable --toleration "key=infra,operator=Exists,effect=NoSchedule"`,
		Args:    cobra.ExactArgs(1),
	}
	flags, tolerated := command.Flags(), tolerationFlag(command, "a taint that its members tolerate")
	flags.StringToStringVar(&spec.NodeSelector, "node-selector", nil, "labels that its members' hosts must have, as `KEY=VALUE,...`")
	flags.StringVar(&spec.PriorityClassName, "priority-class", "", "the priority `class` of its members")
	flags.StringVar(&policy, "availability-policy", "", "SingleReplica (the default) or HighlyAvailable")
	command.RunE = a.runs(func(ctx context.Context, args []string) error {
		if err := parseEnum(&spec.AvailabilityPolicy, policy); err != nil {
			return wrongf("--availability-policy: %w", err)
		}
		tolerated.addTo(&spec.Tolerations)
		return a.create(ctx, &droverv1.VMGroup{Metadata: &droverv1.ObjectMeta{Name: args[0]}, Spec: spec})
	})
	return command
}

func (a *app) create(ctx context.Context, typed object.Typed) error {
	return a.applyOne(ctx, typed, &droverv1.ApplyRequest{CreateOnly: true})
}

func (a *app) store(ctx context.Context, typed object.Typed) error {
	return a.applyOne(ctx, typed, new(droverv1.ApplyRequest))
}

func (a *app) applyOne(ctx context.Context, typed object.Typed, request *droverv1.ApplyRequest) error {
	c, err := a.connect()
	if err != nil {
		return err
	}
	request.Objects = []*droverv1.Object{object.Wrap(typed)}
	response, err := c.Objects.Apply(ctx, request)
	if err == nil {
		a.reportApplied(typed, response.GetResults()[0], false)
	}
	return err
}
