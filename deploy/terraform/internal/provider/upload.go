package provider

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const uploadPart = 256 << 10

// copyFile writes a file to w in parts that one message can hold.
func copyFile(w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	// The wrapper hides the file's WriteTo, which would choose a buffer of its own.
	_, err = io.CopyBuffer(w, struct{ io.Reader }{file}, make([]byte, uploadPart))
	return errors.Join(err, file.Close())
}

func checksum(path string) (string, error) {
	hash := sha256.New()
	err := copyFile(hash, path)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// uploadWriter sends each write as a part of an upload.
type uploadWriter struct {
	stream       droverv1.ImageService_UploadClient
	name, sha256 string
}

func (u uploadWriter) Write(data []byte) (int, error) {
	return len(data), u.stream.Send(&droverv1.UploadRequest{Name: u.name, Sha256: u.sha256, Data: data})
}

// upload stores a file as an image. The cluster refuses it unless it has the checksum, so one that has changed since the plan
// is not stored.
func (c *cluster) upload(ctx context.Context, name, path, wanted string) (spec *droverv1.ImageSpec, err error) {
	if wanted == "" {
		wanted, err = checksum(path)
		if err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.client.Images.Upload(ctx)
	if err != nil {
		return nil, err
	}
	// Send returns io.EOF when the cluster has ended the call, and CloseAndRecv then returns the cause.
	if err := copyFile(uploadWriter{stream, name, wanted}, path); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	response, err := stream.CloseAndRecv()
	return response.GetSpec(), err
}
