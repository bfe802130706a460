package migration

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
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

// bytesToCopy returns how much a migration has to carry.
func bytesToCopy(s *state.State, vm *droverv1.VirtualMachine, copied []*droverv1.Pool) (bytes quantity.Bytes) {
	if vm.GetStatus().GetHost() != "" {
		bytes, _ = quantity.ParseBytes(s.Hardware(vm).GetMemory())
	}
	for _, pool := range copied {
		size, _ := quantity.ParseBytes(pool.GetSize())
		bytes += size
	}
	return bytes
}

// fillSettings fills in a migration's settings. It warns of one that it has had to drop, and of the hazards that did not bar the target.
func fillSettings(d *txn.Draft, vm *droverv1.VirtualMachine, m *droverv1.Migration) {
	status := m.GetStatus()
	settings := &droverv1.MigrationSettings{AllowThrottling: new(false), AllowPostCopy: new(false)}
	cluster, asked := d.State().Config().GetSpec().GetMigration(), m.GetSpec().GetSettings()
	proto.Merge(settings, cluster)
	proto.Merge(settings, asked)
	// Merge would mix the seconds of one duration with the nanoseconds of another.
	settings.MaxDowntime = cmp.Or(asked.GetMaxDowntime(), cluster.GetMaxDowntime(), durationpb.New(defaultDowntime))
	settings.StallTimeout = cmp.Or(asked.GetStallTimeout(), cluster.GetStallTimeout(), durationpb.New(defaultStall))
	bandwidth, _ := quantity.ParseBytes(settings.GetBandwidth())
	settings.CompletionTimeout = cmp.Or(asked.GetCompletionTimeout(), cluster.GetCompletionTimeout(),
		durationpb.New(TimeAllowed(MostBytesToCopy(d, vm, status.GetCopiedPools()), bandwidth)))
	status.Warning = d.Fleet().Advise(vm, status.GetTarget(), settings)
	settings.ParallelConnections = new(cmp.Or(settings.GetParallelConnections(), 1)) // a cold move has no use for more
	status.Settings = settings
}

// MostBytesToCopy allows for disks that have filled up since they were measured, at the guest's boot.
func MostBytesToCopy(d *txn.Draft, vm *droverv1.VirtualMachine, copied []*droverv1.Pool) quantity.Bytes {
	full := bytesToCopy(d.State(), vm, nil)
	for _, disk := range d.State().Hardware(vm).GetDisks() {
		size, _ := quantity.ParseBytes(cmp.Or(disk.GetSize(), state.Setting[*droverv1.Image](d.State(), disk.GetImage()).GetSpec().GetSize()))
		for _, pool := range copied {
			if pool.GetName() == disk.GetPool() {
				full += size
			}
		}
	}
	return max(full, bytesToCopy(d.State(), vm, copied))
}

func TimeAllowed(bytes, bandwidth quantity.Bytes) time.Duration {
	allowed := max(leastTime, timePerGiB/1024*time.Duration(bytes/quantity.MiB))
	if bandwidth > 0 {
		allowed = max(allowed, passesAllowed*time.Duration(bytes/bandwidth)*time.Second)
	}
	return allowed.Round(time.Second)
}
