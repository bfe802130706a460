package storage

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) backupCommand() *cobra.Command {
	command := env.Parent("backup", "Make, list, verify and restore backups of VMs",
		a.createBackupCommand(), a.listBackupsCommand(), a.verifyCommand(), a.restoreCommand(), a.scanCommand())
	command.Long = "drover delete backup deletes one, and a BackupPolicy makes and deletes them on a schedule."
	return command
}

func (a *app) createBackupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create VM --pool POOL",
		Short: "Write a VM's manifest and disks to a pool",
		Long: "The first backup in a pool is a full one. Later ones hold only what has changed on qcow2 disks,\n" +
			"and say why if a disk is copied in full.",
		Example: "  drover backup create web --pool vault",
		Args:    cobra.ExactArgs(1),
	}
	f, request := newWorkFlags(command).withBandwidth(command), new(droverv1.CreateBackupRequest)
	command.Flags().StringVar(&request.Pool, "pool", "", "the `name` of a pool that is a directory")
	command.Flags().StringVar(&request.Name, "name", "", "the backup's `name` (default: the VM's, and the time)")
	command.Flags().BoolVar(&request.Full, "full", false, "base it on no earlier backup")
	cobra.CheckErr(command.MarkFlagRequired("pool"))
	command.RunE = a.Runs(func(ctx context.Context, args []string) (err error) {
		request.Bandwidth = f.bandwidth
		request.Vm, err = env.ParseName(state.KindVM, args)
		if err != nil {
			return err
		}
		backup, err := a.createBackup(ctx, request, f.wait)
		switch status := backup.GetStatus(); {
		case err != nil:
			return err
		case f.output.Structured():
			return a.WriteMessage(f.output, backup)
		case !f.wait:
			a.Printf("%s begun; drover backup list shows the progress", env.ReferenceTo(backup))
		default:
			a.Printf("%s created: %s, %s", env.ReferenceTo(backup), env.BackupKind(backup), env.Size(status.GetBytes()))
		}
		return nil
	})
	return command
}

func (a *app) createBackup(ctx context.Context, request *droverv1.CreateBackupRequest, wait bool) (*droverv1.Backup, error) {
	c, err := a.ConnectFor(ctx, state.KindBackup)
	if err != nil {
		return nil, err
	}
	steady := context.WithoutCancel(ctx) // FollowWork turns Ctrl-C into a cancellation
	response, err := c.Backups.CreateBackup(steady, request)
	if err != nil || !wait {
		return response.GetBackup(), err
	}
	meta := response.GetBackup().GetMetadata()
	vm, err := client.Get[*droverv1.VirtualMachine](steady, c, request.GetVm())
	if err == nil {
		_, err = a.FollowWork(ctx, vm, meta.GetUid(), "back up "+request.GetVm())
	}
	if err != nil {
		return nil, err
	}
	backup, err := client.Get[*droverv1.Backup](steady, c, meta.GetName())
	if why := backup.GetStatus().GetMessage(); why != "" {
		a.Notef("%s", why)
	}
	return backup, err
}

func (a *app) listBackupsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "list [VM]",
		Aliases: []string{"ls"},
		Short:   "List the backups of a VM, or of all, oldest first",
		Example: "  drover backup list web",
		Args:    cobra.MaximumNArgs(1),
	}
	o := env.ListFlags(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		c, err := a.ConnectFor(ctx, state.KindBackup)
		if err != nil {
			return err
		}
		all, err := c.List(ctx, &droverv1.ListRequest{Kind: state.KindBackup})
		if err != nil {
			return err
		}
		all = slices.DeleteFunc(all, func(typed object.Typed) bool {
			backup, _ := typed.(*droverv1.Backup)
			return len(args) == 1 && backup.GetSpec().GetVm() != strings.TrimPrefix(args[0], "vm/")
		})
		slices.SortStableFunc(all, func(x, y object.Typed) int {
			return x.GetMetadata().GetCreationTimestamp().AsTime().Compare(y.GetMetadata().GetCreationTimestamp().AsTime())
		})
		if o.Structured() {
			return a.WriteList(o, all)
		}
		t := env.NewTable("NAME", "VM", "PHASE", "POOL", "KIND", "STORED", "AGE", "NOTE")
		for _, typed := range all {
			b, _ := typed.(*droverv1.Backup)
			t.Add(b.GetMetadata().GetName(), b.GetSpec().GetVm(), spelling.Of(b.GetStatus().GetPhase()), b.GetSpec().GetPool(),
				cmp.Or(env.BackupKind(b), "-"), env.Size(b.GetStatus().GetBytes()), env.Age(b.GetMetadata().GetCreationTimestamp()), env.BackupNote(b))
		}
		return a.WriteTable(o, t, 0)
	})
	return command
}

