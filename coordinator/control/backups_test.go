package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/backups"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c *cluster) beginBackup(name, pool string) error {
	request := &droverv1.CreateBackupRequest{Vm: "web", Name: name, Pool: pool}
	return c.turn(func(t *txn.Turn) error { _, err := vmctl.CreateBackup(t, request, ""); return err })
}

// writesBackup has a VM's host finish its backup as it was ordered, and returns the manifest in that.
func (c *cluster) writesBackup(vm string) *droverv1.VirtualMachine {
	c.Helper()
	_, order := c.workOrder(vm)
	backup := order.GetWork().GetBackup()
	if backup == nil {
		c.Fatalf("no backup of %s is under way", vm)
	}
	written := proto.CloneOf(backup.GetStatus())
	written.Phase, written.Checkpoint = vmctl.BackupSucceeded, backup.GetMetadata().GetUid()
	for i := range order.GetWork().GetManifest().GetSpec().GetDisks() {
		written.Files = append(written.Files, &droverv1.BackupFile{File: fmt.Sprintf("vd%c.qcow2", 'a'+i), Incremental: written.GetBase() != ""})
	}
	c.workEnds(vm, outcomeSuccess, &nodev1.WorkResult{Backup: written})
	return order.GetWork().GetManifest()
}

func (c *cluster) backUp(names ...string) (manifest *droverv1.VirtualMachine) {
	c.Helper()
	for _, name := range names {
		c.now = c.now.Add(time.Second)
		c.ok(c.beginBackup(name, "vault"))
		manifest = c.writesBackup("web")
	}
	return manifest
}

// backupIs checks a backup's phase and base, as "PHASE" or "PHASE on BASE", and that its message has the phrase.
func (c *cluster) backupIs(name, want, phrase string) {
	c.Helper()
	status := c.state.Backup(name).GetStatus()
	got := strings.TrimSuffix(spelling.Of(status.GetPhase())+" on "+status.GetBase(), " on ")
	if got != want || !strings.Contains(status.GetMessage(), phrase) {
		c.Fatalf("the backup %s is %q (%s), want %q with %q", name, got, status.GetMessage(), want, phrase)
	}
}

// removeBackupFiles plays the leader, until no deleted backup has files left that can go. It returns their names in order.
func (c *cluster) removeBackupFiles() (removed []string) {
	for len(backups.Removable(c.state)) > 0 {
		backup := backups.Removable(c.state)[0]
		c.ok(c.turn(func(t *txn.Turn) error { return backups.Removed(t, backup, "") }))
		removed = append(removed, backup.GetMetadata().GetName())
	}
	return removed
}

func (c *cluster) verified(name, damaged, damage string) {
	c.ok(c.turn(func(t *txn.Turn) error { return backups.Verified(t, c.state.Backup(name), damaged, damage) }))
}

// restoreBackup restores the backup b.
func (c *cluster) restoreBackup(as string, manifest *droverv1.VirtualMachine) error {
	request := &droverv1.RestoreBackupRequest{Backup: "b", Name: as}
	return c.turn(func(t *txn.Turn) error { _, err := vmctl.RestoreBackup(t, request, manifest, nil); return err })
}

func TestABackupIsIncrementalUnlessItSaysWhyNot(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.backUp("first")
	c.backupIs("first", "Succeeded", "first backup in the pool")
	c.ok(c.beginBackup("failed", "vault"))
	c.workEnds("web", outcomeFailure, nil)
	c.backupIs("failed", "Failed", "so says its host")

	c.move("web", "b")
	c.backUp("moved")
	c.backupIs("moved", "Succeeded on first", "")

	c.does(snapshot)
	c.shutDown()
	c.does(revert)
	c.backUp("reverted")
	c.backupIs("reverted", "Succeeded", "as after a revert")

	c.ok(c.remove(state.KindBackup, "reverted"))
	c.backUp("last")
	c.backupIs("last", "Succeeded", "not recorded since any backup")
}

func TestABackupNeedsADirectoryAndAFreeName(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.refused(c.beginBackup("b", "ceph"), apierror.WrongPhase, "cannot hold backups")
	c.refused(c.beginBackup("../b", "vault"), apierror.Invalid, "name")
	c.backUp("b")
	c.refused(c.beginBackup("b", "vault"), apierror.InUse, "there is a backup b already")
}

func TestABackupGoesOnlyAfterThoseThatAreBasedOnIt(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.backUp("a")
	c.ok(c.beginBackup("b", "vault"))
	c.refused(c.remove(state.KindBackup, "b"), apierror.WrongPhase, "has not ended")
	c.refused(c.remove(state.KindBackup, "a"), apierror.InUse, "backup b is based on it")
	c.writesBackup("web")
	c.ok(c.remove(state.KindBackup, "b"))
	c.ok(c.remove(state.KindBackup, "a"))

	c.ok(c.turn(func(t *txn.Turn) error { return backups.Removed(t, c.state.Backup("b"), "the pool hangs") }))
	c.backupIs("b", "Succeeded on a", "the pool hangs")
	if removed := c.removeBackupFiles(); !slices.Equal(removed, []string{"b", "a"}) {
		t.Errorf("the files were removed in the order %v", removed)
	}
}

