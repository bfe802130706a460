package session

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const (
	// readAhead is how many other messages may wait while leases overtake them.
	readAhead = 256
	// leaseTime is ample for a leader to answer a request for a lease.
	leaseTime = time.Second
)

// takeLeases returns the function that reads the stream's next message. On a host with a watchdog, it reads ahead and takes the
// leases at once, so that a journal which is slow to write does not reset the host.
func (s *Session) takeLeases(ctx context.Context, stream nodev1.SessionService_ConnectClient) func() (*nodev1.ConnectResponse, error) {
	if s.config.Watchdog == nil {
		return stream.Recv
	}
	messages := make(chan *nodev1.ConnectResponse, readAhead)
	var failure error
	s.tasks.Go(func() {
		defer close(messages)
		for failure == nil {
			var message *nodev1.ConnectResponse
			message, failure = stream.Recv()
			if lease := message.GetLease(); lease != nil {
				s.config.Watchdog.Take(lease)
			} else if failure == nil {
				select {
				case messages <- message:
				case <-ctx.Done():
					failure = ctx.Err()
				}
			}
		}
	})
	return func() (*nodev1.ConnectResponse, error) {
		if message, open := <-messages; open {
			return message, nil
		}
		return nil, failure
	}
}

// journalFailed returns its argument. On a host with a watchdog it first lets a lease arrive, as the error ends this stream and
// may end every other.
func (s *Session) journalFailed(ctx context.Context, err error) error {
	if s.config.Watchdog != nil {
		wait.Sleep(ctx, leaseTime)
	}
	return err
}
