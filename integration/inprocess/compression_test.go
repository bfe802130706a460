package inprocess_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/integration/inprocess"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// compressing tells each end whether to ask for zstd, whatever the settings say, and notes what the target then expects.
type compressing struct {
	hypervisor.Hypervisor
	source, target bool
	expected       *atomic.Bool
}

func (c compressing) Send(ctx context.Context, uuid string, o hypervisor.SendOptions) (hypervisor.Outgoing, hypervisor.Offer, error) {
	o.Zstd = c.source
	return c.Hypervisor.Send(ctx, uuid, o)
}

func (c compressing) Receive(
	ctx context.Context, offer hypervisor.Offer, address hypervisor.Address, mode hypervisor.Mode,
) (hypervisor.Incoming, hypervisor.Destination, error) {
	mode.Zstd = c.target
	incoming, destination, err := c.Hypervisor.Receive(ctx, offer, address, mode)
	c.expected.Store(destination.Zstd)
	return incoming, destination, err
}

// The model fails a migration in which only one end compresses.
func TestMemoryIsCompressedOnBothEndsOrOnNeither(t *testing.T) {
	t.Parallel()
	for name, ends := range map[string]compressing{
		"both": {source: true, target: true}, "only the source": {source: true}, "only the target": {target: true},
	} {
		ends.expected = new(atomic.Bool)
		options := inprocess.Options{Coordinators: 1, Hosts: 2, Sabotage: func(h hypervisor.Hypervisor) hypervisor.Hypervisor {
			return compressing{h, ends.source, ends.target, ends.expected}
		}}
		subtest(t, name, options, func(c *cluster) {
			web := c.Boot("web")
			web.Migrate(c.HostOtherThan(web.RunsOn())).AwaitPhase(droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED)
			if got := ends.expected.Load(); got != (ends.source && ends.target) {
				c.Errorf("the target expects compressed memory: %t", got)
			}
		})
	}
}
