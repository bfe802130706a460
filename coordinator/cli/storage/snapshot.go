package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) snapshotCommand() *cobra.Command {
	command := env.Parent("snapshot", "Take, list, revert to and delete snapshots of a VM's disks",
		a.createSnapshotCommand(), a.listSnapshotsCommand(), a.revertCommand(), a.deleteSnapshotCommand())
	command.Long = "A snapshot has all of a VM's disks and its UEFI variables at one instant, and not its memory.\n" +
		"For snapshots of the control plane, see drover cluster snapshot."
	return command
}

// vmAndSnapshot accepts VM and NAME. One argument alone may be meant for the control plane's commands, which take a file.
func vmAndSnapshot(instead string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) != 2 {
			return errors.New("name a VM and one of its snapshots" + instead)
		}
		return nil
	}
}

func (a *app) createSnapshotCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "create VM NAME",
		Short:   "Take a snapshot",
		Example: "  drover snapshot create web before-upgrade",
		Args:    vmAndSnapshot("; to save the control plane, run drover cluster snapshot save FILE"),
	}
	f := newWorkFlags(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		create := &droverv1.OperationAction_CreateSnapshot{CreateSnapshot: &droverv1.CreateSnapshotAction{Name: args[1]}}
		return a.workAndReport(ctx, args[0], &droverv1.OperationAction{Kind: create}, f, "snapshot %s taken", args[1])
	})
	return command
}

func (a *app) revertCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "revert VM NAME",
		Short:   "Discard all that a VM has written since a snapshot",
		Long:    "A guest that is running has its power cut, and is started again afterwards. Every snapshot is kept.",
		Example: "  drover snapshot revert web before-upgrade",
		Args:    vmAndSnapshot("; to restore the control plane, run drover cluster snapshot restore FILE"),
	}
	f, yes := newWorkFlags(command), command.Flags().BoolP("yes", "y", false, "do not ask")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		vm, err := a.getVM(ctx, args[0])
		if err != nil {
			return err
		}
		name, snapshots := vm.GetMetadata().GetName(), vm.GetStatus().GetStorage().GetSnapshots()
		i := slices.IndexFunc(snapshots, func(s *droverv1.DiskSnapshot) bool { return s.GetName() == args[1] })
		if i >= 0 { // the cluster says why not
			for _, disk := range vm.GetSpec().GetDisks() {
				if !slices.Contains(snapshots[i].GetVolumes(), object.VolumeName(disk)) {
					a.Notef("warning: %s is not in the snapshot, and stays as it is", object.VolumeName(disk))
				}
			}
			loss := fmt.Sprintf("all that %s has written since %s", name, env.Timestamp(snapshots[i].GetTime()))
			if !*yes && !a.Ask(ctx, "This cuts the guest's power, and discards "+loss+". Go ahead?") {
				return errors.New("it would discard " + loss + "; answer yes, or give --yes")
			}
		}
		revert := &droverv1.OperationAction_RevertSnapshot{RevertSnapshot: &droverv1.RevertSnapshotAction{Name: args[1]}}
		done, err := a.work(ctx, name, &droverv1.OperationAction{Kind: revert}, f)
		if done && vm.GetStatus().GetHost() != "" {
			err = a.awaitBoot(ctx, name)
		}
		if err != nil {
			return err
		}
		return a.report(ctx, name, done, f, "reverted to %s", args[1])
	})
	return command
}

func (a *app) awaitBoot(ctx context.Context, vm string) error {
	ctx, cancel := env.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if err := a.WaitFor(ctx, state.KindVM, vm, env.Goal{Phase: spelling.Of(vmctl.Running)}); err != nil {
		return fmt.Errorf("it has been reverted, but is not running again: %s", a.ExplainError(err))
	}
	return nil
}

func (a *app) getVM(ctx context.Context, arg string) (*droverv1.VirtualMachine, error) {
	name, errName := env.ParseName(state.KindVM, []string{arg})
	if errName != nil {
		return nil, errName
	}
	c, err := a.Connect()
	if err != nil {
		return nil, err
	}
	return client.Get[*droverv1.VirtualMachine](ctx, c, name)
}

