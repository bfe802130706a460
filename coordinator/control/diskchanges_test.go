package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func webWithDisk(pool, size string) string {
	return vm("web", "1Gi", fmt.Sprintf("disks: [{pool: %s, volume: v, size: %s}]", pool, size))
}

func (c *cluster) pendingIs(want int) {
	c.Helper()
	if got := c.state.VM("web").GetStatus().GetStorage().GetPending(); len(got) != want {
		c.Fatalf("the pending changes are %v, want %d", got, want)
	}
}

// applyKnowing applies a manifest after hosts have found some volumes, and returns its warnings.
func (c *cluster) applyKnowing(found vmctl.Volumes, manifest string) (warnings string, err error) {
	c.Helper()
	var response *droverv1.ApplyResponse
	err = c.turn(func(t *txn.Turn) (err error) {
		response, err = control.ApplyKnowing(t, c.request(manifest), found)
		return err
	})
	for _, result := range response.GetResults() {
		warnings += strings.Join(result.GetWarnings(), "\n")
	}
	return warnings, err
}

func (c *cluster) warns(manifest, phrase string) {
	c.Helper()
	warnings, err := c.applyKnowing(nil, manifest)
	c.ok(err)
	if !strings.Contains(warnings, phrase) || phrase == "" && warnings != "" {
		c.Fatalf("the warnings are %q, want %q", warnings, phrase)
	}
}

func TestANewSizeAndPoolEnterTheSpecOnlyOnceTheVolumeHasThem(t *testing.T) {
	for _, running := range []bool{true, false} {
		c := withDisks(t, oneDisk)
		if !running {
			c.shutDown()
		}
		c.warns(webWithDisk("own", "8Gi"), "")
		c.disksAre("web", "shared/v:4Gi")
		c.workIs("a: grow the disk shared/v to 8Gi")
		c.workEnds("web", outcomeSuccess, nil)
		c.disksAre("web", "shared/v:8Gi")
		c.workIs("a: move the disk shared/v to the pool own")
		c.workEnds("web", outcomeSuccess, nil)
		c.disksAre("web", "own/v:8Gi")
		c.pendingIs(0)

		status := c.state.VM("web").GetStatus()
		if pools := status.GetPools(); len(pools) != 1 || pools[0].GetId() != "a" || !pools[0].GetLocal() {
			t.Errorf("running: %t; its storage is %v", running, pools)
		}
		if !slices.Equal(status.GetVolumes(), []string{"own/v"}) || c.state.OwnerOf("shared/v") != "" || status.GetRunningSpec() != nil {
			t.Errorf("running: %t; its status is %v", running, status)
		}
	}
}

func TestApplyingAManifestAgainRepeatsNoChange(t *testing.T) {
	c := withDisks(t, oneDisk)
	for range 2 {
		c.ok(c.apply(webWithDisk("vault", "4Gi")))
		c.pendingIs(1)
	}
	unfinishedCopy := vmctl.Volumes{{"web", "vault/v"}: {Pool: &droverv1.Pool{Id: "4"}, Size: 4 << 30}}
	_, err := c.applyKnowing(unfinishedCopy, webWithDisk("vault", "4Gi"))
	c.ok(err)
	c.workEnds("web", outcomeSuccess, nil)
	c.ok(c.apply(webWithDisk("vault", "4Gi")))
	c.workIs("")
}

func TestASmallerSizeIsRefused(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.refused(c.apply(webWithDisk("shared", "2Gi")), apierror.Invalid, "shared/v has 4Gi, and a disk cannot shrink to 2Gi")
	c.refused(c.apply(webWithDisk("vault", "2Gi")), apierror.Invalid, "cannot shrink")
	_, err := c.applyKnowing(vmctl.Volumes{{"web", "shared/v"}: {Pool: new(droverv1.Pool), Size: 10 << 30}}, webWithDisk("shared", "8Gi"))
	c.refused(err, apierror.Invalid, "has 10Gi")
	c.pendingIs(0)
}

