package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const agentsMetric = "drover_agents_connected"

func measureTakeover(ctx context.Context, r *run) error {
	// By this time, a new leader has marked NotReady every host that it is going to.
	const verdict = 30 * time.Second
	return r.withFleet(ctx, 3, func(g *rig) error {
		before, err := g.client.Cluster.GetStatus(ctx, new(droverv1.GetStatusRequest))
		if err != nil {
			return err
		}
		began := time.Now()
		if _, err := g.lab.Kill(ctx, lab.Coordinator(before.GetLeader())); err != nil {
			return err
		}
		if err := until(ctx, "every agent is back", 10*pollInterval, func(ctx context.Context) (bool, error) {
			for _, name := range g.lab.Coordinators() {
				if name == before.GetLeader() {
					continue
				}
				if agents, err := g.read(ctx, name, "/metrics", agentsMetric); err != nil || int(agents) == r.Hosts {
					return true, err
				}
			}
			return false, nil
		}); err != nil {
			return err
		}
		r.add("seconds", "until every agent has been heard by the next", time.Since(began).Seconds(), seconds).atMost(30)
		if err := sleep(ctx, verdict-time.Since(began)); err != nil {
			return err
		}
		lost, err := g.hostsLostSince(ctx, before.GetRevision())
		r.add("declaredDead", "hosts that were called not ready", float64(lost), number).atMost(0)
		return err
	})
}

// hostsLostSince counts the hosts that have changed since a revision. Nothing else would change one in a fleet at rest.
func (g *rig) hostsLostSince(ctx context.Context, revision uint64) (lost int, err error) {
	hosts, err := g.client.List(ctx, &droverv1.ListRequest{Kind: droverv1.Kind_KIND_HOST})
	for _, host := range hosts {
		if host.GetMetadata().GetResourceVersion() > revision {
			lost++
		}
	}
	if err == nil && len(hosts) != g.Hosts {
		err = fmt.Errorf("the cluster has %d hosts, not %d", len(hosts), g.Hosts)
	}
	return lost, err
}
