package bench

import (
	"context"
	"errors"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// place creates VMs, one to a call, and returns the time from the first call to the listing that
// finds none pending. A listing shows only what is committed.
func (g *rig) place(ctx context.Context, count int) (time.Duration, error) {
	g.Log.Info("placing", "vms", count, "shape", g.Shape)
	return timed(func() error {
		if err := fromClients(ctx, count, func(ctx context.Context, i int) error { return g.apply(ctx, g.Shape.vm(i)) }); err != nil {
			return err
		}
		return g.awaitNone(ctx, droverv1.Kind_KIND_VIRTUAL_MACHINE, "status.phase=Pending", pollInterval)
	})
}

func (g *rig) verify(ctx context.Context, count int) error {
	vms, err := client.All[*droverv1.VirtualMachine](ctx, g.client)
	if err != nil {
		return err
	}
	return g.Shape.verify(vms, len(g.lab.Hosts()), count)
}

func measurePlacement(ctx context.Context, r *run) error {
	var placed, running time.Duration
	if err := r.withLab(ctx, lab.Options{Simulated: r.Hosts, Coordinators: 1}, func(g *rig) (err error) {
		finish := g.profile(ctx, g.first(), 3)
		running, err = timed(func() (err error) {
			if placed, err = g.place(ctx, r.VMs); err != nil {
				return err
			}
			return g.awaitRunning(ctx)
		})
		if err = errors.Join(err, finish()); err != nil {
			return err
		}
		return g.verify(ctx, r.VMs)
	}); err != nil {
		return err
	}
	rate := float64(r.VMs) / placed.Seconds()
	r.add("perSecond", "placements", rate, perSecond)
	r.add("seconds", "until the last is committed", placed.Seconds(), seconds)
	r.add("runningSeconds", "until every agent has reported its VMs running", running.Seconds(), seconds)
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

// measureGrowth leaves the agents connected, so the memory includes theirs.
func measureGrowth(ctx context.Context, r *run) error {
	const factor = 10
	var each, memory [2]float64
	for i, divisor := range []int{factor, 1} {
		hosts, vms := r.Hosts/divisor, r.VMs/divisor
		if err := r.Shape.check(hosts, vms); err != nil {
			return err
		}
		if err := r.withLab(ctx, lab.Options{Simulated: hosts, Coordinators: 1}, func(g *rig) error {
			took, err := g.place(ctx, vms)
			if err == nil {
				err = g.awaitRunning(ctx)
			}
			if err != nil {
				return err
			}
			used, err := g.usage(ctx, lab.Coordinator(g.first()))
			each[i], memory[i] = float64(took.Microseconds())/float64(vms), used.residentMiB
			return errors.Join(err, g.verify(ctx, vms))
		}); err != nil {
			return err
		}
	}
	r.add("smallMicroseconds", "time for a placement, at a tenth of the size", each[0], microseconds)
	r.add("microseconds", "at full size", each[1], microseconds)
	r.add("timeGrowth", "growth", each[1]/each[0], times).atMost(factor)
	r.add("smallMiB", "memory, at a tenth of the size", memory[0], mebibytes)
	r.add("mib", "at full size", memory[1], mebibytes)
	r.add("memoryGrowth", "growth", memory[1]/memory[0], times).atMost(factor)
	return nil
}