func TestAMoveNeverOverwritesAVolume(t *testing.T) {
	c := withDisks(t, oneDisk)
	found := vmctl.Volumes{{"web", "vault/v"}: {Pool: &droverv1.Pool{Id: "4"}, Size: 4 << 30}}
	_, err := c.applyKnowing(found, webWithDisk("vault", "4Gi"))
	c.refused(err, apierror.Invalid, "will not overwrite")

	c.shutDown()
	warnings, err := c.applyKnowing(found, webWithDisk("vault", "4Gi"))
	c.ok(err)
	if !strings.Contains(warnings, "it is used as it is") {
		t.Errorf("the warnings are %q", warnings)
	}
	c.disksAre("web", "vault/v:4Gi")
	c.workIs("")
}

func TestDisksAndDiscsChangeWithoutARestart(t *testing.T) {
	c := withDisks(t, drives("a x.iso"))
	c.warns(vm("web", "1Gi", drives("a b y.iso")), "")
	c.workIs("a: attach shared/b to it")
	c.drivesAre("vda sda")
	c.workEnds("web", outcomeSuccess, nil)
	c.workIs("a: change a disc")
	c.workEnds("web", outcomeSuccess, nil)
	c.drivesAre("vda vdb sda")
	if running := c.state.VM("web").GetStatus().GetRunningSpec(); running != nil {
		t.Errorf("its guest differs from its spec: %v", running)
	}

	c.does(`detach_disk {disk: "vda"}`)
	c.disksAre("web", "shared/b")
	c.drivesAre("vdb sda")
	if owner := c.state.OwnerOf("shared/a"); owner != "" {
		t.Errorf("the detached volume belongs to %s", owner)
	}
}

func TestAStoppedVMLosesADiskWithoutAnyHost(t *testing.T) {
	c := withDisks(t, drives("a b"))
	c.shutDown()
	c.silence("a")
	c.silence("b")
	c.ok(c.work(`detach_disk {disk: "b"}`))
	c.disksAre("web", "shared/a")
}

func TestAPendingChangeWaitsForAMigrationAndTheLatestWins(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.begin("web", "b")
	c.ok(c.apply(webWithDisk("shared", "6Gi")))
	c.ok(c.apply(webWithDisk("shared", "8Gi")))
	c.workIs("")
	c.pendingIs(1)
	c.ends("web", true)
	c.pass(time.Second)
	c.workIs("b: grow the disk shared/v to 8Gi")
}

func TestAPendingChangeSurvivesAStop(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.apply(webWithDisk("vault", "4Gi")))
	c.shutDown()
	c.workEnds("web", outcomeFailure, nil)
	c.workIs("a: move the disk shared/v to the pool vault")
	c.workEnds("web", outcomeSuccess, nil)
	c.disksAre("web", "vault/v:4Gi")
}

func TestAPendingChangeIsDroppedIfItFailsOrKeepsBeingInterrupted(t *testing.T) {
	for interrupted, tries := range map[bool]int{false: 1, true: 4} {
		c := withDisks(t, oneDisk)
		c.ok(c.apply(webWithDisk("vault", "4Gi")))
		for range tries {
			c.workEnds("web", outcomeFailure, &nodev1.WorkResult{Interrupted: interrupted})
		}
		c.pendingIs(0)
		c.workIs("")
		c.disksAre("web", "shared/v:4Gi")
		c.told("cannot move the disk shared/v to the pool vault: so says its host")
	}
}

func TestCancellingDropsThePendingChangesToo(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.apply(webWithDisk("vault", "8Gi")))
	c.pendingIs(2)
	c.ok(c.cancelWork("web"))
	c.workEnds("web", outcomeFailure, nil)
	c.pass(time.Second)
	c.workIs("")
	c.disksAre("web", "shared/v:4Gi")
}