func (a *app) verifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "verify BACKUP",
		Short:   "Read a backup and those that it is based on, and compare them with their checksums",
		Example: "  drover backup verify web-20260101-020000",
		Args:    cobra.ExactArgs(1),
	}
	o := env.OutputFlag(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		name, err := env.ParseName(state.KindBackup, args)
		if err != nil {
			return err
		}
		backup, err := a.verify(ctx, name)
		if err != nil {
			return err
		} else if o.Structured() {
			return a.WriteMessage(o, backup)
		}
		a.Printf("%s is whole", env.ReferenceTo(backup))
		return nil
	})
	return command
}

func (a *app) verify(ctx context.Context, name string) (*droverv1.Backup, error) {
	c, err := a.ConnectFor(ctx, state.KindBackup)
	if err != nil {
		return nil, err
	}
	in, err := c.Backups.VerifyBackup(ctx, &droverv1.VerifyBackupRequest{Backup: name})
	if err != nil {
		return nil, err
	}
	bar := a.NewWorkBar(name)
	defer bar.Close()
	for {
		update, err := in.Recv()
		if err != nil || update.GetBackup() != nil {
			return update.GetBackup(), err
		}
		bar.Show(update.GetProgress())
	}
}

func (a *app) restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore BACKUP [--as NEW-VM]",
		Short: "Make a stopped VM from a backup",
		Long: "With --as, the VM gets a UUID and MAC addresses of its own, and can run beside the original. Without it,\n" +
			"the VM comes back as it was, and must not exist. A backup that the cluster does not know is looked for in the pools.",
		Example: "  drover backup restore web-20260101-020000 --as web-restored",
		Args:    cobra.ExactArgs(1),
	}
	f, request := newWorkFlags(command).withBandwidth(command).withHost(command), new(droverv1.RestoreBackupRequest)
	command.Flags().StringVar(&request.Name, "as", "", "the `name` of the new VM")
	command.Flags().StringVar(&request.Pool, "pool", "", "the `name` of the pool for its volumes (default: those that they were in)")
	command.RunE = a.Runs(func(ctx context.Context, args []string) (err error) {
		request.Bandwidth, request.Host, request.RequestId = f.bandwidth, f.host, uuid.NewString()
		request.Backup, err = env.ParseName(state.KindBackup, args)
		if err != nil {
			return err
		} else if command.Flags().Changed("as") && request.GetName() == "" {
			return env.WrongCallf("--as needs a name")
		}
		c, err := a.ConnectFor(ctx, state.KindBackup)
		if err != nil {
			return err
		}
		response, err := c.Backups.RestoreBackup(context.WithoutCancel(ctx), request)
		for _, warning := range response.GetWarnings() {
			a.Notef("warning: %s", warning)
		}
		if err == nil && f.wait {
			_, err = a.FollowWork(ctx, response.GetVm(), request.GetRequestId(), "restore the backup "+request.GetBackup())
		}
		if err != nil {
			return err
		}
		return a.report(ctx, response.GetVm().GetMetadata().GetName(), f.wait, f, "restored from %s, and stopped", request.GetBackup())
	})
	return command
}

func (a *app) scanCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "scan [POOL]",
		Short:   "Add the backups that are in the pools and that this cluster does not know",
		Example: "  drover backup scan vault",
		Args:    cobra.MaximumNArgs(1),
	}
	o := env.OutputFlag(command)
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, args []string) error {
		response, err := c.Backups.ScanBackups(ctx, &droverv1.ScanBackupsRequest{Pool: strings.Join(args, "")})
		if err != nil {
			return err
		} else if o.Structured() {
			return a.WriteMessage(o, response)
		}
		for _, warning := range response.GetWarnings() {
			a.Notef("warning: %s", warning)
		}
		for _, name := range response.GetAdded() {
			a.Printf("%s added", env.Reference(state.KindBackup, name))
		}
		if len(response.GetAdded()) == 0 {
			a.Notef("Nothing new found.")
		}
		return nil
	})
	return command
}
