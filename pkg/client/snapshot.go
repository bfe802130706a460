package client

import (
	"context"
	"errors"
	"io"
	"slices"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const restorePart = 256 << 10

// Save returns a snapshot file. It begins again if the leader changes meanwhile.
func (c *Client) Save(ctx context.Context) ([]byte, error) {
	for retry := (retrier{patience: c.patience}); ; {
		var file []byte
		in, err := c.Snapshots.Save(ctx, new(droverv1.SaveRequest))
		for err == nil {
			var part *droverv1.SaveResponse
			part, err = in.Recv()
			file = append(file, part.GetData()...)
		}
		if errors.Is(err, io.EOF) {
			return file, nil
		} else if !retry.again(ctx, err) {
			return nil, err
		}
	}
}

// Restore has the cluster replace its state with a file from Save.
func (c *Client) Restore(ctx context.Context, file []byte) (*droverv1.RestoreResponse, error) {
	for retry := (retrier{patience: c.patience}); ; {
		if response, err := Restore(ctx, c.Snapshots, file); !retry.again(ctx, err) {
			return response, err
		}
	}
}

// Restore is one attempt of Client.Restore.
func Restore(ctx context.Context, service droverv1.SnapshotServiceClient, file []byte) (*droverv1.RestoreResponse, error) {
	out, err := service.Restore(ctx)
	if err != nil {
		return nil, err
	}
	for part := range slices.Chunk(file, restorePart) {
		if out.Send(&droverv1.RestoreRequest{Data: part}) != nil {
			break // the answer says why
		}
	}
	return out.CloseAndRecv()
}