func TestUEFIVariablesFollowTheirDiskAtTheNextStop(t *testing.T) {
	const uefi = "boot: {firmware: UEFI}, disks: [{pool: %s, volume: v, size: 4Gi}]"
	c := withPools(t)
	for _, host := range []string{"a", "b"} {
		c.refresh(host, func(facts *droverv1.HostStatus) { facts.Uefi = true })
	}
	c.run("web", "1Gi", fmt.Sprintf(uefi, "shared"), "a")
	c.warns(vm("web", "1Gi", fmt.Sprintf(uefi, "vault")), "its UEFI variables will stay in the pool shared")
	c.workEnds("web", outcomeSuccess, nil)
	c.workIs("")
	volumesAre := func(want string) {
		t.Helper()
		if got := strings.Join(vmctl.VolumesOf(c.state.VM("web").GetSpec()), " "); got != want {
			t.Fatalf("its volumes are %s, want %s", got, want)
		}
	}
	volumesAre("vault/v shared/v.nvram")
	c.shutDown()
	c.workEnds("web", outcomeSuccess, nil)
	volumesAre("vault/v vault/v.nvram")
}

func TestABootReservesTheLocalSpaceForItsImage(t *testing.T) {
	c := withPools(t)
	c.ok(c.apply(setting("Image", "base", "size: 6Gi, format: qcow2, sha256: "+strings.Repeat("a", 64))))
	for _, name := range []string{"first", "second"} {
		c.ok(c.apply(vm(name, "1Gi", "disks: [{pool: own, volume: "+name+", image: base}]"+onA)))
	}
	c.is("first", "Starting on a")
	c.is("second", "Pending")
	c.reservedSpace("a", 6)

	c.sees("first", domainRunning) // the copy was sparse, and the pool is as free as before
	c.is("second", "Starting on a")
	c.sees("second", domainRunning)
	c.reservedSpace("a", 0)
}

func TestOvercommittingAPoolIsAllowedWithAWarning(t *testing.T) {
	c := withDisks(t, "disks: [{pool: own, volume: v, size: 4Gi}]")
	c.warns(webWithDisk("own", "10Gi"), "")
	c.workEnds("web", outcomeSuccess, nil)
	c.warns(webWithDisk("own", "11Gi"), "pool own of a is overcommitted: its disks could grow to 11264 MiB, and it holds 10240 MiB")

	c.ok(c.apply(vm("db", "1Gi", "disks: [{pool: own, volume: db, size: 2Gi}]"+onA)))
	c.is("db", "Starting on a")
	c.told("db: pool own of a is overcommitted: its disks could grow to 12288 MiB")
}

func TestAManifestWithdrawsTheChangesThatItNoLongerAsksFor(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.work(snapshot))
	c.ok(c.apply(webWithDisk("vault", "800Gi")))
	c.pendingIs(2)
	c.ok(c.apply(webWithDisk("vault", "4Gi")))
	c.pendingIs(1)
	c.ok(c.apply(webWithDisk("shared", "4Gi")))
	c.workEnds("web", outcomeSuccess, nil)
	c.workIs("")
}

func TestALUNHasOneVMWhateverItsPoolIsCalled(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.facts["b"].Pools[2].Name = "san2"
	c.report("b", new(nodev1.Report))
	onLUN := func(name, pool string) string {
		return vm(name, "1Gi", fmt.Sprintf("disks: [{pool: %s, volume: '%s'}]", pool, someWWN))
	}
	c.refused(c.apply(onLUN("one", "san"), onLUN("two", "san2")), apierror.InUse, "belongs to VM one")
	c.ok(c.apply(onLUN("two", "san2")))
	c.refused(c.apply(onLUN("one", "san")), apierror.InUse, "belongs to VM two")
	c.refused(c.work(`attach_disk {pool: "san" volume: "`+someWWN+`"}`), apierror.InUse, "belongs to VM two")
}
