package fleet

import (
	"context"
	"errors"
	"runtime"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// pacer lets guests boot one after another, each when all else in the process has had its turn. Real
// hosts boot theirs side by side. Here, thousands at once would hold up every host's heartbeat.
type pacer chan struct{}

func (p pacer) run(ctx context.Context) {
	for {
		select {
		case p <- struct{}{}:
			runtime.Gosched()
		case <-ctx.Done():
			return
		}
	}
}

// paced is a hypervisor whose boots wait for a pacer.
type paced struct {
	hypervisor.Hypervisor
	pacer pacer
}

// XML is what an agent asks for last before it writes a new domain's, which is most of the work.
func (h paced) XML(ctx context.Context, uuid string) (string, error) {
	definition, err := h.Hypervisor.XML(ctx, uuid)
	if errors.Is(err, hypervisor.ErrNoDomain) {
		select {
		case <-h.pacer:
		case <-ctx.Done():
		}
	}
	return definition, err
}
