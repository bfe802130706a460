package storage

import (
	"testing"

	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func withFree(free quantity.Bytes) Health {
	return Health{Pool: &droverv1.Pool{Name: "p", Free: free.String()}, FreeSpace: free, TotalSpace: 100 * quantity.MiB}
}

func TestSmallChangesOfFreeSpaceAreNotReported(t *testing.T) {
	previous := &droverv1.HostStatus{Pools: []*droverv1.Pool{withFree(50 * quantity.MiB).Pool}}
	for free, want := range map[quantity.Bytes]string{46: "50Mi", 54: "50Mi", 45: "45Mi", 55: "55Mi"} {
		if got := withFree(free * quantity.MiB).smoothed(previous).GetFree(); got != want {
			t.Errorf("%d MiB is reported as %s, want %s", free, got, want)
		}
	}
}

func TestAPoolStaysNearlyFullUntilItHasClearlyMoreRoom(t *testing.T) {
	wasFull := &droverv1.HostStatus{PoolProblems: []*droverv1.PoolProblem{{Pool: "p"}}}
	for _, c := range []struct {
		free     quantity.Bytes
		previous *droverv1.HostStatus
		want     bool
	}{{4, nil, true}, {6, nil, false}, {6, wasFull, true}, {8, wasFull, false}} {
		if got := withFree(c.free * quantity.MiB).nearlyFull(c.previous); got != c.want {
			t.Errorf("with %d%% free after %v, nearly full is %t", c.free, c.previous, got)
		}
	}
}
