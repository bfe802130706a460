package storage

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const aboutDisk = "DISK is a drive such as vda, the name of a volume, or POOL/VOLUME."

func (a *app) diskCommand() *cobra.Command {
	return env.Parent("disk", "Grow, move, attach and detach disks, whether the VM runs or not",
		a.growCommand(), a.moveCommand(), a.attachCommand(), a.detachCommand())
}

func (a *app) growCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "grow VM DISK SIZE",
		Aliases: []string{"resize"},
		Short:   "Make a disk larger",
		Long:    aboutDisk + " The guest has to grow its own partitions.",
		Example: "  drover disk grow web vda 40Gi",
		Args:    cobra.ExactArgs(3),
	}
	f := newWorkFlags(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		if _, err := quantity.ParseBytes(args[2]); err != nil {
			return env.WrongCallf("%w", err)
		}
		grow := &droverv1.OperationAction_GrowDisk{GrowDisk: &droverv1.GrowDiskAction{Disk: args[1], Size: args[2]}}
		return a.workAndReport(ctx, args[0], &droverv1.OperationAction{Kind: grow}, f, "%s has %s", args[1], args[2])
	})
	return command
}

func formatFlag(command *cobra.Command, usage string) func() (droverv1.DiskFormat, error) {
	word := command.Flags().String("format", "", usage)
	return func() (format droverv1.DiskFormat, err error) {
		if err := env.ParseEnum(&format, *word); err != nil {
			return 0, env.WrongCallf("--format: %w", err)
		}
		return format, nil
	}
}

func (a *app) moveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "move VM DISK POOL",
		Short:   "Move a disk and its snapshots to another pool",
		Long:    aboutDisk + " The old volume is removed once the new one has all of the data.",
		Example: "  drover disk move web vda nfs --bandwidth 200Mi",
		Args:    cobra.ExactArgs(3),
	}
	f, formatGiven := newWorkFlags(command).withBandwidth(command).withHost(command), formatFlag(command, "convert it to raw or qcow2")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		format, err := formatGiven()
		if err != nil {
			return err
		}
		move := &droverv1.OperationAction_MoveDisk{MoveDisk: &droverv1.MoveDiskAction{Disk: args[1], Pool: args[2], Format: format}}
		return a.workAndReport(ctx, args[0], &droverv1.OperationAction{Kind: move}, f, "%s is in the pool %s", args[1], args[2])
	})
	return command
}

func (a *app) attachCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "attach VM POOL/VOLUME",
		Short:   "Give a VM a new disk, or a volume that exists",
		Example: "  drover disk attach web nfs/web-data.qcow2 --size 100Gi --format qcow2\n  drover disk attach web nfs/old.raw",
		Args:    cobra.ExactArgs(2),
	}
	attach := new(droverv1.AttachDiskAction)
	f, formatGiven := newWorkFlags(command).withHost(command), formatFlag(command, "raw or qcow2 (default raw); it is never guessed")
	command.Flags().StringVar(&attach.Size, "size", "", "make the volume with this `size` if it is not there")
	command.Flags().StringVar(&attach.Image, "image", "", "make the volume from the image of this `name` if it is not there")
	bus := command.Flags().String("bus", "", "virtio, scsi or sata (default virtio)")
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		if err := env.ParseEnum(&attach.Bus, *bus); err != nil {
			return env.WrongCallf("--bus: %w", err)
		}
		volume, errVolume := env.ParseVolume(args[1])
		format, err := formatGiven()
		if err := cmp.Or(errVolume, err); err != nil {
			return err
		}
		attach.Pool, attach.Volume, attach.Format = volume.GetPool(), volume.GetVolume(), format
		if f.host == "" && attach.GetSize()+attach.GetImage() == "" {
			f.host = a.hostOfOrphan(ctx, volume)
		}
		action := &droverv1.OperationAction{Kind: &droverv1.OperationAction_AttachDisk{AttachDisk: attach}}
		return a.workAndReport(ctx, args[0], action, f, "%s is attached", args[1])
	})
	return command
}

// hostOfOrphan returns the only host that has a volume in its local pool, or "".
func (a *app) hostOfOrphan(ctx context.Context, volume *droverv1.Volume) string {
	found, _ := a.ListVolumes(ctx, &droverv1.ListVolumesRequest{Pool: volume.GetPool(), Name: volume.GetVolume()}) // the attachment reports it
	if len(found.GetItems()) != 1 {
		return ""
	}
	return found.GetItems()[0].GetHost()
}

func (a *app) detachCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "detach VM DISK",
		Short:   "Take a disk from a VM, and keep its volume",
		Long:    aboutDisk + " Unmount it in the guest first.",
		Example: "  drover disk detach web vdb",
		Args:    cobra.ExactArgs(2),
	}
	f := newWorkFlags(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		detach := &droverv1.OperationAction_DetachDisk{DetachDisk: &droverv1.DetachDiskAction{Disk: args[1]}}
		return a.workAndReport(ctx, args[0], &droverv1.OperationAction{Kind: detach}, f, "%s is detached, and its volume is kept", args[1])
	})
	return command
}

func (a *app) discCommand() *cobra.Command {
	insert := &cobra.Command{
		Use:     "insert VM IMAGE|POOL/VOLUME",
		Aliases: []string{"change"},
		Short:   "Put a disc into a CD-ROM drive, in place of any that is there",
		Example: "  drover cdrom insert web installer",
		Args:    cobra.ExactArgs(2),
	}
	eject := &cobra.Command{Use: "eject VM", Short: "Empty a CD-ROM drive", Example: "  drover cdrom eject web", Args: cobra.ExactArgs(1)}
	for _, command := range []*cobra.Command{insert, eject} {
		f, change := newWorkFlags(command), new(droverv1.ChangeDiscAction)
		command.Flags().Uint32Var(&change.Drive, "drive", 0, "which of its CD-ROM drives, counted from 0")
		command.RunE = a.Runs(func(ctx context.Context, args []string) error {
			outcome := "is empty"
			if len(args) == 2 {
				outcome, change.Image = "holds "+args[1], args[1]
				if args[1] == "" || strings.Contains(args[1], "/") {
					volume, err := env.ParseVolume(args[1])
					if err != nil {
						return err
					}
					change.Image, change.Pool, change.Volume = "", volume.GetPool(), volume.GetVolume()
				}
			}
			action := &droverv1.OperationAction{Kind: &droverv1.OperationAction_ChangeDisc{ChangeDisc: change}}
			return a.workAndReport(ctx, args[0], action, f, "its CD-ROM drive %d %s", change.GetDrive(), outcome)
		})
	}
	return env.Parent("cdrom", "Change and eject discs, whether the VM runs or not", insert, eject)
}
