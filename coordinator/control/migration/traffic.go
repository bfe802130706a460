package migration

import (
	"github.com/drover-kvm/drover/coordinator/control/txn"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Traffic counts the migrations that are under way.
type Traffic struct {
	limits   *droverv1.MigrationLimits
	all      int32
	from, to map[string]int32
}

// CountTraffic counts the migrations that use bandwidth now.
func CountTraffic(d *txn.Draft) Traffic {
	t := Traffic{limits: d.State().MigrationLimits(), from: map[string]int32{}, to: map[string]int32{}}
	for m := range d.State().ActiveMigrations() {
		// One that is unresolved uses no bandwidth, and may last for long.
		if status := m.GetStatus(); status.GetPhase() != Unresolved {
			t.all++
			t.from[status.GetSource()]++
			t.to[status.GetTarget()]++
		}
	}
	return t
}

// Admits reports whether the cluster's limits allow one more migration between two hosts.
func (t Traffic) Admits(source, target string) bool {
	return t.all < t.limits.GetPerCluster() && t.from[source] < t.limits.GetPerSource() && t.to[target] < t.limits.GetPerTarget()
}
