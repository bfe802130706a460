package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// vmStatus is the data source drover_vm. It has what changes by itself, and so has no place in the resource.
type vmStatus struct{ cluster cluster }

type vmStatusModel struct {
	Name      string   `tfsdk:"name"`
	Host      string   `tfsdk:"host"`
	Phase     string   `tfsdk:"phase"`
	Addresses []string `tfsdk:"addresses"`
}

var _ datasource.DataSourceWithConfigure = (*vmStatus)(nil)

func (*vmStatus) Metadata(_ context.Context, _ datasource.MetadataRequest, response *datasource.MetadataResponse) {
	response.TypeName = "drover_vm"
}

func (*vmStatus) Schema(_ context.Context, _ datasource.SchemaRequest, response *datasource.SchemaResponse) {
	response.Schema = schema.Schema{Description: "The status of a VM.", Attributes: map[string]schema.Attribute{
		"name":      schema.StringAttribute{Required: true, Description: "The VM's name."},
		"host":      schema.StringAttribute{Computed: true, Description: "Its host at present, if it has one."},
		"phase":     schema.StringAttribute{Computed: true, Description: "Such as Running or Stopped."},
		"addresses": schema.ListAttribute{Computed: true, ElementType: types.StringType, Description: "What the guest's agent reports."},
	}}
}

func (d *vmStatus) Configure(_ context.Context, request datasource.ConfigureRequest, _ *datasource.ConfigureResponse) {
	d.cluster, _ = request.ProviderData.(cluster)
}

func (d *vmStatus) Read(ctx context.Context, request datasource.ReadRequest, response *datasource.ReadResponse) {
	var name string
	response.Diagnostics.Append(request.Config.GetAttribute(ctx, path.Root("name"), &name)...)
	vm, err := client.Get[*droverv1.VirtualMachine](ctx, d.cluster.client, name)
	if failed(&response.Diagnostics, "Cannot read VM "+name, err) {
		return
	}
	status := vm.GetStatus()
	response.Diagnostics.Append(response.State.Set(ctx, vmStatusModel{
		Name: name, Host: status.GetHost(), Phase: spelling.Of(status.GetPhase()), Addresses: append([]string{}, status.GetAddresses()...),
	})...)
}
