package control_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestAnOlderClientKeepsTheSettingsThatItCannotSee(t *testing.T) {
	c := ranked(t, "8Gi")
	plain := proto.CloneOf(c.state.Config())
	plain.Metadata.ResourceVersion = 0
	c.ok(c.apply(`{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default},
		spec: {rehearseNewHosts: true, migration: {compression: zstd}, hazards: {mtu: Ignore}}}`))
	for _, level := range []version.Level{version.FirstRelease, version.CurrentLevel()} {
		_, err := call(c, control.Apply, &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(plain)}, Level: uint32(level)})
		c.ok(err)
		spec, kept := c.state.Config().GetSpec(), level == version.FirstRelease
		if spec.GetRehearseNewHosts() != kept || (spec.GetMigration().GetCompression() != 0) != kept || (len(spec.GetHazards()) > 0) != kept {
			t.Errorf("a client of level %d has left %v", level, spec)
		}
	}
}

func TestNewHostsAreRehearsedOnlyOnceTheClusterCan(t *testing.T) {
	c := firstRelease(t)
	if c.apply(`{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default}, spec: {rehearseNewHosts: true}}`) == nil {
		t.Error("the setting was accepted")
	}
}
