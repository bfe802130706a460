package vms

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// adoptionTimeout is how long to wait for a host to adopt or release a domain.
const adoptionTimeout = time.Minute

func (a *app) adoptCommand() *cobra.Command {
	request := new(droverv1.AdoptRequest)
	var all bool
	command := &cobra.Command{
		Use:     "adopt HOST DOMAIN... | HOST --all",
		Short:   "Make VMs of running libvirt domains, without a restart",
		Long:    "drover get domains lists those that there are. drover release undoes it.",
		Example: "  drover adopt h1 --all --dry-run\n  drover adopt h1 db",
		Args:    cobra.MinimumNArgs(1),
	}
	flags, o := command.Flags(), env.OutputFlag(command)
	flags.BoolVar(&all, "all", false, "every running domain of the host")
	flags.StringVar(&request.Name, "name", "", "the VM's `name` (default: the domain's, as far as that is a valid one)")
	flags.BoolVar(&request.DryRun, "dry-run", false, "say what would stand in the way of each, and change nothing")
	command.RunE = a.Runs(func(ctx context.Context, args []string) (failures error) {
		host, domains := args[0], args[1:]
		if all == (len(domains) > 0) || request.GetName() != "" && len(domains) != 1 {
			return env.WrongCallf("name the domains or give --all, and with --name only one")
		}
		c, err := a.Connect()
		if err != nil {
			return err
		}
		if all {
			domains, err = a.runningDomains(ctx, c, host)
			if err != nil {
				return err
			}
		}
		for _, domain := range domains {
			one := &droverv1.AdoptRequest{Host: host, Domain: domain, Name: request.GetName(), DryRun: request.GetDryRun()}
			if err := a.adopt(ctx, o, one); err != nil {
				failures = errors.Join(failures, errors.New(apierror.Message(err)))
			}
		}
		return failures
	})
	return command
}

func (a *app) runningDomains(ctx context.Context, c *client.Client, name string) (domains []string, err error) {
	host, err := client.Get[*droverv1.Host](ctx, c, name)
	for _, domain := range host.GetStatus().GetForeignDomains() {
		if domain.GetRunning() {
			domains = append(domains, domain.GetName())
		} else {
			a.Notef("%s is not running, and is left as it is", domain.GetName())
		}
	}
	if err == nil && domains == nil {
		a.Notef("%s has no running domain to adopt", name)
	}
	return domains, err
}

func (a *app) adopt(ctx context.Context, o *env.Output, request *droverv1.AdoptRequest) error {
	response, err := a.Client.VMs.Adopt(ctx, request)
	if err != nil {
		return err
	}
	vm, done := response.GetVm(), "would be adopted"
	name := vm.GetMetadata().GetName()
	for _, warning := range response.GetWarnings() {
		a.Notef("warning: %s: %s", name, warning)
	}
	for _, obstacle := range vm.GetStatus().GetAdoption().GetObstacles() {
		a.Notef("warning: %s cannot migrate: %s", name, obstacle)
	}
	if !request.GetDryRun() {
		done, err = "adopted", a.awaitHost(ctx, name, func(now *droverv1.VirtualMachine) bool {
			return now == nil || now.GetStatus().GetAdoption().GetComplete()
		})
	}
	switch {
	case err != nil:
		return err
	case o.Structured():
		return a.WriteMessage(o, vm)
	default:
		a.Printf("%s %s from the domain %s on %s", env.ReferenceTo(vm), done, request.GetDomain(), request.GetHost())
		return nil
	}
}

// awaitHost waits until done returns true for a VM. done is given nil if the VM is gone.
func (a *app) awaitHost(ctx context.Context, name string, done func(*droverv1.VirtualMachine) bool) error {
	ctx, cancel := env.WithTimeout(ctx, adoptionTimeout)
	defer cancel()
	var vm *droverv1.VirtualMachine
	err := a.Client.WaitFor(ctx, state.KindVM, name, func(typed object.Typed) (bool, error) {
		vm, _ = typed.(*droverv1.VirtualMachine)
		return done(vm), nil
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w waiting for the host of %s, which goes on trying: %s", context.Cause(ctx), name, vm.GetStatus().GetMessage())
	}
	return err
}

func (a *app) releaseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "release VM...",
		Short:   "Hand VMs back to libvirt as persistent domains, and forget them",
		Example: "  drover release db",
		Args:    cobra.MinimumNArgs(1),
	}
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		names, err := a.ExistingNames(ctx, state.KindVM, args)
		if err != nil {
			return err
		}
		var released []env.Outcome
		for _, name := range names {
			response, err := a.Client.VMs.Release(ctx, &droverv1.ReleaseRequest{Vm: name})
			if err == nil {
				err = a.awaitHost(ctx, name, func(vm *droverv1.VirtualMachine) bool { return vm == nil })
			}
			if err != nil {
				return err
			}
			for _, cdrom := range response.GetVm().GetSpec().GetCdroms() {
				if cdrom.GetImage() != "" {
					a.Notef("warning: %s still has the image %s in a drive; eject it before you delete that", name, cdrom.GetImage())
				}
			}
			a.Sayf(o, "%s released to libvirt on %s", env.Reference(state.KindVM, name), response.GetVm().GetStatus().GetHost())
			released = append(released, env.OutcomeOf(state.KindVM, name, "released"))
		}
		return a.WriteOutcomes(o, released...)
	})
	return command
}
