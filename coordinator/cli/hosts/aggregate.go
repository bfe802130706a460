package hosts

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// maxEditTries is how often an edit is tried when another client's edit comes first.
const maxEditTries = 10

func (a *app) aggregateCommand() *cobra.Command {
	return env.Parent("aggregate", "Create and change host aggregates",
		a.createAggregateCommand("create"), a.addHostCommand(), a.removeHostCommand(), a.setAggregateCommand())
}

// aggregateFlags adds the flags that change an aggregate. The function that it returns applies them to a spec, along with any
// KEY=VALUE or KEY- arguments.
func aggregateFlags(command *cobra.Command) func(*droverv1.HostAggregateSpec, []string) error {
	flags := command.Flags()
	properties := flags.StringArray("property", nil, "a property, as `KEY=VALUE`")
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
		if spec.Properties == nil {
			spec.Properties = map[string]string{}
		}
		for _, change := range slices.Concat(*properties, changes) {
			switch key, value, remove, err := env.ParseChange(change); {
			case err != nil:
				return err
			case remove:
				delete(spec.GetProperties(), key)
			default:
				spec.Properties[key] = value
			}
		}
		return nil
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
	command.RunE = a.Runs(func(ctx context.Context, args []string) (err error) {
		if err := set(spec, args[1:]); err != nil {
			return err
		}
		spec.Hosts, err = a.ExistingNames(ctx, state.KindHost, spec.GetHosts())
		if err != nil {
			return err
		}
		return a.Create(ctx, &droverv1.HostAggregate{Metadata: &droverv1.ObjectMeta{Name: args[0]}, Spec: spec})
	})
	return command
}

func (a *app) setAggregateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "set AGGREGATE [KEY=VALUE|KEY-...]", Short: "Set and remove an aggregate's properties and default CPU",
		Example: "  drover aggregate set broadwell ssd=true gpu-", Args: cobra.MinimumNArgs(1),
	}
	set := aggregateFlags(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		return a.editAggregate(ctx, args[0], func(spec *droverv1.HostAggregateSpec) error { return set(spec, args[1:]) })
	})
	return command
}

func (a *app) addHostCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "add-host AGGREGATE HOST...",
		Short:   "Add hosts to an aggregate",
		Example: "  drover aggregate add-host broadwell h3 h4",
		Args:    cobra.MinimumNArgs(2),
		RunE: a.Runs(func(ctx context.Context, args []string) error {
			hosts, err := a.ExistingNames(ctx, state.KindHost, args[1:])
			if err != nil {
				return err
			}
			return a.editAggregate(ctx, args[0], func(spec *droverv1.HostAggregateSpec) error {
				for _, host := range hosts {
					if !slices.Contains(spec.GetHosts(), host) {
						spec.Hosts = append(spec.Hosts, host)
					}
				}
				return nil
			})
		}),
	}
}

func (a *app) removeHostCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove-host AGGREGATE HOST...",
		Short:   "Take hosts out of an aggregate; their VMs stay",
		Example: "  drover aggregate remove-host broadwell h1",
		Args:    cobra.MinimumNArgs(2),
		RunE: a.Runs(func(ctx context.Context, args []string) error {
			hosts, err := env.ParseNames(state.KindHost, args[1:])
			if err != nil {
				return err
			}
			return a.editAggregate(ctx, args[0], func(spec *droverv1.HostAggregateSpec) error {
				for _, host := range hosts {
					if !slices.Contains(spec.GetHosts(), host) {
						return fmt.Errorf("host %s is not in the aggregate %s", host, args[0])
					}
				}
				spec.Hosts = slices.DeleteFunc(spec.GetHosts(), func(host string) bool { return slices.Contains(hosts, host) })
				return nil
			})
		}),
	}
}

func (a *app) editAggregate(ctx context.Context, name string, edit func(*droverv1.HostAggregateSpec) error) error {
	c, err := a.Connect()
	if err != nil {
		return err
	}
	for try := 1; ; try++ {
		aggregate, err := client.Get[*droverv1.HostAggregate](ctx, c, name)
		if err == nil {
			err = edit(aggregate.GetSpec())
		}
		if err == nil {
			err = a.Store(ctx, aggregate)
		}
		if apierror.Reason(err) != apierror.Conflict || try == maxEditTries {
			return err
		}
	}
}
