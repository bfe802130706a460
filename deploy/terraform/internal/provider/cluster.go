package provider

import (
	"cmp"
	"context"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	kindVM    = droverv1.Kind_KIND_VIRTUAL_MACHINE
	kindImage = droverv1.Kind_KIND_IMAGE
)

// cluster is the connection that every resource has.
type cluster struct{ client *client.Client }

// Configure implements resource.ResourceWithConfigure. There is no connection yet while a configuration is only validated.
func (c *cluster) Configure(_ context.Context, request resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	*c, _ = request.ProviderData.(cluster)
}

// failed reports whether there is an error, and adds it to the diagnostics.
func failed(diagnostics *diag.Diagnostics, summary string, err error) bool {
	if err != nil {
		diagnostics.AddError(summary, apierror.Message(err))
	}
	return err != nil
}

// get returns an object, or nil if there is none.
func (c *cluster) get(ctx context.Context, kind droverv1.Kind, name string) (object.Typed, error) {
	response, err := c.client.Objects.Get(ctx, &droverv1.GetRequest{Kind: kind, Name: name})
	if apierror.Reason(err) == apierror.NotFound {
		return nil, nil
	}
	return object.Unwrap(response.GetObject()), err
}

// applyMode says what a call of Apply may do.
type applyMode int

const (
	update applyMode = iota
	// create refuses an object that exists, as destroying the resource would then delete what someone else has made.
	create
	dryRun
)

func (c *cluster) apply(ctx context.Context, typed object.Typed, mode applyMode) (*droverv1.Applied, error) {
	if vm, ok := typed.(*droverv1.VirtualMachine); ok {
		// Apply keeps a maxPause that is left out, and here what is left out is not wanted.
		vm = proto.CloneOf(vm)
		vm.Spec.MaxPause = cmp.Or(vm.GetSpec().GetMaxPause(), durationpb.New(0))
		typed = vm
	}
	response, err := c.client.Objects.Apply(ctx, &droverv1.ApplyRequest{
		Objects: []*droverv1.Object{object.Wrap(typed)}, Level: uint32(version.CurrentLevel()),
		CreateOnly: mode == create, DryRun: mode == dryRun,
	})
	if err != nil {
		return nil, err
	}
	return response.GetResults()[0], nil
}

// store applies an object, and passes on the cluster's warnings. It returns what is stored, or nil after an error.
func (c *cluster) store(ctx context.Context, typed object.Typed, mode applyMode, diagnostics *diag.Diagnostics) object.Typed {
	result, err := c.apply(ctx, typed, mode)
	if mode == create && apierror.Reason(err) == apierror.InUse {
		if stored, _ := c.get(ctx, object.KindOf(typed), typed.GetMetadata().GetName()); stored != nil {
			err = existsError(typed)
		}
	}
	if failed(diagnostics, "Cannot apply "+object.Describe(typed), err) {
		return nil
	}
	for _, warning := range result.GetWarnings() {
		diagnostics.AddWarning(object.Describe(typed), warning)
	}
	// The answer to a retry lacks an object that has been deleted since.
	return cmp.Or(object.Unwrap(result.GetObject()), typed)
}

func existsError(typed object.Typed) error {
	return apierror.New(apierror.InUse, "%s exists already; import it, or choose another name", object.Describe(typed))
}

// remove deletes an object, and waits until it is gone.
func (c *cluster) remove(ctx context.Context, request *droverv1.DeleteRequest) error {
	response, err := c.client.Objects.Delete(ctx, request)
	if apierror.Reason(err) == apierror.NotFound {
		return nil
	} else if err != nil || response.GetObject() == nil {
		return err
	}
	uid := object.Unwrap(response.GetObject()).GetMetadata().GetUid()
	return c.await(ctx, request.GetKind(), request.GetName(), func(typed object.Typed) (string, error) {
		if typed == nil || typed.GetMetadata().GetUid() != uid {
			return "", nil
		}
		return "it is still being deleted", nil
	})
}
