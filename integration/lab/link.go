package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/drover-kvm/drover/integration/lab/supervisor"
)

// LinkRate is the speed of a link, in bits a second.
type LinkRate uint64

// The units of a LinkRate, and the rate of a link that has no limit.
const (
	Unlimited LinkRate = 0
	Megabit   LinkRate = 1_000_000
	Gigabit            = 1000 * Megabit
)

// LimitLink limits what each of the named hosts, or every host, sends to the switch. That includes its guests' traffic.
// Unlimited lifts the limit, and a host that is killed loses it.
func (l *Lab) LimitLink(ctx context.Context, rate LinkRate, hosts ...string) error {
	if len(hosts) == 0 {
		hosts = l.plan.Hosts
	}
	for _, host := range hosts {
		if !slices.Contains(l.plan.Hosts, host) {
			return usagef("the lab has no host %q; it has %s", host, strings.Join(l.plan.Hosts, ", "))
		}
		door, err := l.door(ctx, host)
		if err != nil {
			return err
		}
		if err := door.InNetwork(func() error { return limitUplink(rate) }); err != nil {
			return fmt.Errorf("limit the link of %s: %w", host, err)
		}
	}
	return nil
}

// limitUplink puts a token bucket on the uplink of the calling thread's place.
func limitUplink(rate LinkRate) error {
	uplink, old, err := findBucket()
	if err != nil {
		return err
	}
	if rate == Unlimited {
		if old == nil {
			return nil
		}
		return netlink.QdiscDel(old)
	}
	bytesPerSecond := max(uint64(rate)/8, 1)
	// The bucket holds 4 ms, so that a late timer on a busy machine costs no bandwidth, and at least one offloaded segment.
	burst := uint32(max(bytesPerSecond/250, 80<<10))
	return netlink.QdiscReplace(&netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: uplink.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT},
		Rate:       bytesPerSecond,
		Buffer:     netlink.Xmittime(bytesPerSecond, burst),
		Limit:      4 * burst,
	})
}

// findBucket returns the uplink, and its token bucket if it has one.
func findBucket() (netlink.Link, netlink.Qdisc, error) {
	uplink, err := netlink.LinkByName(supervisor.Uplink)
	if err != nil {
		return nil, nil, err
	}
	queues, err := netlink.QdiscList(uplink)
	for _, queue := range queues {
		if bucket, ok := queue.(*netlink.Tbf); ok {
			return uplink, bucket, err
		}
	}
	return uplink, nil, err
}
