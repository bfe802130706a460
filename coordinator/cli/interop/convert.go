package interop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/convert"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
)

func (a *app) convertCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "convert -f FILE|DIR|-",
		Short: "Turn KubeVirt's manifests into Drover's",
		Long: "Convert needs no cluster. It names on standard error every field that it leaves out, and every name that it assumes.\n" +
			"Give it the instancetypes, preferences, DataVolumes and Secrets that the VMs refer to as well.",
		Example: "  drover convert -f vm.yaml --pool shared --network lan > drover.yaml\n" +
			"  drover convert -f exported/ --pool ceph-rbd=rbd --network vlan-20=dmz --image fedora-40=fedora",
		Args: cobra.NoArgs,
	}
	files, o := env.ManifestFlags(command), env.OutputFlag(command)
	cobra.CheckErr(command.MarkFlagRequired("filename"))
	names := func(flag, usage string, check func(from, to string) error) convert.Names {
		given := convert.Names{}
		command.Flags().Func(flag, usage, func(text string) error { return addName(given, text, check) })
		return given
	}
	converter := &convert.Converter{
		Pools: names("pool", "the pool for every disk, or for those of a storage class, as `[CLASS=]POOL` (default "+convert.DefaultPool+")",
			checkPlainName),
		Networks: names("network", "the network for the pod network (default "+convert.DefaultNetwork+
			"), or for one of Multus (default: its own name), as `[MULTUS=]NETWORK`", checkPlainName),
		Images: names("image", "the image for every source, or for one, as `[SOURCE=]IMAGE` (default: the last part of the source)",
			func(_, name string) error { return firstOf(validate.Name("", name)) }),
		PCIDevices: names("pci-device", "the device for a GPU's or a host device's deviceName, as `NAME=VENDOR:DEVICE`", checkPCIDevice),
	}
	command.RunE = a.Runs(func(context.Context, []string) error {
		if err := a.EachManifest(*files, converter.Add); err != nil {
			return env.WrongCall(err)
		}
		objects, notes, err := converter.Convert()
		if err != nil {
			return env.WrongCall(err)
		}
		a.PrintNotes(notes)
		return a.writeManifests(o, objects)
	})
	return command
}

// addName reads [FROM=]TO. It splits at the last "=", as a URL may have some.
func addName(names convert.Names, text string, check func(from, to string) error) error {
	i := strings.LastIndexByte(text, '=')
	from, to := text[:max(i, 0)], text[i+1:]
	if before := names[from]; before != "" && before != to {
		return fmt.Errorf("%s is %s already", cmp.Or(from, "the default"), before)
	}
	names[from] = to
	return check(from, to)
}

func checkPlainName(_, name string) error {
	if !object.IsPlainName(name) {
		return errors.New("a name has up to 128 letters, digits, '.', '_' and '-', and starts with a letter or digit")
	}
	return nil
}

func checkPCIDevice(name, device string) error {
	if name == "" {
		return errors.New("give NAME=VENDOR:DEVICE")
	}
	return firstOf(validate.PCIDevice("", device))
}

func firstOf(violations validate.Violations) error {
	if len(violations) > 0 {
		return errors.New(violations[0].Message)
	}
	return nil
}

// writeManifests writes YAML documents or, as drover get does in JSON, one object or a List.
func (a *app) writeManifests(o *env.Output, objects []object.Typed) error {
	if len(objects) == 0 {
		return env.WrongCallf("nothing was converted, as no file has a VirtualMachine or a VirtualMachineInstance of KubeVirt's")
	}
	o.Format = cmp.Or(o.Format, env.FormatYAML)
	if o.Format != env.FormatYAML && len(objects) > 1 {
		return a.WriteList(o, objects)
	}
	for _, typed := range objects {
		if err := a.WriteMessage(o, typed); err != nil {
			return err
		}
	}
	return nil
}
