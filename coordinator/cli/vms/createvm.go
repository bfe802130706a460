package vms

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// vmFlags are the flags of drover create vm.
type vmFlags struct {
	spec                   *droverv1.VirtualMachineSpec
	disk                   *droverv1.Disk
	diskFormat             string
	labels                 map[string]string
	networks, cdroms, keys []string
	userData, netConfig    string
	restartPolicy          string
	dryRun                 bool
	hardware               *hardwareFlags
}

func (a *app) createVMCommand() *cobra.Command {
	f := &vmFlags{spec: new(droverv1.VirtualMachineSpec), disk: new(droverv1.Disk)}
	command := &cobra.Command{
		Use:   "vm NAME",
		Short: "Create a VM with one disk, from an image or blank",
		Example: "  drover create vm web --image debian-12 --disk-size 20Gi --memory 2Gi --ssh-key ~/.ssh/id_ed25519.pub\n" +
			"  drover create vm desktop --os windows --cdrom windows-11",
		Args: cobra.ExactArgs(1),
	}
	flags, o := command.Flags(), env.OutputFlag(command)
	flags.Uint32Var(&f.spec.Vcpus, "vcpus", 0, "virtual CPUs (default 1)")
	flags.StringVar(&f.spec.Memory, "memory", "", "the guest's memory, as a `size` (default 1Gi)")
	flags.StringVar(&f.spec.Flavor, "flavor", "", "a flavor's `name`, in place of those two")
	flags.StringVar(&f.spec.Group, "group", "", "the `name` of its group (default: none, or a tenant's only one)")
	flags.StringVar(&f.disk.Image, "image", "", "the `name` of the image to make the disk from")
	flags.StringVar(&f.disk.Size, "disk-size", "", "the disk's `size` (default: the image's)")
	flags.StringVar(&f.diskFormat, "disk-format", "", "raw or qcow2, which has incremental backups (default raw)")
	flags.StringVar(&f.disk.Pool, "pool", "", "the `name` of its pool (default: the only one, or the only shared one)")
	flags.StringArrayVar(&f.cdroms, "cdrom", nil, "an `image` for a CD-ROM drive")
	flags.StringArrayVar(&f.networks, "network", nil, "a network's `name`, or none (default: the only one)")
	flags.StringVar(&f.userData, "user-data", "", "a `file` for cloud-init")
	flags.StringVar(&f.netConfig, "network-config", "", "a `file` for cloud-init (default: DHCP)")
	flags.StringArrayVar(&f.keys, "ssh-key", nil, "a `file` of public keys, for the image's default user")
	f.hardware = addHardwareFlags(flags, f.spec, f.disk)
	flags.StringVar(&f.restartPolicy, "restart-policy", "", "Never (the default), OnFailure or Always")
	flags.BoolFunc("highly-available", "start it elsewhere if its host dies", func(value string) error {
		on, err := strconv.ParseBool(value)
		f.spec.HighlyAvailable = &on
		return err
	})
	flags.StringToStringVarP(&f.labels, "labels", "l", nil, "the VM's labels, as `KEY=VALUE,...`")
	flags.StringToStringVar(&f.spec.NodeSelector, "node-selector", nil, "labels that its host must have, as `KEY=VALUE,...`")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the manifest, and create nothing")
	command.MarkFlagsOneRequired("image", "disk-size", "cdrom")
	command.MarkFlagsMutuallyExclusive("user-data", "ssh-key")
	command.PreRunE = func(*cobra.Command, []string) error { return f.hardware.takeOS() } // before those groups are checked
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		if err := errors.Join(f.hardware.apply(), f.parse(), a.readCloudInit(f)); err != nil {
			return env.WrongCall(err)
		}
		vm, err := a.withDefaults(ctx, f, args[0])
		if err != nil {
			return err
		}
		for _, nic := range vm.GetSpec().GetInterfaces() {
			proto.Merge(nic, f.hardware.nic)
		}
		if violations := validate.Object(vm); len(violations) > 0 {
			return env.WrongCallf("%s", violations[0])
		}
		for _, disk := range vm.GetSpec().GetDisks() {
			if usual := state.VolumeNameFor(args[0], 0, disk.GetFormat()); disk.GetVolume() != usual {
				a.Notef("its disk is %s, as %s may be a deleted VM's; see drover get volumes", object.VolumeName(disk), usual)
			}
		}
		if f.hardware.isWindows() && f.spec.GetFlavor() != "" && len(f.hardware.topology) == 0 {
			a.Notef("Windows uses only one or two sockets, and each vCPU is one unless the flavor sets hw:cpu_sockets; see --cpu-topology")
		}
		if f.dryRun {
			o.Format = cmp.Or(o.Format, env.FormatYAML)
			return a.WriteMessage(o, vm)
		}
		return a.Create(ctx, o, vm)
	})
	return command
}

func (f *vmFlags) parse() error {
	for _, image := range f.cdroms {
		f.spec.Cdroms = append(f.spec.Cdroms, &droverv1.CDROM{Image: image})
	}
	if err := env.ParseEnum(&f.disk.Format, f.diskFormat); err != nil {
		return env.WrongCallf("--disk-format: %w", err)
	}
	if err := env.ParseEnum(&f.spec.RestartPolicy, f.restartPolicy); err != nil {
		return env.WrongCallf("--restart-policy: %w", err)
	}
	return nil
}

var defaultsQuery = env.Query[droverv1.VMDefaultsRequest, droverv1.VMDefaultsResponse]{
	Remote: droverv1.PlanningServiceClient.VMDefaults,
	Local: func(s *state.State, request *droverv1.VMDefaultsRequest) (*droverv1.VMDefaultsResponse, error) {
		return query.VMDefaults(s, tenancy.Scope{}, request)
	},
}

// withDefaults returns the complete VM. A dry run needs a cluster only if the flags leave the pool or the network open.
func (a *app) withDefaults(ctx context.Context, f *vmFlags, name string) (*droverv1.VirtualMachine, error) {
	hasDisk := f.disk.GetImage() != "" || f.disk.GetSize() != ""
	if hasDisk {
		f.spec.Disks = []*droverv1.Disk{f.disk}
	}
	for _, network := range f.networks {
		if network != "none" {
			f.spec.Interfaces = append(f.spec.Interfaces, &droverv1.Interface{Network: network})
		}
	}
	request := &droverv1.VMDefaultsRequest{
		Vm:        &droverv1.VirtualMachine{Metadata: &droverv1.ObjectMeta{Name: name, Labels: f.labels}, Spec: f.spec},
		NoNetwork: f.networks != nil,
	}
	if needsCluster := hasDisk && (f.disk.GetPool() == "" || !f.dryRun) || f.networks == nil; !needsCluster {
		response, err := defaultsQuery.Local(state.New(), request)
		return response.GetVm(), err
	}
	response, err := defaultsQuery.Ask(ctx, a.Env, new(env.Planning), request)
	return response.GetVm(), env.ForFlags(err, map[string]string{query.PoolField: "give --pool; ", query.NetworkField: "give --network; "})
}
