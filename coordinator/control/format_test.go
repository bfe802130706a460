package control_test

import (
	"bytes"
	"os"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/drover-kvm/drover/coordinator/state"
)

// The files were written by the first release of their format, and must never be written again. Between
// them they hold an object of every kind.
func TestEveryFormatStillOpens(t *testing.T) {
	for _, stored := range []struct{ name, doing, reserved string }{
		{"format-1", "web>a", "6Gi 6Gi 0"},
		{"format-1-drain", "web>b", "2Gi 4Gi 4Gi"},
		{"format-2", "web>c", "3Gi 1Gi 2Gi"},
	} {
		t.Run(stored.name, func(t *testing.T) {
			c := newCluster(t)
			log, err := os.ReadFile("testdata/" + stored.name + ".log")
			c.ok(err)
			snapshot, err := os.ReadFile("testdata/" + stored.name + ".snapshot")
			c.ok(err)

			replayed := state.New()
			for len(log) > 0 {
				entry, n := protowire.ConsumeBytes(log)
				replayed, log = c.replay(replayed, entry), log[n:]
			}
			c.state, err = state.ReadSnapshot(bytes.NewReader(snapshot))
			c.ok(err)
			if !bytes.Equal(c.snapshot(replayed), c.snapshot(c.state)) {
				t.Error("the log and the snapshot give different states")
			}
			c.audit(c.state)
			c.doing(stored.doing)
			c.reserved(stored.reserved)
		})
	}
}
