package bench

import (
	"context"
	"errors"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// restartAlone kills a simulated lab's only coordinator and its hosts, and starts the coordinator
// again. A new leader gives the agents 20 seconds to find it, and their hosts are Ready until then.
func (g *rig) restartAlone(ctx context.Context) error {
	for _, t := range []lab.Target{lab.Coordinator(g.first()), lab.Fleet()} {
		if _, err := g.lab.Kill(ctx, t); err != nil {
			return err
		}
	}
	return g.lab.Revive(ctx, lab.Coordinator(g.first()))
}

// measureMemory first measures the coordinator without agents, to compare with a Kubernetes that has no kubelets.
func measureMemory(ctx context.Context, r *run) error {
	var alone, connected usage
	if err := r.withLab(ctx, lab.Options{Simulated: r.Hosts, Coordinators: 1}, func(g *rig) (err error) {
		coordinator := lab.Coordinator(g.first())
		if err := g.restartAlone(ctx); err != nil {
			return err
		}
		if _, err := g.place(ctx, r.VMs); err != nil {
			return err
		}
		alone, err = g.usage(ctx, coordinator)
		if err != nil {
			return err
		}
		if err := errors.Join(g.profile(ctx, g.first(), 1)(), g.lab.Revive(ctx, lab.Fleet()), g.awaitRunning(ctx)); err != nil {
			return err
		}
		connected, err = g.usage(ctx, coordinator)
		return errors.Join(err, g.verify(ctx))
	}); err != nil {
		return err
	}
	r.add("mib", "the coordinator, with no agent connected", alone.residentMiB, mebibytes)
	r.add("connectedMiB", "with all connected", connected.residentMiB, mebibytes)
	r.add("kibPerConnection", "for each connection", (connected.residentMiB-alone.residentMiB)*1024/float64(r.Hosts), kibibytes)
	if r.Peer == "" {
		return nil
	}
	peer, err := r.measurePeer(ctx)
	if err != nil {
		return err
	}
	r.add("peerMiB", "Kubernetes "+peer.version, peer.residentMiB, mebibytes)
	r.add("timesPeer", "Drover to Kubernetes, with no agent connected", alone.residentMiB/peer.residentMiB, times).under(0.25)
	return nil
}

func measureIdle(ctx context.Context, r *run) error {
	const applied = "drover_raft_applied_index"
	return r.withFleet(ctx, 3, func(g *rig) error {
		leader, err := g.lab.Leader(ctx)
		if err != nil {
			return err
		}
		// The first read of the metrics triggers a health check of the cluster. The pause keeps that out of the measurement.
		first, err := g.read(ctx, leader, "/metrics", applied)
		err = errors.Join(err, sleep(ctx, min(r.Duration, 10*time.Second)))
		if err != nil {
			return err
		}
		finish := g.profile(ctx, leader, int(r.Duration.Seconds()))
		before, errBefore := g.usage(ctx, lab.Coordinator(leader))
		watched, errSleep := timed(func() error { return sleep(ctx, r.Duration) })
		after, errAfter := g.usage(ctx, lab.Coordinator(leader))
		last, errLast := g.read(ctx, leader, "/metrics", applied)
		agents, errAgents := g.read(ctx, leader, "/metrics", agentsMetric)
		r.add("agents", "agents connected", agents, number).atLeast(float64(r.Hosts))
		measured, errLoad := g.countMeasured(ctx)
		r.add("measured", "hosts whose load the leader knows", float64(measured), number).atLeast(float64(min(r.Hosts, mostListed)))
		r.add("entries", "log entries written", last-first, number).atMost(0)
		r.add("cores", "the leader's CPU", (after.cpuSeconds-before.cpuSeconds)/watched.Seconds(), cores).under(0.35)
		return errors.Join(errBefore, errSleep, errAfter, errLast, errAgents, errLoad, finish())
	})
}

// mostListed is the most hosts that drover top lists.
const mostListed = 10_000

// countMeasured shows that the leader has been taking in samples, without which its CPU time would say nothing of them.
func (g *rig) countMeasured(ctx context.Context) (hosts int, _ error) {
	top, err := g.client.Usage.TopHosts(ctx, new(droverv1.TopHostsRequest))
	for _, h := range top.GetItems() {
		if h.GetTime() != nil {
			hosts++
		}
	}
	return hosts, err
}

func measureFootprint(ctx context.Context, r *run) error {
	return r.withHosts(ctx, func(g *rig) error {
		err := errors.Join(sleep(ctx, r.Duration), g.awaitNone(ctx, droverv1.Kind_KIND_HOST, "status.phase!=Ready", pollInterval))
		if err != nil {
			return err
		}
		coordinator, errCoordinator := g.usage(ctx, lab.Coordinator(g.first()))
		agent, errAgent := g.usage(ctx, lab.Agent(pair[0]))
		r.add("coordinatorMiB", "the coordinator", coordinator.residentMiB, mebibytes).under(40)
		r.add("agentMiB", "an agent", agent.residentMiB, mebibytes).under(30)
		return errors.Join(errCoordinator, errAgent)
	})
}
