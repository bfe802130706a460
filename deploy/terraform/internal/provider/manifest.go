package provider

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// manifestResource is drover_manifest: one object of any kind that can be applied.
type manifestResource struct{ cluster }

type manifestModel struct {
	ID       string `tfsdk:"id"`
	Manifest string `tfsdk:"manifest"`
}

var (
	_ resource.ResourceWithConfigure   = (*manifestResource)(nil)
	_ resource.ResourceWithImportState = (*manifestResource)(nil)
	_ resource.ResourceWithModifyPlan  = (*manifestResource)(nil)
)

func (*manifestResource) Metadata(_ context.Context, _ resource.MetadataRequest, response *resource.MetadataResponse) {
	response.TypeName = "drover_manifest"
}

func (*manifestResource) Schema(_ context.Context, _ resource.SchemaRequest, response *resource.SchemaResponse) {
	response.Schema = schema.Schema{Description: "One object of any kind, such as a Flavor.", Attributes: map[string]schema.Attribute{
		"id":       schema.StringAttribute{Computed: true, Description: "KIND/NAME, by which it is imported."},
		"manifest": schema.StringAttribute{Required: true, Description: "The object, in YAML or JSON."},
	}}
}

func manifestText(value tftypes.Value) string { return as[string](as[attributes](value)["manifest"]) }

// parse returns the one valid object of a manifest.
func parse(text string) (object.Typed, error) {
	documents, err := manifest.Read("manifest", []byte(text))
	if err != nil {
		return nil, err
	} else if len(documents) != 1 {
		return nil, fmt.Errorf("it has %d objects; give each a resource of its own, for example with for_each", len(documents))
	}
	for _, violation := range validate.Object(documents[0].Object) {
		err = errors.Join(err, documents[0].Error(violation.Field, violation.Message))
	}
	if err != nil {
		return nil, err
	}
	return userFields(documents[0].Object), nil
}

// userFields returns a copy of an object with only its name, labels, annotations and spec.
func userFields(typed object.Typed) object.Typed {
	meta, bare := typed.GetMetadata(), proto.CloneOf(typed)
	if status := bare.ProtoReflect().Descriptor().Fields().ByName("status"); status != nil {
		bare.ProtoReflect().Clear(status)
	}
	proto.Reset(bare.GetMetadata())
	proto.Merge(bare.GetMetadata(), &droverv1.ObjectMeta{Name: meta.GetName(), Labels: meta.GetLabels(), Annotations: meta.GetAnnotations()})
	return bare
}

func idOf(typed object.Typed) string {
	return spelling.Of(object.KindOf(typed)) + "/" + typed.GetMetadata().GetName()
}

func parseID(id string) (droverv1.Kind, string, error) {
	word, name, _ := strings.Cut(id, "/")
	if word == "" || name == "" {
		return 0, "", fmt.Errorf("%q is not KIND/NAME, such as Flavor/small", id)
	}
	kind, err := spelling.Parse(kindVM.Descriptor(), word)
	return droverv1.Kind(kind), name, err
}

// ModifyPlan plans nothing for a manifest that is only written differently, and replaces an object whose kind or name changes.
func (*manifestResource) ModifyPlan(ctx context.Context, request resource.ModifyPlanRequest, response *resource.ModifyPlanResponse) {
	if request.Plan.Raw.IsNull() {
		return
	}
	priorID := as[string](as[attributes](request.State.Raw)["id"])
	if !as[attributes](request.Plan.Raw)["manifest"].IsKnown() {
		// This is called again during the apply, and Terraform stops if the manifest then turns out to be of another object.
		return
	}
	wanted, err := parse(manifestText(request.Plan.Raw))
	if failed(&response.Diagnostics, "Invalid manifest", err) {
		return
	}
	response.Diagnostics.Append(response.Plan.SetAttribute(ctx, path.Root("id"), idOf(wanted))...)
	if priorID != "" && priorID != idOf(wanted) {
		response.RequiresReplace.Append(path.Root("id"))
	} else if prior, err := parse(manifestText(request.State.Raw)); err == nil && proto.Equal(prior, wanted) {
		response.Plan.Raw = request.State.Raw
	}
}

