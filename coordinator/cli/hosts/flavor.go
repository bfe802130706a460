package hosts

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) flavorCommand() *cobra.Command {
	return env.Parent("flavor", "Create and change flavors", a.createFlavorCommand("create"), a.setFlavorCommand(), a.unsetFlavorCommand())
}

// createFlavorCommand has OpenStack's flags and defaults.
func (a *app) createFlavorCommand(verb string) *cobra.Command {
	spec := new(droverv1.FlavorSpec)
	command := &cobra.Command{
		Use:     verb + " NAME [KEY=VALUE...]",
		Short:   "Create a flavor, whose properties are its extra specs",
		Example: "  drover flavor create --vcpus 2 --ram 4096 --property aggregate_instance_extra_specs:cpu=broadwell m1.medium",
		Args:    cobra.MinimumNArgs(1),
	}
	flags, set := command.Flags(), propertyFlags(command)
	flags.Uint32Var(&spec.Vcpus, "vcpus", 1, "virtual CPUs")
	flags.StringVar(&spec.Memory, "memory", "", "the guest's memory, as a `size`")
	ram := flags.Uint32("ram", 256, "the same in `MiB`")
	command.MarkFlagsMutuallyExclusive("memory", "ram")
	ignored := []string{"disk", "ephemeral", "swap", "id"}
	for _, name := range ignored {
		flags.String(name, "", "ignored, as a flavor has no disks and no ID")
	}
	flags.Bool("public", true, "ignored, as every flavor is public")
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		spec.Memory = cmp.Or(spec.GetMemory(), (quantity.Bytes(*ram) * quantity.MiB).String())
		if err := set(&spec.ExtraSpecs, args[1:]); err != nil {
			return err
		}
		flavor := &droverv1.Flavor{Metadata: &droverv1.ObjectMeta{Name: args[0]}, Spec: spec}
		if violations := validate.Object(flavor); len(violations) > 0 {
			return env.WrongCallf("%s", violations[0])
		}
		for _, name := range ignored {
			if flags.Changed(name) {
				a.Notef("warning: --%s is %s", name, flags.Lookup(name).Usage)
			}
		}
		return a.Create(ctx, o, flavor)
	})
	return command
}

func (a *app) setFlavorCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "set FLAVOR [KEY=VALUE|KEY-...]", Short: "Set and remove a flavor's extra specs",
		Example: "  drover flavor set --property aggregate_instance_extra_specs:cpu=broadwell m1.medium", Args: cobra.MinimumNArgs(1),
	}
	set := propertyFlags(command)
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		return editStored(ctx, a, o, args[0], func(flavor *droverv1.Flavor) error { return set(&flavor.Spec.ExtraSpecs, args[1:]) })
	})
	return command
}

func (a *app) unsetFlavorCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "unset FLAVOR --property KEY", Short: "Remove extra specs of a flavor",
		Example: "  drover flavor unset --property hw:cpu_policy m1.medium", Args: cobra.ExactArgs(1),
	}
	unset := unsetFlag(command)
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		return editStored(ctx, a, o, args[0], func(flavor *droverv1.Flavor) error { return unset(flavor.GetSpec().GetExtraSpecs()) })
	})
	return command
}