func TestDamageMarksEveryBackupThatNeedsTheDamagedOne(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.backUp("a", "b", "c", "d")
	c.verified("c", "b", "a file is missing")
	c.backupIs("a", "Succeeded", "")
	for name, base := range map[string]string{"b": "a", "c": "b", "d": "c"} {
		c.backupIs(name, "Damaged on "+base, "in b: a file is missing")
	}
	c.backUp("e")
	c.backupIs("e", "Succeeded", "the last backup is damaged")

	c.verified("b", "", "") // someone has put the file back
	c.backupIs("b", "Succeeded on a", "")
}

func TestABackupIsDamagedIfItsBaseIsFoundToBeWhileItIsWritten(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.backUp("a")
	c.ok(c.beginBackup("b", "vault"))
	c.verified("a", "a", "a file is missing")
	c.writesBackup("web")
	c.backupIs("b", "Damaged on a", "in a: a file is missing")
}

func TestADrainWaitsForABackup(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.beginBackup("b", "vault"))
	c.drain(nil, "a")
	c.pass(time.Minute)
	c.drainIs("Running", "write the backup b")
	c.doing("")
	c.writesBackup("web")
	c.pass(time.Second)
	c.doing("web>b")
}

func TestARestoreKeepsTheIdentityOnlyIfTheOriginalIsGone(t *testing.T) {
	c := withDisks(t, oneDisk+", interfaces: [{network: lan}]")
	manifest := c.backUp("b")
	hasIdentity := func(name string) (uid, mac bool) {
		vm := c.state.VM(name)
		return vm.GetMetadata().GetUid() == manifest.GetMetadata().GetUid(),
			vm.GetSpec().GetInterfaces()[0].GetMac() == manifest.GetSpec().GetInterfaces()[0].GetMac()
	}
	c.refused(c.restoreBackup("", manifest), apierror.InUse, "restore beside it with --as")
	c.ok(c.restoreBackup("copy", manifest))
	c.refused(c.remove(state.KindBackup, "b"), apierror.InUse, "is being restored from it")
	c.workEnds("copy", outcomeSuccess, nil)
	c.is("copy", "Stopped")
	c.disksAre("copy", "shared/copy.raw:4Gi")
	if uid, mac := hasIdentity("copy"); uid || mac {
		t.Errorf("the copy has the original's UID: %t, and its MAC address: %t", uid, mac)
	}

	c.ok(c.remove(state.KindVM, "web"))
	c.sees("web", domainStopped)
	c.ok(c.restoreBackup("", manifest))
	if uid, mac := hasIdentity("web"); !uid || !mac {
		t.Errorf("it has its UID back: %t, and its MAC address: %t", uid, mac)
	}
}

func TestAVMWhoseRestoreFailsIsRemovedWithoutBooting(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.restoreBackup("copy", c.backUp("b")))
	c.power("copy", true)
	c.is("copy", "Pending")
	c.workEnds("copy", outcomeFailure, nil)
	c.gone("copy")
}

func TestAnotherClusterTakesInTheBackupsThatItFinds(t *testing.T) {
	old, c := withDisks(t, oneDisk), withPools(t)
	manifest := old.backUp("b")
	add := func(found *droverv1.Backup) (added bool, err error) {
		err = c.turn(func(t *txn.Turn) (err error) {
			added, err = backups.Add(t, found, c.state.Host("a").Pool("shared"))
			return err
		})
		return added, err
	}
	for _, want := range []bool{true, false} {
		if added, err := add(old.state.Backup("b")); added != want || err != nil {
			t.Fatalf("added: %t, %v; want %t", added, err, want)
		}
	}
	namesake := proto.CloneOf(old.state.Backup("b"))
	namesake.Metadata.Uid = "another"
	if _, err := add(namesake); err == nil {
		t.Error("another backup of the same name has been taken for it")
	}
	c.ok(c.restoreBackup("", manifest))
	c.workEnds("web", outcomeSuccess, nil)
	c.disksAre("web", "shared/v:4Gi")
}

func TestADrainWaitsForAStoppedVMsBackupAndNamesOneThatItLeaves(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.shutDown()
	c.ok(c.beginBackup("b", "own"))
	c.drain(nil, "a")
	c.pass(time.Minute)
	c.drainIs("Running", "a is working on the disks of VM web")
	c.writesBackup("web")
	c.pass(time.Second)
	c.drainIs("Succeeded", "the only copy of the backup b")
}
