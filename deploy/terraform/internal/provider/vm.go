package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// hiddenSecret is what a viewer sees in place of cloud-init's files.
const hiddenSecret = "(hidden)"

// vmResource is drover_vm. It has an attribute for each field of a VM's spec.
type vmResource struct{ cluster }

var (
	_ resource.ResourceWithConfigure      = (*vmResource)(nil)
	_ resource.ResourceWithImportState    = (*vmResource)(nil)
	_ resource.ResourceWithValidateConfig = (*vmResource)(nil)
)

func (*vmResource) Metadata(_ context.Context, _ resource.MetadataRequest, response *resource.MetadataResponse) {
	response.TypeName = "drover_vm"
}

func (*vmResource) Schema(_ context.Context, _ resource.SchemaRequest, response *resource.SchemaResponse) {
	all := withMetadata(attributesOf((*droverv1.VirtualMachineSpec)(nil).ProtoReflect().Descriptor()))
	all["uid"] = stable("The UUID of its domain.")
	all["addresses"] = schema.ListAttribute{
		Computed: true, ElementType: types.StringType, Description: "The IP addresses that the guest's agent reports.",
	}
	all["wait_for_address"] = schema.BoolAttribute{Optional: true, Description: "Wait until the guest's agent reports an address."}
	all["delete_disks"] = schema.BoolAttribute{Optional: true, Description: "Delete its disks with it. Default: they are kept."}
	all["timeout"] = schema.StringAttribute{Optional: true, Description: "How long to wait for a change to take effect. Default: 10m."}
	response.Schema = schema.Schema{Description: "A VirtualMachine. The cluster chooses its host, and may move it.", Attributes: all}
}

// vmOf returns the VM that a configuration, a plan or a state describes.
func vmOf(value tftypes.Value) (*droverv1.VirtualMachine, error) {
	meta, spec, status := new(droverv1.ObjectMeta), new(droverv1.VirtualMachineSpec), new(droverv1.VirtualMachineStatus)
	given, vm := as[attributes](value), &droverv1.VirtualMachine{Metadata: meta, Spec: spec, Status: status}
	err := errors.Join(fill(meta, given), fill(spec, given), fill(status, attributes{"addresses": given["addresses"]}))
	// These two are as the cluster would store them.
	for _, nic := range vm.GetSpec().GetInterfaces() {
		if mac, err := net.ParseMAC(nic.GetMac()); err == nil {
			nic.Mac = mac.String()
		}
	}
	if vm.GetSpec().GetMaxPause().AsDuration() == 0 {
		vm.Spec.MaxPause = nil
	}
	return vm, err
}

// valueOf returns a VM as the resource's value. The attributes that only the provider has are those of another value.
func valueOf(vm *droverv1.VirtualMachine, other tftypes.Value) tftypes.Value {
	kind, _ := other.Type().(tftypes.Object)
	all := maps.Clone(as[attributes](other))
	maps.Copy(all, render(vm.GetMetadata().ProtoReflect(), kind))
	maps.Copy(all, render(vm.GetSpec().ProtoReflect(), kind))
	addresses := []tftypes.Value{} // not null, so that length() and try() work on a guest without any
	for _, address := range vm.GetStatus().GetAddresses() {
		addresses = append(addresses, tftypes.NewValue(tftypes.String, address))
	}
	all["id"], all["addresses"] = all["name"], tftypes.NewValue(kind.AttributeTypes["addresses"], addresses)
	return tftypes.NewValue(kind, all)
}

func timeoutOf(value tftypes.Value) (time.Duration, error) {
	text := cmp.Or(as[string](as[attributes](value)["timeout"]), defaultTimeout.String())
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout <= 0 {
		return 0, fmt.Errorf("timeout: %q is not a duration such as 30s or 1h30m", text)
	}
	return timeout, nil
}

// ValidateConfig finds at plan time what the cluster would refuse. Terraform calls it again once every value is known.
func (*vmResource) ValidateConfig(_ context.Context, request resource.ValidateConfigRequest, response *resource.ValidateConfigResponse) {
	if !request.Config.Raw.IsFullyKnown() {
		return
	}
	vm, errVM := vmOf(request.Config.Raw)
	_, errTimeout := timeoutOf(request.Config.Raw)
	if !failed(&response.Diagnostics, "Invalid VM", errors.Join(errVM, errTimeout)) {
		for _, violation := range validate.Object(vm) {
			response.Diagnostics.AddError("Invalid VM", violation.String())
		}
	}
}

func (r *vmResource) Create(ctx context.Context, request resource.CreateRequest, response *resource.CreateResponse) {
	r.carryOut(ctx, request.Plan.Raw, create, &response.State, &response.Diagnostics)
}

func (r *vmResource) Update(ctx context.Context, request resource.UpdateRequest, response *resource.UpdateResponse) {
	r.carryOut(ctx, request.Plan.Raw, update, &response.State, &response.Diagnostics)
}

// carryOut applies a plan. Once the VM is stored it goes into the state, even if it then fails to start, so it is never lost track of.
func (r *vmResource) carryOut(ctx context.Context, plan tftypes.Value, mode applyMode, state *tfsdk.State, diagnostics *diag.Diagnostics) {
	wanted, errVM := vmOf(plan)
	timeout, errTimeout := timeoutOf(plan)
	if failed(diagnostics, "Invalid VM", errors.Join(errVM, errTimeout)) {
		return
	}
	stored, ok := r.store(ctx, wanted, mode, diagnostics).(*droverv1.VirtualMachine)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	seen, errWait := r.awaitVM(ctx, wanted, as[bool](as[attributes](plan)["wait_for_address"]))
	resolved, err := resolve(plan, valueOf(cmp.Or(seen, stored), plan))
	state.Raw = resolved
	failed(diagnostics, object.Describe(wanted)+" is not ready", errors.Join(errWait, err))
}

func (r *vmResource) Read(ctx context.Context, request resource.ReadRequest, response *resource.ReadResponse) {
	prior := request.State.Raw
	meant, err := vmOf(prior)
	if failed(&response.Diagnostics, "Invalid state of a VM", err) {
		return
	}
	typed, err := r.get(ctx, kindVM, meant.GetMetadata().GetName())
	if failed(&response.Diagnostics, "Cannot read "+object.Describe(meant), err) {
		return
	}
	live, ok := typed.(*droverv1.VirtualMachine)
	if !ok {
		response.State.RemoveResource(ctx)
		return
	}
	if seed := live.GetSpec().GetCloudInit(); seed.GetUserData() == hiddenSecret || seed.GetNetworkConfig() == hiddenSecret {
		live.Spec.CloudInit = meant.GetSpec().GetCloudInit()
	}
	response.State.Raw = refresh(prior, valueOf(meant, prior), valueOf(live, prior))
}

func (r *vmResource) Delete(ctx context.Context, request resource.DeleteRequest, response *resource.DeleteResponse) {
	state := as[attributes](request.State.Raw)
	timeout, err := timeoutOf(request.State.Raw)
	if failed(&response.Diagnostics, "Invalid state of a VM", err) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	name := as[string](state["name"])
	err = r.remove(ctx, &droverv1.DeleteRequest{Kind: kindVM, Name: name, DeleteDisks: as[bool](state["delete_disks"])})
	failed(&response.Diagnostics, "Cannot delete VM "+name, err)
}

func (*vmResource) ImportState(ctx context.Context, request resource.ImportStateRequest, response *resource.ImportStateResponse) {
	importByName(ctx, request, response)
	response.Diagnostics.Append(response.State.SetAttribute(ctx, path.Root("addresses"), []string{})...)
}
