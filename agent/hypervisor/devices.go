package hypervisor

import (
	"context"
	"errors"
	"time"

	"k8s.io/utils/cpuset"
)

// Devices changes running domains beside their drives, and shows their screens. A call that gets no answer may still take effect.
type Devices interface {
	// SetVCPUs brings a guest to a number of vCPUs.
	SetVCPUs(ctx context.Context, uuid string, count uint32) error
	Plug(ctx context.Context, uuid, deviceXML string) error
	// Update changes a device that the domain has, such as the limits or the link of an interface.
	Update(ctx context.Context, uuid, deviceXML string) error
	// LimitDisk replaces the limits of the drive at a target.
	LimitDisk(ctx context.Context, uuid, target string, limits DiskLimits) error
	// Pin confines each vCPU to some of the host's CPUs, and QEMU's other threads to emulator.
	Pin(ctx context.Context, uuid string, vcpus []cpuset.CPUSet, emulator cpuset.CPUSet) error
	// Screenshot returns what a guest's first screen shows, as a PNG file.
	Screenshot(ctx context.Context, uuid string) ([]byte, error)
}

// DiskLimits is what a drive may carry in a second. 0 is no limit.
type DiskLimits struct{ Bytes, ReadBytes, WriteBytes, IOPS, ReadIOPS, WriteIOPS uint64 }

// ErrNoAgent is a definite answer: nothing in the guest has the channel for an agent open, or the guest is paused.
var ErrNoAgent = errors.New("the guest has no agent that runs")

// GuestAgent asks QEMU's agent inside a guest. A guest can answer anything, or nothing. Any call that it leaves unanswered fails with
// ErrUnavailable within about a minute, and may still take effect.
type GuestAgent interface {
	// Addresses returns, as text, the IP addresses that the guest says the domain's own interfaces have.
	Addresses(ctx context.Context, uuid string) ([]string, error)
	// Freeze has the guest flush its file systems and hold all writes to them, until Thaw.
	Freeze(ctx context.Context, uuid string) error
	Thaw(ctx context.Context, uuid string) error
	// Clock reads the guest's clock, and SetClock sets it to the host's.
	Clock(ctx context.Context, uuid string) (time.Time, error)
	SetClock(ctx context.Context, uuid string) error
}

// AgentChannel is the name of the virtio port on which a guest's agent listens.
const AgentChannel = "org.qemu.guest_agent.0"
