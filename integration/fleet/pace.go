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

// A fleet with fewer hosts keeps its priority. It uses too little CPU to matter, and would be starved on a busy machine.
const leastHostsToYield = 200

// lowerPriority gives this process idle priority, where the kernel allows that. Real
// hosts have processors of their own, and take nothing from the coordinators and their clients.
func lowerPriority() {
	threads, _ := os.ReadDir("/proc/self/task") // later threads inherit their priority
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

// XML waits for the pacer if there is no such domain. An agent asks for that just before the costly part of a boot.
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
