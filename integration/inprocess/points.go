package inprocess

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Point is a place in the agent's work at which a test can step in.
type Point string

// The points around the agent's calls to libvirt.
const (
	BeforeCreate Point = "before create"
	AfterCreate  Point = "after create"
	AfterMark    Point = "after mark"
	BeforeResume Point = "before resume"
	AfterResume  Point = "after resume"
	BeforePause  Point = "before pause"
	AfterPause   Point = "after pause"
	BeforeReboot Point = "before reboot"
	AfterReboot  Point = "after reboot"
)

// Before returns the point just before an action of a hand-over.
func Before(action handover.Action) Point { return Point(action) }

// BeforeRecording returns the point just before a stage of a hand-over is journalled.
func BeforeRecording(stage handover.Stage) Point { return Point(stage.String()) }

// At calls fault when the host's agent next reaches a point, which waits there until fault returns. reached reports whether it has.
func (h *Host) At(point Point, fault func()) (reached func() bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var done atomic.Bool
	h.traps[point] = func() {
		fault()
		done.Store(true)
	}
	return done.Load
}

// Disarm drops the faults of At that have not been reached.
func (h *Host) Disarm() {
	h.mu.Lock()
	defer h.mu.Unlock()
	clear(h.traps)
}

func (h *Host) reach(a *agent, point Point) {
	var trap func()
	h.mu.Lock()
	if !a.killed {
		trap = h.traps[point]
		delete(h.traps, point)
	}
	h.mu.Unlock()
	if trap != nil {
		h.cluster.Tell("%s is at the point %q", h, point)
		trap()
	}
}

// agentsLibvirt is the model as one agent sees it: with the points, and with what the model does not know of disks.
type agentsLibvirt struct {
	hypervisor.Hypervisor
	host  *Host
	agent *agent
}

func (l agentsLibvirt) around(before, after Point, call func() error) error {
	l.host.reach(l.agent, before)
	err := call()
	if err == nil {
		l.host.reach(l.agent, after)
	}
	return err
}

func (l agentsLibvirt) Create(ctx context.Context, definition string) error {
	var domain libvirtxml.Domain
	if err := domain.Unmarshal(definition); err != nil {
		return fmt.Errorf("read the domain's XML: %w", err)
	}
	return l.around(BeforeCreate, AfterCreate, func() error {
		if l.host.cluster.safety.imageLocked(domain.Name) {
			return errors.New("another process is using the image")
		}
		return l.Hypervisor.Create(ctx, definition)
	})
}

func (l agentsLibvirt) Mark(ctx context.Context, uuid, mark string) error {
	return l.around("", AfterMark, func() error { return l.Hypervisor.Mark(ctx, uuid, mark) })
}

func (l agentsLibvirt) Resume(ctx context.Context, uuid string) error {
	return l.around(BeforeResume, AfterResume, func() error { return l.Hypervisor.Resume(ctx, uuid) })
}

func (l agentsLibvirt) Pause(ctx context.Context, uuid string) error {
	return l.around(BeforePause, AfterPause, func() error { return l.Hypervisor.Pause(ctx, uuid) })
}

func (l agentsLibvirt) Reboot(ctx context.Context, uuid string, force bool) error {
	return l.around(BeforeReboot, AfterReboot, func() error { return l.Hypervisor.Reboot(ctx, uuid, force) })
}

func (agentsLibvirt) DiskSize(context.Context, string, string) (uint64, error) { return diskSize, nil }
