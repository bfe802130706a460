package control

import droverv1 "github.com/drover-kvm/drover/proto/drover/v1"

// traffic counts the migrations that are under way.
type traffic struct {
	limits   *droverv1.MigrationLimits
	all      int32
	from, to map[string]int32
}

func (d *draft) traffic() traffic {
	t := traffic{limits: d.state.MigrationLimits(), from: map[string]int32{}, to: map[string]int32{}}
	for m := range d.state.ActiveMigrations() {
		// One that is unresolved uses no bandwidth, and may last for long.
		if status := m.GetStatus(); status.GetPhase() != unresolved {
			t.all++
			t.from[status.GetSource()]++
			t.to[status.GetTarget()]++
		}
	}
	return t
}

func (t traffic) admits(source, target string) bool {
	return t.all < t.limits.GetPerCluster() && t.from[source] < t.limits.GetPerSource() && t.to[target] < t.limits.GetPerTarget()
}
