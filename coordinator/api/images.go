package api

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// copiesOfImage is how many hosts get an image at once, so that it outlives the loss of one.
const copiesOfImage = 2

type images struct {
	droverv1.UnsafeImageServiceServer
	router *router
}

func (i images) Upload(user droverv1.ImageService_UploadServer) error {
	ctx := user.Context()
	s, err := i.router.catchUp(ctx)
	if err != nil {
		return err
	}
	hosts := slices.DeleteFunc(slices.Collect(s.Hosts()), func(h *state.Host) bool { return !h.Ready() })
	if len(hosts) == 0 {
		return apierror.New(apierror.NoFeasibleHost, "cannot store the image: no host is ready")
	}
	rand.Shuffle(len(hosts), func(a, b int) { hosts[a], hosts[b] = hosts[b], hosts[a] })
	first, response := hosts[0], &droverv1.UploadResponse{Hosts: []string{hosts[0].Name}}
	if err := i.router.askAgent(s, first.Name, "store the image", func(agent nodev1.AgentServiceClient) error {
		out, err := agent.PutImage(ctx)
		if err == nil {
			err = pump(user.Recv, func(part *droverv1.UploadRequest) error { return out.Send(&nodev1.PutImageRequest{Part: part}) })
		}
		if err != nil {
			return err
		}
		answer, err := out.CloseAndRecv()
		response.Spec = answer.GetSpec()
		return err
	}); err != nil {
		return err
	}

	fetch := &nodev1.FetchImageRequest{Image: &nodev1.ImageSource{Spec: response.GetSpec(), Holders: map[string]string{first.Name: first.Status().GetAddress()}}}
	for _, h := range hosts[1:min(len(hosts), copiesOfImage)] {
		// The answer names the hosts that have it, and one is enough.
		if i.router.askAgent(s, h.Name, "copy the image", func(agent nodev1.AgentServiceClient) error { _, err := agent.FetchImage(ctx, fetch); return err }) == nil {
			response.Hosts = append(response.Hosts, h.Name)
		}
	}
	// A VM that is made next has to be told where the image is.
	if _, err := i.router.await(ctx, func(s *state.State) bool { return control.Holders(s, response.GetSpec().GetSha256()) != nil }); err != nil {
		return err
	}
	return user.SendAndClose(response)
}

// removeImage has hosts delete the file of an image that no name refers to any more. A host that
// does not hear keeps it, which costs only space.
func (r *router) removeImage(ctx context.Context, s *state.State, sha256 string) {
	for other := range state.All[*droverv1.Image](s) {
		if other.GetSpec().GetSha256() == sha256 {
			return
		}
	}
	for _, h := range control.Holders(s, sha256) {
		_ = r.askAgent(s, h.Name, "remove the image", func(agent nodev1.AgentServiceClient) error {
			_, err := agent.RemoveImage(ctx, &nodev1.RemoveImageRequest{Sha256: sha256})
			return err
		})
	}
}
