package api

import (
	"context"

	"github.com/drover-kvm/drover/coordinator/query"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/api/paging"
	"github.com/drover-kvm/drover/coordinator/api/roles"
	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type objects struct {
	droverv1.UnsafeObjectServiceServer
	router *router
	files  *imageFiles
}

// change has the leader decide a request in its turn.
func change[Request, Response any](
	ctx context.Context, request *Request, decide func(*txn.Turn, *Request) (*Response, error),
) (*Response, error) {
	return leader.Do(ctx, termOf(ctx), func(turn *txn.Turn) (*Response, error) { return decide(turn, request) })
}

func (o *objects) Apply(ctx context.Context, request *droverv1.ApplyRequest) (*droverv1.ApplyResponse, error) {
	if err := o.router.checkNewVolumes(ctx, request); err != nil {
		return nil, err
	}
	found := o.router.findVolumes(ctx, request)
	response, err := leader.Do(ctx, termOf(ctx), func(turn *txn.Turn) (*droverv1.ApplyResponse, error) {
		return control.ApplyKnowing(turn, request, found)
	})
	if err == nil && !request.GetDryRun() {
		o.files.noteApplied(request.GetObjects())
	}
	if err == nil && !request.GetMetadataOnly() {
		query.WarnOfUnknownNames(o.router.replica.State(), request, response)
	}
	for _, result := range response.GetResults() {
		result.Object = censorObject(ctx, result.GetObject())
	}
	return response, err
}

func (o *objects) Delete(ctx context.Context, request *droverv1.DeleteRequest) (*droverv1.DeleteResponse, error) {
	image, isImage := o.router.replica.State().Get(request.GetKind(), request.GetName()).(*droverv1.Image)
	response, err := change(ctx, request, control.Delete)
	if err == nil && isImage {
		o.files.remove(termOf(ctx), image.GetSpec().GetSha256())
	}
	return &droverv1.DeleteResponse{Object: censorObject(ctx, response.GetObject())}, err
}

func censorObject(ctx context.Context, o *droverv1.Object) *droverv1.Object {
	if o == nil {
		return nil
	}
	return object.Wrap(roles.Censor(gate.CallerOf(ctx).Role, object.Unwrap(o)))
}

// listedHolders bounds the names of hosts in the status of an image.
const listedHolders = 100

// present returns an object as the caller should see it: with live progress, load and discovered labels, and without secrets that
// the role may not read.
func present(ctx context.Context, s *state.State, typed object.Typed) object.Typed {
	switch o := typed.(type) {
	case *droverv1.Migration:
		if !object.Ended(o) {
			o = proto.CloneOf(o)
			o.Status.Progress = termOf(ctx).Progress(o)
		}
		return o
	case *droverv1.VirtualMachine:
		if state.WorkOf(o) != nil {
			o = proto.CloneOf(o)
			o.Status.Operation.Progress, typed = termOf(ctx).WorkProgress(o), o
		}
	case *droverv1.Backup:
		if vmctl.IsBeingWritten(s, o) {
			o = proto.CloneOf(o)
			o.Status.Progress = termOf(ctx).WorkProgress(s.VMWithUID(o.GetStatus().GetVmUid()))
		}
		return o
	case *droverv1.VMGroup:
		return tenancy.WithUsage(s, o)
	case *droverv1.Image:
		holders := vmctl.Holders(s, o.GetSpec().GetSha256())
		status := &droverv1.ImageStatus{Copies: uint32(len(holders))}
		for _, h := range holders[:min(len(holders), listedHolders)] {
			status.Hosts = append(status.Hosts, h.Name)
		}
		return &droverv1.Image{Metadata: o.GetMetadata(), Spec: o.GetSpec(), Status: status}
	}
	return roles.Censor(gate.CallerOf(ctx).Role, query.WithCounts(s, s.WithStatedUsage(s.Present(typed))))
}

func (*objects) Get(ctx context.Context, request *droverv1.GetRequest) (*droverv1.GetResponse, error) {
	s, err := readFor(ctx, termOf(ctx), request)
	if err != nil {
		return nil, err
	}
	typed := s.Get(request.GetKind(), request.GetName())
	if typed == nil {
		return nil, s.NotFound(request.GetKind(), request.GetName())
	}
	return &droverv1.GetResponse{Object: object.Wrap(present(ctx, s, typed))}, nil
}

func (*objects) List(ctx context.Context, request *droverv1.ListRequest) (*droverv1.ListResponse, error) {
	selector, err := object.ParseSelector(request.GetKind(), request.GetLabelSelector(), request.GetFieldSelector())
	if err != nil {
		return nil, apierror.New(apierror.Invalid, "%v", err)
	}
	token, err := paging.ParseToken(request.GetPageToken())
	if err != nil {
		return nil, err
	}
	s, err := readFor(ctx, termOf(ctx), request)
	if err != nil {
		return nil, err
	}
	if token.Number == 0 {
		token.Number = s.Revision()
	}
	response := &droverv1.ListResponse{Revision: token.Number}
	page, scope := paging.New(request.GetPageSize()), gate.ScopeOf(ctx, s)
	for typed := range s.List(request.GetKind(), token.Name) {
		if !scope.Sees(s, typed) {
			continue
		}
		// Listing all of a host's labels is slow and looking one up is quick, so the selector is tried first.
		if host, ok := typed.(*droverv1.Host); ok && !selector.MatchesLabelled(host, s.Host(host.GetMetadata().GetName()).Label) {
			continue
		}
		typed = present(ctx, s, typed)
		if !selector.Matches(typed) {
			continue
		}
		if !page.Take(typed) {
			response.NextPageToken = token.String()
			break
		}
		response.Objects = append(response.Objects, object.Wrap(typed))
		token.Name = typed.GetMetadata().GetName()
	}
	return response, nil
}
