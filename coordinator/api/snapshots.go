package api

import (
	"bufio"
	"bytes"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	filePart = 256 << 10
	maxFile  = 512 * quantity.MiB
)

type snapshots struct {
	droverv1.UnsafeSnapshotServiceServer
	router *router
}

type sender func(*droverv1.SaveResponse) error

func (send sender) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, filePart) {
		if err := send(&droverv1.SaveResponse{Data: bytes.Clone(part)}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func (s *snapshots) Save(request *droverv1.SaveRequest, out droverv1.SnapshotService_SaveServer) error {
	return routeStream(s.router, request, out, func(term *leader.Term, send func(*droverv1.SaveResponse) error) error {
		current, err := term.Read()
		if err == nil {
			err = audit(out.Context(), term, "Save", 0, "", "saved a snapshot")
		}
		if err != nil {
			return err
		}
		parts := bufio.NewWriterSize(sender(send), filePart)
		if err := backup.Write(parts, backup.File{State: current, Time: time.Now()}); err != nil {
			return err
		}
		return parts.Flush()
	})
}

// Restore receives the whole file first, so that it can be sent again to a new leader. Restoring it twice does no harm.
func (s *snapshots) Restore(in droverv1.SnapshotService_RestoreServer) error {
	ctx := in.Context()
	var data []byte
	if err := pump(in.Recv, func(part *droverv1.RestoreRequest) error {
		data = append(data, part.GetData()...)
		if quantity.Bytes(len(data)) > maxFile {
			return apierror.New(apierror.Invalid, "cannot restore the file: it is larger than %s", maxFile)
		}
		return nil
	}); err != nil {
		return err
	}
	var response *droverv1.RestoreResponse
	if err := s.router.route(ctx,
		func(term *leader.Term) error {
			file, err := backup.Read(bytes.NewReader(data))
			if err != nil {
				return apierror.New(apierror.Invalid, "cannot restore the file: %v", err)
			}
			restoration, err := term.Restore(ctx, file)
			response = &droverv1.RestoreResponse{Restoration: restoration}
			return err
		},
		func(conn *grpc.ClientConn) (err error) {
			response, err = client.Restore(ctx, droverv1.NewSnapshotServiceClient(conn), data)
			return err
		}); err != nil {
		return err
	}
	return in.SendAndClose(response)
}

func (*snapshots) Confirm(ctx context.Context, request *droverv1.ConfirmRequest) (*droverv1.ConfirmResponse, error) {
	return change(ctx, request, restore.Confirm)
}
