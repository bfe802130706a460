package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/adoption"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	revert         = `revert_snapshot {name: "before"}`
	deleteSnapshot = `delete_snapshot {name: "before"}`
)

func (c *cluster) snapshotsAre(want string) {
	c.Helper()
	var got []string
	for _, snapshot := range c.state.VM("web").GetStatus().GetStorage().GetSnapshots() {
		got = append(got, fmt.Sprint(snapshot.GetName(), snapshot.GetVolumes()))
	}
	if strings.Join(got, " ") != want {
		c.Fatalf("the snapshots are %v, want %q", got, want)
	}
}

func (c *cluster) gone(name string) {
	c.Helper()
	if vm := c.state.VM(name); vm != nil {
		c.Fatalf("%s is still there: %v", name, vm.GetStatus())
	}
}

func TestASnapshotIsOnRecordOnlyIfItWasTakenAndFollowsItsVM(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.work(snapshot))
	c.workEnds("web", outcomeFailure, nil)
	c.snapshotsAre("")
	c.does(snapshot)
	c.refused(c.work(snapshot), apierror.InUse, "a snapshot of that name already")

	c.move("web", "b")
	c.does(`move_disk {disk: "vda" pool: "vault"}`)
	c.shutDown()
	c.power("web", true)
	c.snapshotsAre("before[vault/v]")
}

func TestASnapshotHoldsOnToItsVolumes(t *testing.T) {
	c := withDisks(t, drives("a b"))
	c.does(snapshot)
	c.refused(c.work(`detach_disk {disk: "b"}`), apierror.WrongPhase, "it is in the snapshot before")
	c.refused(c.work(`move_disk {disk: "b" pool: "vault" format: DISK_FORMAT_QCOW2}`), apierror.WrongPhase, "its format cannot change")
	c.refused(c.work(`move_disk {disk: "b" pool: "ceph"}`), apierror.WrongPhase, "cannot move a disk that has snapshots")
	c.refused(c.apply(vm("web", "1Gi", drives("a"))), apierror.Invalid, "shared/b is in the snapshot before")
	asQCOW2 := strings.Replace(drives("a b"), "volume: b", "volume: b, format: qcow2", 1)
	c.refused(c.apply(vm("web", "1Gi", asQCOW2)), apierror.Invalid, "shared/b is in the snapshot before")
	_, err := call(c, adoption.Release, &droverv1.ReleaseRequest{Vm: "web"})
	c.refused(err, apierror.WrongPhase, "snapshots")

	c.does(deleteSnapshot)
	c.does(`detach_disk {disk: "b"}`)
	c.disksAre("web", "shared/a")
}

func TestAVolumeCannotBeTakenFromUnderASnapshotThatIsBeingTaken(t *testing.T) {
	c := withDisks(t, drives("a b"))
	c.ok(c.work(snapshot))
	c.refused(c.apply(vm("web", "1Gi", drives("a"))), apierror.Invalid, "shared/b is in the snapshot before")
}

func TestARevertCutsThePowerAndStartsTheVMAgain(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.does(snapshot)
	c.does(`attach_disk {pool: "shared" volume: "later" size: "1Gi"}`)
	c.ok(c.work(revert))
	c.workIs("") // not while the guest has the disks open
	stop := control.Assignments(c.state, "a").GetVms()[0]
	if grace := stop.GetSpec().TerminationGracePeriodSeconds; stop.GetAction() != nodev1.Action_ACTION_STOP || grace == nil || *grace != 0 {
		t.Fatalf("its host is told %v", stop)
	}

	c.sees("web", domainStopped)
	c.is("web", "Pending")
	_, order := c.workOrder("web")
	id := c.state.VM("web").GetStatus().GetStorage().GetSnapshots()[0].GetId()
	calledOff := order.GetOperation().GetWork().GetCancelReason() != ""
	if work := order.GetWork(); work.GetSnapshot() != id || len(work.GetDisks()) != 1 || calledOff {
		t.Fatalf("the order is %v", order)
	}
	c.workEnds("web", outcomeSuccess, nil)
	c.is("web", "Starting on a")
	c.snapshotsAre("before[shared/v]")
	if c.state.VM("web").GetStatus().GetForceStop() {
		t.Error("its next stop would cut its power too")
	}
}