func (r *manifestResource) Create(ctx context.Context, request resource.CreateRequest, response *resource.CreateResponse) {
	r.carryOut(ctx, manifestText(request.Plan.Raw), create, &response.State, &response.Diagnostics)
}

func (r *manifestResource) Update(ctx context.Context, request resource.UpdateRequest, response *resource.UpdateResponse) {
	r.carryOut(ctx, manifestText(request.Plan.Raw), update, &response.State, &response.Diagnostics)
}

// madeByCluster reports whether the objects of a kind exist before anyone applies them.
func madeByCluster(kind droverv1.Kind) bool {
	return kind == droverv1.Kind_KIND_CLUSTER_CONFIG || kind == droverv1.Kind_KIND_HOST
}

func (r *manifestResource) carryOut(ctx context.Context, text string, mode applyMode, state *tfsdk.State, diagnostics *diag.Diagnostics) {
	wanted, err := parse(text)
	if failed(diagnostics, "Invalid manifest", err) {
		return
	}
	if madeByCluster(object.KindOf(wanted)) {
		mode = update
	}
	if r.store(ctx, wanted, mode, diagnostics) == nil {
		return
	}
	diagnostics.Append(state.Set(ctx, manifestModel{idOf(wanted), text})...)
	if vm, ok := wanted.(*droverv1.VirtualMachine); ok {
		ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
		_, err := r.awaitVM(ctx, vm, false)
		failed(diagnostics, object.Describe(vm)+" is not ready", err)
	}
}

func (r *manifestResource) Read(ctx context.Context, request resource.ReadRequest, response *resource.ReadResponse) {
	id := as[string](as[attributes](request.State.Raw)["id"])
	kind, name, err := parseID(id)
	var live object.Typed
	if err == nil {
		live, err = r.get(ctx, kind, name)
	}
	if failed(&response.Diagnostics, "Cannot read "+id, err) {
		return
	} else if live == nil {
		response.State.RemoveResource(ctx)
		return
	}
	text, err := r.refreshText(ctx, manifestText(request.State.Raw), userFields(live))
	if !failed(&response.Diagnostics, "Cannot compare "+id+" with its manifest", err) {
		response.Diagnostics.Append(response.State.Set(ctx, manifestModel{idOf(live), text})...)
	}
}

// refreshText returns the prior manifest if applying it would change nothing, and otherwise the live object's. Only the cluster knows
// its defaults, so it is asked in a dry run.
func (r *manifestResource) refreshText(ctx context.Context, text string, live object.Typed) (string, error) {
	if prior, err := parse(text); err == nil {
		if proto.Equal(prior, live) {
			return text, nil
		}
		result, err := r.apply(ctx, prior, dryRun)
		if result.GetEffect() == droverv1.Effect_EFFECT_UNCHANGED {
			return text, nil
		}
		// A manifest that has become invalid, such as one with a disk that has since grown, differs from the object.
		if err != nil && apierror.Reason(err) != apierror.Invalid {
			return "", err
		}
	}
	written, err := manifest.YAML(live)
	return string(written), err
}

func (r *manifestResource) Delete(ctx context.Context, request resource.DeleteRequest, response *resource.DeleteResponse) {
	id := as[string](as[attributes](request.State.Raw)["id"])
	kind, name, err := parseID(id)
	if kind == droverv1.Kind_KIND_HOST {
		response.Diagnostics.AddWarning("Host "+name+" stays in the cluster", "It keeps its labels and taints. drover delete host removes it.")
		return
	}
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
		err = r.remove(ctx, &droverv1.DeleteRequest{Kind: kind, Name: name})
	}
	failed(&response.Diagnostics, "Cannot delete "+id, err)
}

func (*manifestResource) ImportState(ctx context.Context, request resource.ImportStateRequest, response *resource.ImportStateResponse) {
	resource.ImportStatePassthroughID(ctx, path.Root("id"), request, response)
}
