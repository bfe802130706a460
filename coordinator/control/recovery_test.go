package control_test

import (
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"

	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestAFailoverTriesEveryHostForAsLongAsItTakes(t *testing.T) {
	c := settledCluster(t, "a", "b", "c")
	c.run("web", "1Gi", onShared, "a")
	c.silence("a")
	c.pass(time.Minute)
	c.tried("a", nil)
	for try := range 30 {
		c.is("web", "Starting on "+[]string{"b", "c"}[try%2])
		c.observes("web", &nodev1.Observation{State: domainFailed, Message: "the image is locked"})
		if message := c.state.VM("web").GetStatus().GetMessage(); !strings.Contains(message, "the image is locked; it is started again after") {
			t.Fatalf("it says %q", message)
		}
		c.pass(5 * time.Minute)
	}
	c.sees("web", domainRunning)
	c.is("web", "Running on b")
}

func TestOnlyAFirstBootWhoseFaultMayPassIsTriedAgain(t *testing.T) {
	c := withLocalDisk(t)
	c.ok(c.apply(vm("new", "1Gi", "disks: [{pool: own, volume: w, size: 1Gi}]")))
	c.is("new", "Starting on b")
	c.observes("new", &nodev1.Observation{State: domainFailed, MayPass: true})
	c.pass(time.Second)
	c.is("new", "Starting on c") // it has made no volume on b

	c.ok(c.apply(vm("broken", "1Gi", "")))
	c.sees("broken", domainFailed)
	c.pass(time.Hour)
	c.is("broken", "Failed")
}

func TestVMsComeBackAfterTheirHostsReboot(t *testing.T) {
	c := settledCluster(t, "a")
	for name, spec := range map[string]string{"plain": "", "never": "restartPolicy: Never", "crashed": "", "later": ""} {
		c.run(name, "1Gi", spec, "a")
	}
	c.sees("crashed", domainFailed)
	c.pass(time.Minute)
	c.reboot("a")
	for _, name := range []string{"plain", "never", "later"} {
		c.sees(name, domainFailed)
	}
	c.is("plain", "Starting on a")
	c.is("never", "Failed")
	c.is("crashed", "Failed")

	c.sees("later", domainRunning)
	c.sees("later", domainFailed)
	c.is("later", "Failed")
}

func TestAPlannedAbsenceHoldsNoFenceBack(t *testing.T) {
	c := settledCluster(t, "a", "b", "c", "d")
	c.run("web", "1Gi", ha, "a")
	c.drain(nil, "b")
	c.facts["c"].AgentStopped = true
	c.report("c", new(nodev1.Report))
	for _, host := range []string{"a", "b", "c"} {
		c.silence(host)
	}
	c.ok(c.turn(hostctl.Woke))
	c.pass(29 * time.Second)
	c.fenceIs("a", "FenceHeld")
	c.pass(time.Second)
	c.fenceIs("a", "Fencing")
}

func TestAHostWithTheOnlyCopyOfSomethingIsDeletedOnlyByForce(t *testing.T) {
	c := withLocalDisk(t)
	digest := strings.Repeat("a", 64)
	c.ok(c.apply(setting("Image", "base", "size: 2Gi, sha256: "+digest)))
	c.facts["a"].Images = []string{digest}
	c.power("web", false)
	c.sees("web", domainStopped)
	c.drain(nil, "a")
	c.drainIs("Succeeded", "the disks of web")
	request := &droverv1.DeleteRequest{Kind: state.KindHost, Name: "a"}
	for _, phrase := range []string{"the disks of web", "the image base"} {
		_, err := call(c, control.Delete, request)
		c.refused(err, apierror.InUse, phrase)
	}
	request.Force = true
	_, err := call(c, control.Delete, request)
	c.ok(err)
}

func TestADiskIsEditedOnlyToWhatItsVolumeIs(t *testing.T) {
	c := withLocalDisk(t)
	edit := func(disk string, found vmctl.Volume) error {
		request, volumes := c.request(vm("web", "1Gi", "disks: [{volume: v, "+disk+"}]")), vmctl.Volumes{}
		for _, e := range vmctl.DiskEdits(c.state, request.GetObjects()[0].GetVirtualMachine()) {
			volumes[e.Key()] = found
		}
		return c.turn(func(t *txn.Turn) error { _, err := control.ApplyKnowing(t, request, volumes); return err })
	}
	own, shared := c.state.Host("a").Pool("own"), c.state.Host("a").Pool("shared")
	c.ok(edit("pool: own, size: 4096Mi", vmctl.Volume{}))
	c.workIs("")
	for disk, found := range map[string]vmctl.Volume{"pool: own, size: 8Gi": {Pool: own, Size: 4 << 30}, "pool: shared, size: 4096Mi": {}} {
		c.ok(edit(disk, found))
		c.workEnds("web", outcomeFailure, nil)
		c.disksAre("web", "own/v:4096Mi")
	}

	// Someone has grown it, and then copied it, by hand.
	c.ok(edit("pool: own, size: 8Gi", vmctl.Volume{Pool: own, Size: 8 << 30}))
	c.shutDown()
	c.ok(edit("pool: shared, size: 8Gi", vmctl.Volume{Pool: shared, Size: 8 << 30}))
	c.ok(edit("pool: shared, size: 8Gi", vmctl.Volume{}))
	c.disksAre("web", "shared/v:8Gi")
	c.workIs("")
}

func TestADrainOfAnEmptyHostForgetsAnEarlierOne(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("web", "1Gi", "", "a")
	c.drain(nil, "a")
	c.ends("web", true)
	c.uncordon("a", false)
	_, err := call(c, hostctl.Cordon, &droverv1.CordonRequest{Host: "a"})
	c.ok(err)
	c.drain(nil, "a")
	c.drainIs("Succeeded", "0 VMs moved")
	c.uncordon("a", true)
	c.doing("")
}