func (a *app) deleteSnapshotCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "delete VM NAME | VM --all",
		Short:   "Delete a snapshot, and free its space",
		Example: "  drover snapshot delete web before-upgrade",
		Args:    cobra.RangeArgs(1, 2),
	}
	f, all := newWorkFlags(command).withBandwidth(command), command.Flags().Bool("all", false, "delete every snapshot of the VM")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		if *all == (len(args) == 2) {
			return env.WrongCallf("name one of the VM's snapshots, or give --all")
		}
		deletion, outcome := &droverv1.DeleteSnapshotAction{All: true}, "all snapshots deleted"
		if !*all {
			deletion, outcome = &droverv1.DeleteSnapshotAction{Name: args[1]}, "snapshot "+args[1]+" deleted"
		}
		action := &droverv1.OperationAction{Kind: &droverv1.OperationAction_DeleteSnapshot{DeleteSnapshot: deletion}}
		return a.workAndReport(ctx, args[0], action, f, "%s", outcome)
	})
	return command
}

type listedSnapshot struct {
	VM       string    `json:"vm"`
	Name     string    `json:"name"`
	Time     time.Time `json:"time"`
	Volumes  []string  `json:"volumes"`
	Deleting bool      `json:"deleting,omitempty"`
}

func (a *app) listSnapshotsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "list [VM...]",
		Aliases: []string{"ls"},
		Short:   "List the snapshots of some VMs, or of all",
		Example: "  drover snapshot list web",
	}
	o := env.ListFlags(command, env.FormatName)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		names, err := env.ParseNames(state.KindVM, args)
		var vms []object.Typed
		if err == nil && len(names) > 0 {
			vms, err = a.GetNamed(ctx, state.KindVM, names)
		} else if err == nil {
			vms, err = c.List(ctx, &droverv1.ListRequest{Kind: state.KindVM})
		}
		if err != nil {
			return err
		}
		result := struct {
			Items []listedSnapshot `json:"items"`
		}{[]listedSnapshot{}}
		t := env.NewTable("VM", "NAME", "TAKEN", "VOLUMES", "NOTE")
		for _, typed := range vms {
			vm, _ := typed.(*droverv1.VirtualMachine)
			for _, s := range vm.GetStatus().GetStorage().GetSnapshots() {
				name := vm.GetMetadata().GetName()
				result.Items = append(result.Items, listedSnapshot{name, s.GetName(), s.GetTime().AsTime(), s.GetVolumes(), s.GetDeleting()})
				note := map[bool]string{true: "not whole; it can only be deleted"}[s.GetDeleting()]
				t.Add(name, s.GetName(), env.Timestamp(s.GetTime()), spelling.Some(s.GetVolumes(), 3), note)
			}
		}
		if o.Structured() {
			return env.WriteResult(a.Env, o, result)
		}
		t.SortBy(0)
		return a.WriteTable(o, t, 1)
	})
	return command
}

func (a *app) cloneCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "clone VM NEW-VM",
		Short:   "Make a stopped copy of a VM, with its own disks, UUID and MAC addresses",
		Example: "  drover clone web web-test\n  drover clone web web-old --snapshot before-upgrade",
		Args:    cobra.ExactArgs(2),
	}
	f, clone := newWorkFlags(command).withBandwidth(command).withHost(command), new(droverv1.CloneAction)
	command.Flags().StringVar(&clone.Snapshot, "snapshot", "", "copy the snapshot of this `name`, and not the disks as they are")
	command.Flags().StringVar(&clone.Pool, "pool", "", "the `name` of the pool for the copies (default: that of each disk)")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		clone.Name = args[1]
		done, err := a.work(ctx, args[0], &droverv1.OperationAction{Kind: &droverv1.OperationAction_Clone{Clone: clone}}, f)
		if err != nil {
			return err
		}
		if source, _ := a.getVM(ctx, args[0]); source.GetStatus().GetAdoption() != nil {
			a.Notef("warning: %s", vmctl.AdoptedCopyWarning)
		}
		return a.report(ctx, args[1], done, f, "cloned from %s, and stopped", args[0])
	})
	return command
}
