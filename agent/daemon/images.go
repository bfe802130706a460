package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/drover-kvm/drover/agent/storage"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// parts reads a stream of messages as one file.
type parts struct {
	next func() ([]byte, error)
	rest []byte
}

func (p *parts) Read(into []byte) (n int, err error) {
	for len(p.rest) == 0 {
		if p.rest, err = p.next(); err != nil {
			return 0, err
		}
	}
	n = copy(into, p.rest)
	p.rest = p.rest[n:]
	return n, nil
}

// fetchImage returns the path of an image, which it first gets from another host if it has to.
// However many guests want it, it is fetched once.
func (a *agent) fetchImage(ctx context.Context, image *nodev1.ImageSource) (string, error) {
	sum := image.GetSpec().GetSha256()
	for {
		path, here := a.config.Media.Image(sum)
		if here {
			return path, nil
		}
		select {
		case result := <-a.fetches.DoChan(sum, func() (any, error) { return nil, a.download(ctx, image) }):
			// The fetch that failed may have been another caller's, who has since given up.
			if result.Err != nil && (!result.Shared || !errors.Is(result.Err, context.Canceled)) {
				return "", result.Err
			}
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func (a *agent) download(ctx context.Context, image *nodev1.ImageSource) error {
	sum := image.GetSpec().GetSha256()
	failure := errors.New("no ready host has it; import it again")
	for _, host := range slices.Sorted(maps.Keys(image.GetHolders())) {
		err := a.downloadFrom(ctx, host, image.GetHolders()[host], sum)
		if err == nil || ctx.Err() != nil {
			a.stale.raise()
			return ctx.Err()
		}
		failure = fmt.Errorf("from %s: %s", host, apierror.Message(err))
	}
	return fmt.Errorf("fetch the image %.12s: %w", sum, failure)
}

func (a *agent) downloadFrom(ctx context.Context, host, address, sum string) error {
	conn, err := a.config.Dialer.Connect(address, a.config.Credentials.ToHost(host))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // it fails only if it is closed already
	stream, err := nodev1.NewPeerServiceClient(conn).GetImage(ctx, &nodev1.GetImageRequest{Sha256: sum})
	if err != nil {
		return err
	}
	_, err = a.config.Media.PutImage(ctx, &parts{next: func() ([]byte, error) {
		part, err := stream.Recv()
		return part.GetData(), err
	}}, func() string { return sum })
	return err
}

func (p *peerServer) GetImage(request *nodev1.GetImageRequest, out nodev1.PeerService_GetImageServer) error {
	path, here := p.agent.config.Media.Image(request.GetSha256())
	if !here {
		return apierror.New(apierror.NotFound, "it does not have the image")
	}
	return storage.ReadParts(func() (*os.File, error) { return os.Open(path) }, func(_ uint64, size int, data []byte) error {
		if data == nil {
			data = make([]byte, size)
		}
		return out.Send(&nodev1.GetImageResponse{Data: data})
	})
}

func (s *agentServer) PutImage(in nodev1.AgentService_PutImageServer) error {
	wanted := ""
	spec, err := s.config.Media.PutImage(in.Context(), &parts{next: func() ([]byte, error) {
		message, err := in.Recv()
		if sum := message.GetPart().GetSha256(); sum != "" {
			wanted = sum
		}
		return message.GetPart().GetData(), err
	}}, func() string { return wanted })
	switch {
	case errors.Is(err, storage.ErrBadImage):
		return apierror.New(apierror.Invalid, "%v", err)
	case err != nil:
		return refusal(err)
	}
	s.stale.raise()
	return in.SendAndClose(&nodev1.PutImageResponse{Spec: spec})
}

func (s *agentServer) FetchImage(ctx context.Context, request *nodev1.FetchImageRequest) (*nodev1.FetchImageResponse, error) {
	_, err := s.fetchImage(ctx, request.GetImage())
	return new(nodev1.FetchImageResponse), refusal(err)
}

func (s *agentServer) RemoveImage(_ context.Context, request *nodev1.RemoveImageRequest) (*nodev1.RemoveImageResponse, error) {
	defer s.stale.raise()
	return new(nodev1.RemoveImageResponse), refusal(s.config.Media.RemoveImage(request.GetSha256()))
}
