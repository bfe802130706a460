package libvirt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	virt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// Vitals implements hypervisor.Hypervisor.
func (l *Libvirt) Vitals(ctx context.Context, uuid string) (hypervisor.Vitals, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (vitals hypervisor.Vitals, err error) {
		vitals.State, err = c.state(domain)
		vitals.State.Hung = l.hung(c, domain)
		if err != nil || vitals.State.Condition != 0 || vitals.State.Hung {
			return vitals, err
		}
		devices, err := c.devices(domain)
		if err != nil {
			return vitals, err
		}
		if balloon := devices.MemBalloon; balloon != nil && balloon.Stats != nil {
			vitals.BalloonPeriod = time.Duration(balloon.Stats.Period) * time.Second
		}
		const groups = virt.DomainStatsVCPU | virt.DomainStatsBalloon | virt.DomainStatsBlock | virt.DomainStatsInterface
		records, err := c.ConnectGetAllDomainStats([]virt.Domain{domain}, uint32(groups), 0)
		if err != nil {
			return vitals, err
		}
		if len(records) != 1 {
			return vitals, virt.Error{Code: uint32(virt.ErrNoDomain)}
		}
		readCounters(records[0].Params, &vitals)
		return vitals, nil
	})
}

func readCounters(stats []virt.TypedParam, vitals *hypervisor.Vitals) {
	of := func(group string, i uint64, name string) uint64 {
		return stat(stats, fmt.Sprintf("%s.%d.%s", group, i, name))
	}
	vitals.BalloonAnswer = stat(stats, "balloon.last-update")
	for i := range stat(stats, "vcpu.maximum") {
		vitals.VCPUs = append(vitals.VCPUs, hypervisor.VCPUTime{
			Ran: time.Duration(of("vcpu", i, "time")), Waited: time.Duration(of("vcpu", i, "delay")),
		})
	}
	for i := range stat(stats, "block.count") {
		vitals.Requests += of("block", i, "rd.reqs") + of("block", i, "wr.reqs")
	}
	for i := range stat(stats, "net.count") {
		vitals.Requests += of("net", i, "tx.pkts")
	}
}

func (c *connection) devices(domain virt.Domain) (*libvirtxml.DomainDeviceList, error) {
	live, err := c.DomainGetXMLDesc(domain, 0)
	if err != nil {
		return nil, err
	}
	definition := libvirtxml.Domain{Devices: new(libvirtxml.DomainDeviceList)}
	if err := definition.Unmarshal(live); err != nil {
		return nil, virt.Error{Message: fmt.Sprintf("read the domain's definition: %v", err)}
	}
	return definition.Devices, nil
}

// AskAgent implements hypervisor.Hypervisor. It asks for the time, because a command of its own choosing would taint the domain.
func (l *Libvirt) AskAgent(ctx context.Context, uuid string) (hypervisor.AgentReply, error) {
	return askDomain(ctx, l, uuid, func(c *connection, domain virt.Domain) (hypervisor.AgentReply, error) {
		if open, err := c.agentChannelOpen(domain); err != nil || !open {
			return hypervisor.AgentAbsent, err
		}
		if _, err := c.DomainAgentSetResponseTimeout(domain, agentPatience, 0); err != nil {
			return 0, err
		}
		_, _, err := c.DomainGetTime(domain, 0)
		if err == nil {
			return hypervisor.AgentAnswered, nil
		}
		if refusal, _ := errors.AsType[virt.Error](err); refusal.Code != uint32(virt.ErrAgentUnresponsive) {
			return 0, err
		}
		// libvirt gives the same error if the guest has closed the channel meanwhile.
		if open, err := c.agentChannelOpen(domain); err != nil || !open {
			return hypervisor.AgentAbsent, err
		}
		return hypervisor.AgentSilent, nil
	})
}

func (c *connection) agentChannelOpen(domain virt.Domain) (bool, error) {
	devices, err := c.devices(domain)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(devices.Channels, func(channel libvirtxml.DomainChannel) bool {
		target := channel.Target
		return target != nil && target.VirtIO != nil && target.VirtIO.Name == hypervisor.AgentChannel && target.VirtIO.State == "connected"
	}), nil
}
