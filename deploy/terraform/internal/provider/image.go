package provider

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// imageResource is drover_image. An image's content cannot change, so one with another checksum is replaced.
type imageResource struct{ cluster }

var (
	_ resource.ResourceWithConfigure   = (*imageResource)(nil)
	_ resource.ResourceWithImportState = (*imageResource)(nil)
	_ resource.ResourceWithModifyPlan  = (*imageResource)(nil)
)

func (*imageResource) Metadata(_ context.Context, _ resource.MetadataRequest, response *resource.MetadataResponse) {
	response.TypeName = "drover_image"
}

func (*imageResource) Schema(_ context.Context, _ resource.SchemaRequest, response *resource.SchemaResponse) {
	response.Schema = schema.Schema{Description: "An Image, uploaded from a file.", Attributes: withMetadata(map[string]schema.Attribute{
		"source": schema.StringAttribute{Optional: true, Description: "A qcow2, raw or ISO file. An image that was imported needs none."},
		"sha256": schema.StringAttribute{
			Optional: true, Computed: true, Description: "The checksum that the file must have. Without it, each plan reads the whole file.",
		},
		"format": stable("raw or qcow2."),
		"size":   stable("The size of the disk in it."),
	})}
}

// ModifyPlan works out the checksum that is wanted, and replaces an image that has another.
func (*imageResource) ModifyPlan(ctx context.Context, request resource.ModifyPlanRequest, response *resource.ModifyPlanResponse) {
	if request.Plan.Raw.IsNull() {
		return
	}
	config, stored := as[attributes](request.Config.Raw), as[string](as[attributes](request.State.Raw)["sha256"])
	source, wanted := as[string](config["source"]), as[string](config["sha256"])
	var err error
	switch {
	case stored == "" && config["source"].IsNull():
		err = errors.New("give the file to upload as source")
	case wanted != strings.ToLower(wanted):
		err = errors.New("sha256 must be in lower case")
	case !config["sha256"].IsNull() || !config["source"].IsKnown():
	case source == "":
		wanted = stored
	default:
		wanted, err = checksum(source)
		// Another resource may have yet to make the file, or it may have been removed since its upload.
		if errors.Is(err, fs.ErrNotExist) {
			wanted, err = stored, nil
		}
	}
	if failed(&response.Diagnostics, "Invalid image", err) {
		return
	}
	if wanted != "" {
		response.Diagnostics.Append(response.Plan.SetAttribute(ctx, path.Root("sha256"), wanted)...)
	}
	if stored != "" && wanted != stored {
		response.RequiresReplace.Append(path.Root("sha256"))
	}
}

func imageValue(image *droverv1.Image, other tftypes.Value) tftypes.Value {
	kind, _ := other.Type().(tftypes.Object)
	all := maps.Clone(as[attributes](other))
	maps.Copy(all, render(image.GetMetadata().ProtoReflect(), kind))
	maps.Copy(all, render(image.GetSpec().ProtoReflect(), kind))
	all["id"] = all["name"]
	return tftypes.NewValue(kind, all)
}

func imageOf(value tftypes.Value) (*droverv1.Image, error) {
	image := &droverv1.Image{Metadata: new(droverv1.ObjectMeta), Spec: new(droverv1.ImageSpec)}
	return image, errors.Join(fill(image.GetMetadata(), as[attributes](value)), fill(image.GetSpec(), as[attributes](value)))
}

func (r *imageResource) Create(ctx context.Context, request resource.CreateRequest, response *resource.CreateResponse) {
	plan := request.Plan.Raw
	image, err := imageOf(plan)
	if err == nil {
		err = r.checkNew(ctx, image)
	}
	if err == nil {
		image.Spec, err = r.upload(ctx, image.GetMetadata().GetName(), as[string](as[attributes](plan)["source"]), image.GetSpec().GetSha256())
	}
	if !failed(&response.Diagnostics, "Cannot upload "+object.Describe(image), err) {
		// The hosts have the file by now, so an interruption must not leave it without an Image.
		r.storeImage(context.WithoutCancel(ctx), image, plan, &response.State, &response.Diagnostics)
	}
}

// checkNew finds before the upload what would be refused after it.
func (r *imageResource) checkNew(ctx context.Context, image *droverv1.Image) error {
	for _, violation := range validate.Object(image) {
		if strings.HasPrefix(violation.Field, "metadata") {
			return errors.New(violation.String())
		}
	}
	stored, err := r.get(ctx, kindImage, image.GetMetadata().GetName())
	if stored != nil {
		return existsError(image)
	}
	return err
}

func (r *imageResource) Update(ctx context.Context, request resource.UpdateRequest, response *resource.UpdateResponse) {
	image, err := imageOf(request.Plan.Raw)
	if !failed(&response.Diagnostics, "Invalid image", err) {
		r.storeImage(ctx, image, request.Plan.Raw, &response.State, &response.Diagnostics)
	}
}

func (r *imageResource) storeImage(
	ctx context.Context, image *droverv1.Image, plan tftypes.Value, state *tfsdk.State, diagnostics *diag.Diagnostics,
) {
	if r.store(ctx, image, update, diagnostics) != nil {
		resolved, err := resolve(plan, imageValue(image, plan))
		state.Raw = resolved
		failed(diagnostics, "Cannot record "+object.Describe(image), err)
	}
}

func (r *imageResource) Read(ctx context.Context, request resource.ReadRequest, response *resource.ReadResponse) {
	prior := request.State.Raw
	meant, err := imageOf(prior)
	if failed(&response.Diagnostics, "Invalid state of an image", err) {
		return
	}
	typed, err := r.get(ctx, kindImage, meant.GetMetadata().GetName())
	if failed(&response.Diagnostics, "Cannot read "+object.Describe(meant), err) {
		return
	}
	if live, ok := typed.(*droverv1.Image); ok {
		response.State.Raw = refresh(prior, imageValue(meant, prior), imageValue(live, prior))
	} else {
		response.State.RemoveResource(ctx)
	}
}

func (r *imageResource) Delete(ctx context.Context, request resource.DeleteRequest, response *resource.DeleteResponse) {
	name := as[string](as[attributes](request.State.Raw)["name"])
	failed(&response.Diagnostics, "Cannot delete image "+name, r.remove(ctx, &droverv1.DeleteRequest{Kind: kindImage, Name: name}))
}

func (*imageResource) ImportState(ctx context.Context, request resource.ImportStateRequest, response *resource.ImportStateResponse) {
	importByName(ctx, request, response)
}
