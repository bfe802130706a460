// Package provider has the resources drover_vm, drover_image and drover_manifest, and the data source drover_vm.
//
// A resource's state holds what its user wants, and never where a VM runs, so a migration is no drift. It keeps the user's
// spelling for as long as the cluster's object means the same. Apart from the upload of an image, the provider calls only
// ObjectService, so it works for a user who is limited to a VMGroup.
package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/drover-kvm/drover/pkg/version"
)

type drover struct{}

// New returns the provider.
func New() provider.Provider { return drover{} }

func (drover) Metadata(_ context.Context, _ provider.MetadataRequest, response *provider.MetadataResponse) {
	response.TypeName, response.Version = "drover", version.String()
}

func (drover) Schema(_ context.Context, _ provider.SchemaRequest, response *provider.SchemaResponse) {
	optional := func(description string) schema.Attribute {
		return schema.StringAttribute{Optional: true, Description: description}
	}
	response.Schema = schema.Schema{
		Description: "With no attributes, the provider finds its cluster as the drover command does.",
		Attributes: map[string]schema.Attribute{
			"context": optional("The name of a context. Default: DROVER_CONTEXT, or else the current one."),
			"servers": schema.ListAttribute{
				Optional: true, ElementType: types.StringType, Description: "Coordinators, as HOST or HOST:PORT. Default: DROVER_SERVERS.",
			},
			"ca":   optional("The file of the cluster's CA certificate. Default: DROVER_CA."),
			"cert": optional("The file of the user's certificate. Default: DROVER_CERT."),
			"key":  optional("The file of the user's key. Default: DROVER_KEY."),
		},
	}
}

func (drover) Configure(ctx context.Context, request provider.ConfigureRequest, response *provider.ConfigureResponse) {
	// A default in place of an unknown value could lead to another cluster.
	if !request.Config.Raw.IsFullyKnown() {
		response.Diagnostics.AddError("Cannot connect to Drover", "The provider's attributes must be known before the plan is made.")
		return
	}
	var given destination
	response.Diagnostics.Append(request.Config.Get(ctx, &given)...)
	if response.Diagnostics.HasError() {
		return
	}
	c, err := given.dial()
	if failed(&response.Diagnostics, "Cannot connect to Drover", err) {
		return
	}
	response.ResourceData, response.DataSourceData = cluster{c}, cluster{c}
}

func (drover) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{
		func() resource.Resource { return new(vmResource) },
		func() resource.Resource { return new(imageResource) },
		func() resource.Resource { return new(manifestResource) },
	}
}

func (drover) DataSources(context.Context) []func() datasource.DataSource {
	return []func() datasource.DataSource{func() datasource.DataSource { return new(vmStatus) }}
}
