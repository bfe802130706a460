package bench

import (
	"context"
	"errors"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// place creates more VMs, one to a call, and returns the time from the first call to the listing that
// finds none pending. A listing shows only what is committed.
func (g *rig) place(ctx context.Context, count int) (time.Duration, error) {
	g.Log.Info("placing", "vms", count, "shape", g.Shape)
	first := g.created
	g.created += count
	return timed(func() error {
		if err := fromClients(ctx, count, func(ctx context.Context, i int) error { return g.apply(ctx, g.Shape.vm(first+i)) }); err != nil {
			return err
		}
		return g.awaitNone(ctx, droverv1.Kind_KIND_VIRTUAL_MACHINE, "status.phase=Pending", pollInterval)
	})
}

// fill places VMs in bursts, and lets the hosts boot each before the next. It returns the time of the placing.
func (g *rig) fill(ctx context.Context, count int) (total time.Duration, _ error) {
	const burst = 5000
	for ; count > 0; count -= burst {
		took, err := g.place(ctx, min(count, burst))
		total += took
		if err == nil {
			err = g.awaitRunning(ctx)
		}
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

func (g *rig) verify(ctx context.Context) error {
	export, err := g.client.Export(ctx)
	if err != nil {
		return err
	}
	var vms []*droverv1.VirtualMachine
	for _, typed := range export.Objects {
		if vm, ok := typed.(*droverv1.VirtualMachine); ok {
			vms = append(vms, vm)
		}
	}
	return g.Shape.verify(vms, len(g.lab.Hosts()), g.created)
}

func measurePlacement(ctx context.Context, r *run) error {
	var placed time.Duration
	if err := r.withLab(ctx, lab.Options{Simulated: r.Hosts, Coordinators: 1}, func(g *rig) (err error) {
		finish := g.profile(ctx, g.first(), 3)
		placed, err = g.place(ctx, r.VMs)
		err = errors.Join(err, finish())
		if err != nil {
			return err
		}
		return g.verify(ctx)
	}); err != nil {
		return err
	}
	rate := float64(r.VMs) / placed.Seconds()
	r.add("perSecond", "placements", rate, perSecond)
	r.add("seconds", "until the last is committed", placed.Seconds(), seconds)
	if r.Peer == "" {
		return nil
	}
	peer, err := r.measurePeer(ctx)
	if err != nil {
		return err
	}
	peerRate := float64(r.VMs) / peer.took.Seconds()
	r.add("peerPerSecond", "placements by Kubernetes "+peer.version, peerRate, perSecond)
	r.add("timesPeer", "Drover to Kubernetes", rate/peerRate, times).atLeast(10)
	return nil
}
