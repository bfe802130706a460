package client

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// quiet is a stream that says nothing for a while, and then ends.
type quiet struct {
	grpc.ClientStream
	lasts time.Duration
	end   error
}

func (q quiet) Recv() (*struct{}, error) {
	time.Sleep(q.lasts)
	return nil, q.end
}

func TestEachOutageOfAQuietStreamGetsTheWholePatience(t *testing.T) {
	for lasts, want := range map[time.Duration]codes.Code{time.Minute: codes.OK, 0: codes.Unavailable} {
		synctest.Test(t, func(t *testing.T) {
			opened, got := 0, codes.OK
			for _, err := range resume(t.Context(), &Client{patience: defaultPatience},
				func(context.Context) (grpc.ServerStreamingClient[struct{}], error) {
					opened++
					if opened == 100 {
						return quiet{end: io.EOF}, nil
					}
					return quiet{lasts: lasts, end: status.Error(codes.Unavailable, "the leader has changed")}, nil
				},
				func(*struct{}) {},
			) {
				got = status.Code(err)
			}
			if got != want {
				t.Errorf("streams that last %s: got %s after %d of them, want %s", lasts, got, opened, want)
			}
		})
	}
}
