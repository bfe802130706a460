package control_test

import (
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func bearing(maxPause string) string {
	return "{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: db}, spec: {vcpus: 1, memory: 1Gi, " + maxPause + "}}"
}

func TestOnlyZeroRemovesALongestPause(t *testing.T) {
	c := newCluster(t)
	for _, step := range []struct {
		field string
		want  time.Duration
	}{{"maxPause: 300ms", 300 * time.Millisecond}, {"", 300 * time.Millisecond}, {"maxPause: 0s", 0}, {"", 0}} {
		c.ok(c.apply(bearing(step.field)))
		if got := c.state.VM("db").GetSpec().GetMaxPause(); got.AsDuration() != step.want || (got == nil) != (step.want == 0) {
			t.Errorf("after an apply with %q, maxPause is %v", step.field, got)
		}
	}
}

func TestAClusterThatCannotStoreThemRefusesALongestPauseAndZstd(t *testing.T) {
	c := firstRelease(t)
	c.refused(c.apply(bearing("maxPause: 300ms")), apierror.WrongPhase, "cannot set maxPause until the upgrade")
	c.refused(c.apply(setting("ClusterConfig", "default", "migration: {compression: zstd}")), apierror.WrongPhase, "cannot compress")
	_, err := call(c, migration.Migrate, &droverv1.MigrateRequest{Vm: "db", Settings: &droverv1.MigrationSettings{Compression: forecast.Zstd}})
	c.refused(err, apierror.WrongPhase, "cannot compress")
}
