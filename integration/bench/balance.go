package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/drover-kvm/drover/integration/bench/replay"
)

// contender is a balancer in the suite.
type contender struct {
	key, name string
	make      func() replay.Balancer
}

// The goals are set by the first three.
var contenders = []contender{
	{"none", "No balancing", func() replay.Balancer { return replay.None{} }},
	{"incus", "A model of Incus's rule", func() replay.Balancer { return new(replay.Incus) }},
	{"proxmox", "A model of Proxmox's rule", func() replay.Balancer { return new(replay.Proxmox) }},
	{"drover", "Drover", func() replay.Balancer { return new(replay.Drover) }},
	{"droverFromFile", "Drover, by half-hour means in a file", func() replay.Balancer { return &replay.Drover{FromFile: true} }},
}

// ErrNoTraces is the error of a suite whose traces are not where it has looked.
var ErrNoTraces = errors.New("there are no traces; name a tar.gz of them with --traces")

func measureBalance(ctx context.Context, r *run) error {
	traces, err := replay.Read(r.Traces)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", r.Traces, ErrNoTraces)
	} else if err != nil {
		return err
	}
	r.report.Replay = fmt.Sprintf("a replay of %d traces, in clusters of about %d VMs on hosts of about %d CPUs",
		len(traces), min(r.ClusterSize, len(traces)), r.HostCPUs)
	totals := map[string]replay.Result{}
	for _, percent := range []int{70, 75, 80} {
		for _, c := range contenders {
			setup := replay.Setup{VMsPerCluster: r.ClusterSize, HostCPUs: r.HostCPUs, MeanLoad: float64(percent) / 100}
			result, err := replay.Play(traces, setup, c.make)
			if err := errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			totals[c.key] = totals[c.key].Plus(result)
			r.addReplay(fmt.Sprint(c.key, percent), fmt.Sprintf("At %d%%: %s", percent, c.name), result)
		}
	}
	for i, c := range contenders {
		r.addReplay(c.key, "In all: "+c.name, totals[c.key])
		if figures := r.report.Figures[len(r.report.Figures)-2:]; i >= 3 {
			figures[0].atMost(min(totals["incus"].Unserved, totals["proxmox"].Unserved))
			figures[1].atMost(float64(totals["incus"].Migrations) / 2)
		}
	}
	return nil
}

func (r *run) addReplay(key, label string, result replay.Result) {
	r.add(key+"Unserved", label+", demand unserved", result.Unserved, cpuHours)
	r.add(key+"Migrations", label+", migrations", float64(result.Migrations), number)
}
