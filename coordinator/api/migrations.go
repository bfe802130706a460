package api

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// followInterval is how often a follower looks at the progress, which is not in the log.
const followInterval = 50 * time.Millisecond

type migrations struct {
	droverv1.UnsafeMigrationServiceServer
	router *router
}

func (*migrations) Cancel(ctx context.Context, request *droverv1.CancelRequest) (*droverv1.CancelResponse, error) {
	return change(ctx, request, migration.Cancel)
}

func (*migrations) Resolve(ctx context.Context, request *droverv1.ResolveRequest) (*droverv1.ResolveResponse, error) {
	return change(ctx, request, migration.Resolve)
}

func (m *migrations) Follow(request *droverv1.FollowRequest, out droverv1.MigrationService_FollowServer) error {
	return routeStream(m.router, request, out, func(term *leader.Term, send func(*droverv1.FollowResponse) error) error {
		s, err := readFor(out.Context(), term, request)
		if err != nil {
			return err
		}
		ticker := time.NewTicker(followInterval)
		defer ticker.Stop()
		for sent := new(droverv1.FollowResponse); ; s = m.router.replica.State() {
			migration := s.Migration(request.GetMigration())
			if migration == nil {
				return s.NotFound(state.KindMigration, request.GetMigration())
			}
			if next := (&droverv1.FollowResponse{Migration: migration, Progress: term.Progress(migration)}); !proto.Equal(next, sent) {
				if err := send(next); err != nil || object.Ended(migration) {
					return err
				}
				sent = next
			}
			changes, committed, _ := m.router.replica.ChangesAfter(s.Revision()) // after an error, the ticker brings the next look
			if len(changes) > 0 {
				continue
			}
			select {
			case <-committed:
			case <-ticker.C:
			case <-term.Over():
				return leader.ErrOver
			case <-out.Context().Done():
				return out.Context().Err()
			}
		}
	})
}
