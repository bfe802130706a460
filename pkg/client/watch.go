package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Watch yields changes, resuming where it was after a lost connection or a change of leader. An
// error is the last thing yielded. The objects that a watch begins with may be yielded twice.
func (c *Client) Watch(ctx context.Context, request *droverv1.WatchRequest) iter.Seq2[*droverv1.WatchResponse, error] {
	request = proto.CloneOf(request)
	return resume(ctx, c,
		func(ctx context.Context) (grpc.ServerStreamingClient[droverv1.WatchResponse], error) {
			return c.Objects.Watch(ctx, request)
		},
		func(change *droverv1.WatchResponse) {
			request.AfterRevision = max(request.GetAfterRevision(), change.GetRevision())
		})
}

// Follow yields a migration and its progress until it has ended, across changes of leader.
func (c *Client) Follow(ctx context.Context, migration string) iter.Seq2[*droverv1.FollowResponse, error] {
	return resume(ctx, c,
		func(ctx context.Context) (grpc.ServerStreamingClient[droverv1.FollowResponse], error) {
			return c.Migrations.Follow(ctx, &droverv1.FollowRequest{Migration: migration})
		},
		func(*droverv1.FollowResponse) {})
}

// WaitFor calls done with an object, or with nil while there is none, and again after each change,
// until done returns true or an error.
func (c *Client) WaitFor(ctx context.Context, kind droverv1.Kind, name string, done func(object.Typed) (bool, error)) error {
	request := &droverv1.WatchRequest{Kind: kind, FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
	var current object.Typed
	for change, err := range c.Watch(ctx, request) {
		switch {
		case apierror.Reason(err) == apierror.RevisionGone:
			return c.WaitFor(ctx, kind, name, done)
		case err != nil:
			return err
		case change.GetType() == droverv1.ChangeType_CHANGE_TYPE_DELETED:
			current = nil
		case change.GetType() != droverv1.ChangeType_CHANGE_TYPE_BOOKMARK:
			current = object.Unwrap(change.GetObject())
		}
		if ok, err := done(current); ok || err != nil {
			return err
		}
	}
	return io.ErrUnexpectedEOF
}

// resume yields the messages of a stream, which it opens again after an outage.
func resume[T any](
	ctx context.Context, c *Client, open func(context.Context) (grpc.ServerStreamingClient[T], error), seen func(*T),
) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		for retry := (retrier{patience: c.patience}); ; {
			stream, err := open(ctx)
			for err == nil {
				var message *T
				began := time.Now()
				// A stream that stayed open for a while shows that the last outage is over, even if it sent nothing.
				message, err = stream.Recv()
				if err == nil || time.Since(began) > time.Second {
					retry.recovered()
				}
				if err != nil {
					break
				}
				seen(message)
				if !yield(message, nil) {
					return
				}
			}
			if errors.Is(err, io.EOF) {
				return
			}
			if !retry.again(ctx, err) {
				yield(nil, err)
				return
			}
		}
	}
}
