package leader

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type restoreCall struct {
	file   backup.File
	user   string
	result *droverv1.Restoration
	answer chan error
}

// Restore replaces the cluster's state. That ends the term, and with it every stream and fence.
func (t *Term) Restore(ctx context.Context, file backup.File) (*droverv1.Restoration, error) {
	t.agreeLevel(ctx) // a cluster that was made for the restore may be only a moment old
	r := &restoreCall{file: file, user: userOf(ctx).Name, answer: make(chan error, 1)}
	select {
	case t.restores <- r:
	case <-t.over:
		return nil, ErrOver
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := <-r.answer; err != nil {
		return nil, err
	}
	<-t.over // so that the caller's next call does not meet this term
	return r.result, nil
}

// replace swaps in the restored state. It always returns an error, which says why the term ends.
func (t *Term) replace(ctx context.Context, r *restoreCall) error {
	for t.committing != nil {
		if err := t.afterCommit(ctx, <-t.committing.outcome); err != nil {
			r.answer <- ErrOver
			return err
		}
	}
	restored, err := restore.Restore(r.file, t.replica.State(), r.user, time.Now(), Seed())
	if err == nil {
		r.result, err = restored.Term().GetRestoration(), t.replica.Replace(restored, time.Now())
	}
	r.answer <- err
	return cmp.Or(err, errors.New("a snapshot has been restored"))
}
