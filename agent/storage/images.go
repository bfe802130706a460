package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// FetchImage returns the path of an image, after downloading it from another host if it is not here.
// Concurrent callers share one download. Its errors are temporary.
func (s *Store) FetchImage(ctx context.Context, image *nodev1.ImageSource) (string, error) {
	sum := image.GetSpec().GetSha256()
	for {
		if path, here := s.config.Media.Image(sum); here {
			return path, nil
		}
		select {
		case result := <-s.fetches.DoChan(sum, func() (any, error) { return nil, s.download(ctx, image) }):
			// If the download was another caller's, who has cancelled it, start a new one.
			if result.Err != nil && (!result.Shared || !errors.Is(result.Err, context.Canceled)) {
				return "", temporaryError{result.Err}
			}
		case <-ctx.Done():
			return "", temporaryError{ctx.Err()}
		}
	}
}

func (s *Store) download(ctx context.Context, image *nodev1.ImageSource) error {
	sum := image.GetSpec().GetSha256()
	failure := errors.New("no ready host has it; import it again")
	for _, host := range slices.Sorted(maps.Keys(image.GetHolders())) {
		err := s.downloadFrom(ctx, host, image.GetHolders()[host], sum)
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		failure = fmt.Errorf("from %s: %s", host, apierror.Message(err))
	}
	return fmt.Errorf("fetch the image %.12s: %w", sum, failure)
}

func (s *Store) downloadFrom(ctx context.Context, host, address, sum string) error {
	conn, err := s.config.DialHost(host, address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // it fails only if it is closed already
	stream, err := nodev1.NewPeerServiceClient(conn).GetImage(ctx, &nodev1.GetImageRequest{Sha256: sum})
	if err != nil {
		return err
	}
	content := JoinParts(func() ([]byte, error) {
		part, err := stream.Recv()
		return part.GetData(), err
	})
	_, err = s.PutImage(ctx, content, func() string { return sum })
	return err
}

// PutImage stores an image, as Media.PutImage does, and announces the change.
func (s *Store) PutImage(ctx context.Context, content io.Reader, wantedSum func() string) (*droverv1.ImageSpec, error) {
	spec, err := s.config.Media.PutImage(ctx, content, wantedSum)
	if err == nil {
		s.config.ImagesChanged()
	}
	return spec, err
}

// RemoveImage removes an image from this host and from its pools, and announces the change.
func (s *Store) RemoveImage(ctx context.Context, sum string) error {
	defer s.config.ImagesChanged()
	if _, here := s.config.Media.Image(sum); !here {
		return nil
	}
	for _, name := range s.poolNames() {
		forget := func(ctx context.Context) (bool, error) { return true, s.config.Pools[name].ForgetImage(ctx, sum) }
		if _, err := WithTimeout(ctx, forget); err != nil {
			s.config.Logger.Warn("cannot remove a pool's copy of an image", "pool", name, "error", err)
		}
	}
	return s.config.Media.RemoveImage(sum)
}

// SendImage calls send with each part of an image in turn. It fails with fs.ErrNotExist if the image is not here.
func (s *Store) SendImage(sum string, send func(part []byte) error) error {
	path, here := s.config.Media.Image(sum)
	if !here {
		return fs.ErrNotExist
	}
	return ReadParts(func() (*os.File, error) { return os.Open(path) }, func(_ uint64, size int, data []byte) error {
		if data == nil {
			data = make([]byte, size)
		}
		return send(data)
	})
}
