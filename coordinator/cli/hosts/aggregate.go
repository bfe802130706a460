package hosts

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxEditTries is how often an edit is tried when another client's edit comes first.
const maxEditTries = 10

func (a *app) aggregateCommand() *cobra.Command {
	return env.Parent("aggregate", "Create and change host aggregates",
		a.createAggregateCommand("create"), a.addHostCommand(), a.removeHostCommand(), a.setAggregateCommand(), a.unsetAggregateCommand(),
		inTwoWords(a.addHostCommand()), inTwoWords(a.removeHostCommand()))
}

// inTwoWords returns a command such as add-host in OpenStack's spelling, add host.
func inTwoWords(command *cobra.Command) *cobra.Command {
	name := command.Name()
	verb, noun, _ := strings.Cut(name, "-")
	command.Use = strings.Replace(command.Use, name, noun, 1)
	command.Example = strings.Replace(command.Example, name, verb+" "+noun, 1)
	return env.Parent(verb, "OpenStack's spelling of "+name, command)
}

// aggregateFlags adds the flags that change an aggregate. The function that it returns applies them to a spec, along with any
// KEY=VALUE or KEY- arguments.
func aggregateFlags(command *cobra.Command) func(*droverv1.HostAggregateSpec, []string) error {
	flags := command.Flags()
	setProperties := propertyFlags(command)
	zone := flags.String("zone", "", "the `name` of its availability zone, which is the property availability_zone")
	mode := flags.String("cpu-mode", "", "the default CPU `mode` of VMs that boot on its hosts; '' for the cluster's")
	model := flags.String("cpu-model", "", "their default CPU `model`, which implies mode custom")
	return func(spec *droverv1.HostAggregateSpec, changes []string) error {
		if flags.Changed("cpu-mode") || flags.Changed("cpu-model") {
			if err := env.ParseEnum(&spec.DefaultCpuMode, *mode); err != nil {
				return env.WrongCallf("--cpu-mode: %w", err)
			}
			spec.DefaultCpuModel = *model
			if *model != "" && *mode == "" {
				spec.DefaultCpuMode = cpu.Custom
			}
		}
		if *zone != "" {
			changes = append(slices.Clone(changes), "availability_zone="+*zone)
		}
		return setProperties(&spec.Properties, changes)
	}
}

func (a *app) createAggregateCommand(verb string) *cobra.Command {
	spec := new(droverv1.HostAggregateSpec)
	command := &cobra.Command{
		Use:     verb + " NAME [KEY=VALUE...]",
		Short:   "Create a host aggregate",
		Example: "  drover aggregate create broadwell cpu=broadwell --host h1,h2 --cpu-model Broadwell",
		Args:    cobra.MinimumNArgs(1),
	}
	command.Flags().StringSliceVar(&spec.Hosts, "host", nil, "its `hosts`")
	set := aggregateFlags(command)
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) (err error) {
		if err := set(spec, args[1:]); err != nil {
			return err
		}
		spec.Hosts, err = a.ExistingNames(ctx, state.KindHost, spec.GetHosts())
		if err != nil {
			return err
		}
		return a.Create(ctx, o, &droverv1.HostAggregate{Metadata: &droverv1.ObjectMeta{Name: args[0]}, Spec: spec})
	})
	return command
}

func (a *app) setAggregateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "set AGGREGATE [KEY=VALUE|KEY-...]", Short: "Set and remove an aggregate's properties and default CPU",
		Example: "  drover aggregate set broadwell ssd=true gpu-", Args: cobra.MinimumNArgs(1),
	}
	set := aggregateFlags(command)
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		return a.editAggregate(ctx, o, args[0], func(spec *droverv1.HostAggregateSpec) error { return set(spec, args[1:]) })
	})
	return command
}

func (a *app) unsetAggregateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "unset AGGREGATE --property KEY", Short: "Remove properties of an aggregate",
		Example: "  drover aggregate unset --property gpu Broadwell", Args: cobra.ExactArgs(1),
	}
	unset := unsetFlag(command)
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		return a.editAggregate(ctx, o, args[0], func(spec *droverv1.HostAggregateSpec) error { return unset(spec.GetProperties()) })
	})
	return command
}

func (a *app) addHostCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "add-host AGGREGATE HOST...",
		Short:   "Add hosts to an aggregate",
		Example: "  drover aggregate add-host broadwell h3 h4",
		Args:    cobra.MinimumNArgs(2),
	}
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		hosts, err := a.ExistingNames(ctx, state.KindHost, args[1:])
		if err != nil {
			return err
		}
		return a.editAggregate(ctx, o, args[0], func(spec *droverv1.HostAggregateSpec) error {
			for _, host := range hosts {
				if !slices.Contains(spec.GetHosts(), host) {
					spec.Hosts = append(spec.Hosts, host)
				}
			}
			return nil
		})
	})
	return command
}

func (a *app) removeHostCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "remove-host AGGREGATE HOST...",
		Short:   "Take hosts out of an aggregate; their VMs stay",
		Example: "  drover aggregate remove-host broadwell h1",
		Args:    cobra.MinimumNArgs(2),
	}
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		hosts, err := env.ParseNames(state.KindHost, args[1:])
		if err != nil {
			return err
		}
		return a.editAggregate(ctx, o, args[0], func(spec *droverv1.HostAggregateSpec) error {
			for _, host := range hosts {
				if !slices.Contains(spec.GetHosts(), host) {
					return fmt.Errorf("host %s is not in the aggregate %s", host, args[0])
				}
			}
			spec.Hosts = slices.DeleteFunc(spec.GetHosts(), func(host string) bool { return slices.Contains(hosts, host) })
			return nil
		})
	})
	return command
}

func (a *app) editAggregate(ctx context.Context, o *env.Output, name string, edit func(*droverv1.HostAggregateSpec) error) error {
	return editStored(ctx, a, o, name, func(aggregate *droverv1.HostAggregate) error { return edit(aggregate.GetSpec()) })
}

// editStored changes an object, and begins again if another client's edit comes first.
func editStored[T object.Typed](ctx context.Context, a *app, o *env.Output, name string, edit func(T) error) error {
	c, err := a.Connect()
	if err != nil {
		return err
	}
	for try := 1; ; try++ {
		typed, err := client.Get[T](ctx, c, name)
		if err == nil {
			err = edit(typed)
		}
		if err == nil {
			err = a.Store(ctx, o, typed)
		}
		if apierror.Reason(err) != apierror.Conflict || try == maxEditTries {
			return err
		}
	}
}