func TestARevertLeavesAStoppedVMStopped(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.does(snapshot)
	c.shutDown()
	c.does(revert)
	c.is("web", "Stopped")
}

func TestAPartlyDeletedSnapshotCanOnlyBeDeleted(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.does(snapshot)
	c.does(`create_snapshot {name: "after"}`)
	c.ok(c.work(deleteSnapshot))
	c.workEnds("web", outcomeFailure, nil)
	c.refused(c.work(revert), apierror.WrongPhase, "partly deleted")
	c.refused(c.work(`clone {name: "twin" snapshot: "before"}`), apierror.WrongPhase, "partly deleted")
	c.does(deleteSnapshot)
	c.snapshotsAre("after[shared/v]")
}

func TestADeletedVMsSnapshotsAreMergedIntoTheDisksThatItLeaves(t *testing.T) {
	for outcome, event := range map[droverv1.OperationOutcome]string{
		outcomeSuccess: "deleted; its disks are kept: shared/v", outcomeFailure: "its disks keep their snapshots",
	} {
		c := withDisks(t, oneDisk)
		c.does(snapshot)
		c.ok(c.remove(state.KindVM, "web"))
		c.workIs("")
		c.sees("web", domainStopped)
		c.ok(c.remove(state.KindVM, "web"))
		c.workIs("a: delete all snapshots")
		c.workEnds("web", outcome, nil)
		c.gone("web")
		c.told(event)
	}
}

func TestDisksThatAreDeletedWithTheirVMAreNotMergedFirst(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.does(snapshot)
	c.shutDown()
	_, err := call(c, control.Delete, &droverv1.DeleteRequest{Kind: state.KindVM, Name: "web", DeleteDisks: true})
	c.ok(err)
	c.workIs("")
	c.sees("web", domainStopped)
	c.told("deleted, with its disks")
}

func TestACloneHasAnIdentityOfItsOwnAndBootsOnlyOnceItIsFilled(t *testing.T) {
	c := withDisks(t, oneDisk+", interfaces: [{network: lan}]")
	c.run("squatter", "1Gi", drives("twin.raw"), "b")
	c.ok(c.work(`clone {name: "twin"}`))
	web, twin := c.state.VM("web"), c.state.VM("twin")
	mac := twin.GetSpec().GetInterfaces()[0].GetMac()
	if twin.GetMetadata().GetUid() == web.GetMetadata().GetUid() || mac == "" || mac == web.GetSpec().GetInterfaces()[0].GetMac() {
		t.Errorf("the clone is %v", twin)
	}
	_, order := c.workOrder("web")
	volume := order.GetWork().GetResults()[0].GetVolume()
	if slices.Contains([]string{"v", "twin.raw"}, volume) || c.state.OwnerOf("shared/"+volume) != "twin" {
		t.Errorf("the copy is to be %s", volume)
	}

	c.refused(c.remove(state.KindVM, "twin"), apierror.WrongPhase, "being cloned from web")
	c.refused(c.apply(vm("twin", "1Gi", "")), apierror.WrongPhase, "being cloned from web")
	c.refused(c.cancelWork("twin"), apierror.WrongPhase, "drover cancel vm/web")
	c.power("twin", true)
	c.is("twin", "Pending")
	c.workEnds("web", outcomeSuccess, &nodev1.WorkResult{ClonePools: []*droverv1.Pool{{Name: "shared", Id: "1"}}})
	if phase := c.state.VM("twin").GetStatus().GetPhase(); phase != vmctl.Starting {
		t.Errorf("the clone is %s", phase)
	}
}

func TestACloneThatFailsIsRemovedAgain(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.work(`clone {name: "twin" pool: "vault"}`))
	c.is("twin", "Stopped")
	c.disksAre("twin", "vault/twin.raw:4Gi")
	c.workEnds("web", outcomeFailure, nil)
	c.gone("twin")
	c.told("twin: removed again, as it could not be cloned: so says its host")
	c.is("web", "Running on a")
}
