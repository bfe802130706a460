package control_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestNothingNewIsStoredUntilEveryCoordinatorHasItsLevel(t *testing.T) {
	c := firstRelease(t)
	c.join("a", "Nehalem", "8Gi")
	c.join("b", "Nehalem", "8Gi")
	c.run("web", "1Gi", onShared, "a")
	c.finds("web", isPaused)
	c.harbours("b", "web")
	c.refused(c.ask(pauseAction, ""), apierror.WrongPhase, "upgrade of every coordinator")
	c.reboot("a")
	c.sees("web", domainFailed)
	for _, data := range c.log {
		entry := new(storev1.Entry)
		c.ok(proto.Unmarshal(data, entry))
		if entry.GetFormatVersion() != state.FirstFormat || !proto.Equal(entry, state.AtLevel(entry, version.FirstRelease)) {
			t.Errorf("the first release is given %v", entry)
		}
	}

	c.raiseLevel()
	c.pass(time.Second)
	c.finds("web", isPaused)
	c.has("web", "Paused")
	entry := new(storev1.Entry)
	c.ok(proto.Unmarshal(c.log[len(c.log)-1], entry))
	if entry.GetFormatVersion() != state.FormatVersion || proto.Equal(entry, state.AtLevel(entry, version.FirstRelease)) {
		t.Errorf("the first release would apply %v", entry)
	}
}

func TestAnAgentIsGivenOnlyWhatItUnderstands(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.facts["b"].Level = 0
	c.report("b", new(nodev1.Report))
	c.run("web", "1Gi", "", "a")
	for _, condition := range []droverv1.ConditionType{isPaused, droverv1.ConditionType_CONDITION_TYPE_FROZEN} {
		c.finds("web", condition)
		c.cannotMove("web", "b", "its agent is too old")
	}
	c.finds("web")
	c.move("web", "b")
	c.refused(c.ask(pauseAction, ""), apierror.WrongPhase, "upgrade of the agent of b")
}

func TestASnapshotIsRestoredOnlyIntoAClusterOfItsLevel(t *testing.T) {
	older, newer := firstRelease(t), newCluster(t)
	_, err := restore.Restore(backup.File{State: newer.state}, older.state, "", older.now, [32]byte{})
	older.refused(err, apierror.WrongPhase, "upgrade every coordinator")
	restored, err := restore.Restore(backup.File{State: older.state}, newer.state, "", newer.now, [32]byte{})
	newer.ok(err)
	if restored.Level() != version.CurrentLevel() {
		t.Errorf("the level has fallen to %d", restored.Level())
	}
}
