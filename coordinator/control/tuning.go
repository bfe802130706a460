package control

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// timePerGiB and defaultStall are KubeVirt's, and defaultDowntime is Nova's.
	timePerGiB      = 150 * time.Second
	defaultStall    = 150 * time.Second
	defaultDowntime = 500 * time.Millisecond
	// leastTime leaves a small guest's target half of it to prepare. A target that may take longer adds to it.
	leastTime = time.Minute
	// passesAllowed is how many times a limited link may carry it all.
	passesAllowed = 3
)

// cargo returns how much a migration has to carry.
func cargo(s *state.State, vm *droverv1.VirtualMachine, copied []*droverv1.Pool) (bytes quantity.Bytes) {
	if vm.GetStatus().GetHost() != "" {
		bytes, _ = quantity.ParseBytes(s.Hardware(vm).GetMemory())
	}
	for _, pool := range copied {
		size, _ := quantity.ParseBytes(pool.GetSize())
		bytes += size
	}
	return bytes
}

// tune fills in a migration's settings. It warns of one that it has had to drop.
func (d *draft) tune(vm *droverv1.VirtualMachine, m *droverv1.Migration) {
	status := m.GetStatus()
	settings := &droverv1.MigrationSettings{ParallelConnections: new(int32(1)), AllowThrottling: new(false), AllowPostCopy: new(false)}
	cluster, asked := d.state.Config().GetSpec().GetMigration(), m.GetSpec().GetSettings()
	proto.Merge(settings, cluster)
	proto.Merge(settings, asked)
	// Merge would mix the seconds of one duration with the nanoseconds of another.
	settings.MaxDowntime = cmp.Or(asked.GetMaxDowntime(), cluster.GetMaxDowntime(), durationpb.New(defaultDowntime))
	settings.StallTimeout = cmp.Or(asked.GetStallTimeout(), cluster.GetStallTimeout(), durationpb.New(defaultStall))
	bandwidth, _ := quantity.ParseBytes(settings.GetBandwidth())
	settings.CompletionTimeout = cmp.Or(asked.GetCompletionTimeout(), cluster.GetCompletionTimeout(),
		durationpb.New(timeAllowed(d.mostCargo(vm, status.GetCopiedPools()), bandwidth)))
	if settings.GetAllowPostCopy() && settings.GetParallelConnections() > 1 && (!d.mixesSafely(status.GetSource()) || !d.mixesSafely(status.GetTarget())) {
		settings.ParallelConnections, status.Warning = new(int32(1)), "it used one connection, as post-copy with several loses the guest before QEMU 10.1"
	}
	status.Settings = settings
}

// mostCargo allows for disks that have filled up since they were measured, at the guest's boot.
func (d *draft) mostCargo(vm *droverv1.VirtualMachine, copied []*droverv1.Pool) quantity.Bytes {
	full := cargo(d.state, vm, nil)
	for _, disk := range d.state.Hardware(vm).GetDisks() {
		size, _ := quantity.ParseBytes(cmp.Or(disk.GetSize(), state.Setting[*droverv1.Image](d.state, disk.GetImage()).GetSpec().GetSize()))
		for _, pool := range copied {
			if pool.GetName() == disk.GetPool() {
				full += size
			}
		}
	}
	return max(full, cargo(d.state, vm, copied))
}

func (d *draft) mixesSafely(host string) bool {
	var major, minor int
	_, _ = fmt.Sscanf(d.state.Host(host).Status().GetQemuVersion(), "%d.%d", &major, &minor) // one that is unknown is old
	return major > 10 || major == 10 && minor >= 1
}

func timeAllowed(bytes, bandwidth quantity.Bytes) time.Duration {
	allowed := max(leastTime, timePerGiB/1024*time.Duration(bytes/quantity.MiB))
	if bandwidth > 0 {
		allowed = max(allowed, passesAllowed*time.Duration(bytes/bandwidth)*time.Second)
	}
	return allowed.Round(time.Second)
}
