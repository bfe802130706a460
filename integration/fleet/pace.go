package fleet

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// A smaller fleet takes too little to matter, and would only be starved on a busy machine.
const leastToGiveWay = 200

// giveWay leaves this process the CPU time that no other wants, where the kernel allows that. Real
// hosts have processors of their own, and take nothing from the coordinators and their clients.
func giveWay() {
	threads, _ := os.ReadDir("/proc/self/task") // later ones take after these
	for _, thread := range threads {
		if id, err := strconv.Atoi(thread.Name()); err == nil {
			_ = unix.SchedSetAttr(id, &unix.SchedAttr{Policy: unix.SCHED_IDLE}, 0)
		}
	}
}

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
