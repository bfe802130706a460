package gauge

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"time"

	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const (
	partSize = 64 << 10
	// What arrives during warmUp is not counted, as TCP is still opening its window and a shaper may let a burst through.
	warmUp   = 80 * time.Millisecond
	testTime = 200 * time.Millisecond
	// mostParts ends the test of a link that is very fast, or that takes no time at all, as a simulated one does.
	mostParts = 2048
)

// Link sends to another host until that has measured the rate, and returns it in bytes a second. It is 0 if that could not.
func Link(ctx context.Context, peer nodev1.LinkServiceClient) (uint64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out, err := peer.Absorb(ctx)
	if err != nil {
		return 0, err
	}
	part := &nodev1.AbsorbRequest{Data: make([]byte, partSize)}
	rand.Read(part.GetData()) // so that a link which compresses gains nothing
	for err == nil {
		err = out.Send(part)
	}
	if !errors.Is(err, io.EOF) { // io.EOF says that the other host has answered
		return 0, err
	}
	answer, err := out.CloseAndRecv()
	return answer.GetBytesPerSecond(), err
}

// Absorber is the receiving end of Link.
type Absorber struct {
	nodev1.UnsafeLinkServiceServer
	// OtherLink is set if guests reach this host at another address than its agent's, so that a test would say nothing of their link.
	OtherLink bool
}

// Absorb implements nodev1.LinkServiceServer.
func (a Absorber) Absorb(in nodev1.LinkService_AbsorbServer) error {
	if a.OtherLink {
		return in.SendAndClose(new(nodev1.AbsorbResponse))
	}
	var began, counting time.Time
	counted := 0
	for parts := 0; parts < mostParts && (counted == 0 || time.Since(counting) < testTime); parts++ {
		part, err := in.Recv()
		switch {
		case err != nil:
			return err
		case parts == 0:
			began = time.Now()
		case !counting.IsZero():
			counted += len(part.GetData())
		case time.Since(began) >= warmUp || parts >= mostParts/4:
			counting = time.Now()
		}
	}
	answer := new(nodev1.AbsorbResponse)
	if took := time.Since(counting); took > 0 {
		answer.BytesPerSecond = uint64(float64(counted) / took.Seconds())
	}
	return in.SendAndClose(answer)
}
