package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const agentsMetric = "drover_agents_connected"

// measureRestart kills the coordinator, so it has no chance to tidy its store, and leaves the agents calling.
func measureRestart(ctx context.Context, r *run) error {
	return r.withFleet(ctx, 1, func(g *rig) error {
		coordinator, err := g.lab.Kill(ctx, lab.Coordinator(g.first()))
		if err != nil {
			return err
		}
		began, revived := time.Now(), make(chan error, 1)
		go func() { revived <- g.lab.Revive(ctx, coordinator) }()
		err = until(ctx, "the coordinator takes a write", pollInterval, func(ctx context.Context) (bool, error) {
			// A new client each time, as one that has been refused backs off for up to a second.
			c, err := g.lab.Client()
			if err != nil {
				return false, err
			}
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return g.listening(ctx) && (&rig{g.run, g.lab, c}).apply(ctx, Plain.vm(r.VMs)) == nil, c.Close()
		})
		r.add("seconds", "from the start to the first write", time.Since(began).Seconds(), seconds).under(5)
		return errors.Join(err, <-revived, g.verify(ctx, r.VMs+1))
	})
}

func (g *rig) listening(ctx context.Context) bool {
	_, err := g.get(ctx, g.first(), "/debug/pprof/")
	return err == nil
}

func measureTakeover(ctx context.Context, r *run) error {
	// A host that is going to be given up has been by then.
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
			leader, err := g.lab.Leader(ctx)
			if err != nil {
				return false, err
			}
			agents, err := g.read(ctx, leader, "/metrics", agentsMetric)
			return int(agents) == r.Hosts, err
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

// hostsLostSince counts those that have changed since a revision. Nothing else would change one in a fleet at rest.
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
