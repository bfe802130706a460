package interop

import (
	"context"
	"encoding/json"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (a *app) inventoryCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "inventory [--list | --host VM]",
		Short: "Print the VMs as a dynamic inventory for Ansible",
		Long: "The VMs are grouped as label_KEY_VALUE, group_NAME, host_NAME and phase_PHASE. ansible_host is the first address\n" +
			"that a guest's agent reports. Give Ansible an executable script that runs: exec drover inventory \"$@\"",
		Example: "  drover inventory --list\n  drover inventory -l app=api --field-selector status.phase=Running",
		Args:    cobra.NoArgs,
	}
	flags, o, request := command.Flags(), env.OutputFlag(command), &droverv1.ListRequest{Kind: state.KindVM}
	flags.Bool("list", true, "print every group, and the variables of every VM")
	name := flags.String("host", "", "print only the variables of this `VM`")
	flags.StringVarP(&request.LabelSelector, "selector", "l", "", "list only the VMs with these labels, such as app=api")
	flags.StringVar(&request.FieldSelector, "field-selector", "", "list only the VMs with these fields, such as status.phase=Running")
	command.MarkFlagsMutuallyExclusive("list", "host")
	command.RunE = a.RunsWith(func(ctx context.Context, c *client.Client, _ []string) error {
		if flags.Changed("host") {
			vm, err := client.Get[*droverv1.VirtualMachine](ctx, c, *name)
			if err != nil {
				return err
			}
			return env.WriteResult(a.Env, o, variablesOf(vm))
		}
		objects, err := c.List(ctx, request)
		if err != nil {
			return err
		}
		all := newInventory()
		for _, typed := range objects {
			vm, _ := typed.(*droverv1.VirtualMachine)
			all.add(vm)
		}
		for _, group := range slices.Sorted(maps.Keys(all.meanings)) {
			if meanings := all.meanings[group]; len(meanings) > 1 {
				a.Notef("warning: the group %s stands for %s alike", group, spelling.List(meanings, "and"))
			}
		}
		return env.WriteResult(a.Env, o, all)
	})
	return command
}

// variables is what Ansible knows of a VM. Ansible evaluates any value as a template, so none may hold free text. That rules out
// annotations.
type variables struct {
	AnsibleHost string            `json:"ansible_host,omitempty"`
	Addresses   []string          `json:"drover_addresses"`
	Labels      map[string]string `json:"drover_labels"`
	Group       string            `json:"drover_group"`
	Host        string            `json:"drover_host"`
	Phase       string            `json:"drover_phase"`
	UID         string            `json:"drover_uid"`
}

func variablesOf(vm *droverv1.VirtualMachine) variables {
	v := variables{
		Addresses: []string{}, Labels: map[string]string{}, Group: vm.GetSpec().GetGroup(), UID: vm.GetMetadata().GetUid(),
		Host: vm.GetStatus().GetHost(), Phase: spelling.Of(vm.GetStatus().GetPhase()),
	}
	maps.Copy(v.Labels, vm.GetMetadata().GetLabels())
	for _, text := range vm.GetStatus().GetAddresses() {
		// The addresses are the guest's word, and the zone of one could be any text.
		if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
			v.Addresses = append(v.Addresses, address.String())
		}
	}
	if len(v.Addresses) > 0 {
		v.AnsibleHost = v.Addresses[0]
	}
	return v
}

// inventory is the answer to --list.
type inventory struct {
	variables map[string]variables
	members   map[string][]string
	// meanings has what each group stands for. That is several things if they differ only in punctuation.
	meanings map[string][]string
}

func newInventory() inventory {
	return inventory{map[string]variables{}, map[string][]string{"all": {}}, map[string][]string{}}
}

func (all inventory) add(vm *droverv1.VirtualMachine) {
	name, v := vm.GetMetadata().GetName(), variablesOf(vm)
	all.variables[name] = v
	all.members["all"] = append(all.members["all"], name)
	for _, key := range slices.Sorted(maps.Keys(v.Labels)) {
		all.join(name, "label", key+"="+v.Labels[key])
	}
	all.join(name, "group", v.Group)
	all.join(name, "host", v.Host)
	all.join(name, "phase", strings.ToLower(v.Phase))
}

// notInGroupName matches what Ansible does not allow. The prefix keeps a name from beginning with a digit, and from being that of a
// VM or of one of Ansible's own groups.
var notInGroupName = regexp.MustCompile(`\W`)

func (all inventory) join(vm, prefix, meaning string) {
	if meaning == "" {
		return
	}
	group := prefix + "_" + notInGroupName.ReplaceAllString(meaning, "_")
	if members := all.members[group]; len(members) == 0 || members[len(members)-1] != vm {
		all.members[group] = append(members, vm)
	}
	if !slices.Contains(all.meanings[group], meaning) {
		all.meanings[group] = append(all.meanings[group], meaning)
	}
}

// MarshalJSON writes the format of Ansible's inventory scripts. With _meta, Ansible does not call the script again for each VM.
func (all inventory) MarshalJSON() ([]byte, error) {
	type entry struct {
		Hosts     []string             `json:"hosts,omitzero"`
		Variables map[string]variables `json:"hostvars,omitzero"`
	}
	entries := map[string]entry{"_meta": {Variables: all.variables}}
	for group, members := range all.members {
		entries[group] = entry{Hosts: members}
	}
	return json.Marshal(entries)
}
