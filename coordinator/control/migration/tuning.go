package migration

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// timePerGiB is KubeVirt's.
	timePerGiB = 150 * time.Second
	// leastTime is the shortest time limit. Half of it is for the target to prepare. A longer timeout for that is added on.
	leastTime = time.Minute
	// passesAllowed is how many full copies the time limit allows for, if the bandwidth is limited.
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

// CheckSettings refuses settings that the cluster cannot store yet, and would drop without a word.
func CheckSettings(s *state.State, settings *droverv1.MigrationSettings) error {
	if settings.GetCompression() != forecast.Zstd {
		return nil
	}
	return txn.CheckLevel(s, version.Operations, "compress migrations")
}

// fillSettings completes a migration's settings from the cluster's and the defaults. It warns of settings that the
// hosts cannot use, and of hazards that did not rule out the target.
func fillSettings(d *txn.Draft, vm *droverv1.VirtualMachine, m *droverv1.Migration) {
	status := m.GetStatus()
	settings := forecast.Settings(d.State(), vm, m.GetSpec().GetSettings())
	bandwidth, _ := quantity.ParseBytes(settings.GetBandwidth())
	settings.CompletionTimeout = cmp.Or(settings.GetCompletionTimeout(),
		durationpb.New(TimeAllowed(MostBytesToCopy(d, vm, status.GetCopiedPools()), bandwidth)))
	status.Warning = d.Fleet().Advise(vm, status.GetTarget(), settings)
	settings.ParallelConnections = new(cmp.Or(settings.GetParallelConnections(), 1)) // a cold move has no use for more
	if status.GetCold() {
		settings.Compression = forecast.Uncompressed
	}
	status.Settings = settings
}

// MostBytesToCopy is bytesToCopy if the disks have filled up since they were measured, which was when the guest booted.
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

// TimeAllowed returns the default time limit for copying that many bytes. A bandwidth of 0 means no limit.
func TimeAllowed(bytes, bandwidth quantity.Bytes) time.Duration {
	allowed := max(leastTime, timePerGiB/1024*time.Duration(bytes/quantity.MiB))
	if bandwidth > 0 {
		allowed = max(allowed, passesAllowed*time.Duration(bytes/bandwidth)*time.Second)
	}
	return allowed.Round(time.Second)
}
