package libvirt

import (
	"context"
	"fmt"
	"strconv"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/gauge"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// qemuProcess is a domain's QEMU, and the bytes of its guest's memory.
type qemuProcess struct {
	pid    int
	memory uint64
}

// MemoryUse implements hypervisor.Hypervisor. If the agent may not read QEMU's memory, it makes do with what the kernel and QEMU say.
func (l *Libvirt) MemoryUse(ctx context.Context, uuid string, patience time.Duration) (*droverv1.Reading, error) {
	process, err := askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (qemuProcess, error) {
		pid, err := l.process(domain)
		if err != nil {
			return qemuProcess{}, err
		}
		kibibytes, err := c.DomainGetMaxMemory(domain) // this does not wait for QEMU
		return qemuProcess{pid, kibibytes << 10}, err
	})
	if err != nil {
		return nil, err
	}
	if reading, err := gauge.Memory(ctx, process.pid, process.memory, patience); err == nil {
		return reading, nil
	}
	resident, err := gauge.Resident(process.pid)
	if err != nil {
		return nil, err
	}
	reading := &droverv1.Reading{UsedBytes: new(min(resident, process.memory))}
	if patience < time.Second {
		return reading, nil
	}
	if rate, err := l.DirtyRate(ctx, uuid); err == nil {
		reading.Written = []*droverv1.Written{{Within: durationpb.New(time.Second), Bytes: rate}}
	}
	return reading, nil
}

func (l *Libvirt) process(domain virt.Domain) (pid int, err error) {
	pid, err = strconv.Atoi(l.pid(domain))
	if err != nil {
		return 0, fmt.Errorf("find the process of %s in %s: %w", domain.Name, l.statusDir(), err)
	}
	return pid, nil
}
