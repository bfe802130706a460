package control_test

import (
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/adoption"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// withLocalDisk has web running on a, with 2Gi in a pool of that host's own. b has room for it, and c has not.
func withLocalDisk(t *testing.T) *cluster {
	c := ranked(t, "16Gi", "8Gi", "8Gi")
	for host, free := range map[string]string{"a": "9Gi", "b": "9Gi", "c": "1Gi"} {
		c.facts[host].Pools = append(c.facts[host].Pools, &droverv1.Pool{Name: "own", Id: host, Local: true, Free: free})
		c.report(host, new(nodev1.Report))
	}
	c.ok(c.apply(vm("web", "1Gi", "disks: [{pool: own, volume: v, size: 4Gi}]")))
	meta := c.state.VM("web").GetMetadata()
	c.report("a", &nodev1.Report{
		Vms: []*nodev1.Observation{{Uid: meta.GetUid(), Generation: 1, State: domainRunning, PoolSizes: map[string]uint64{"own": 2 << 30}}},
	})
	c.is("web", "Running on a")
	return c
}

func (c *cluster) power(name string, on bool) {
	c.Helper()
	var err error
	if on {
		_, err = call(c, vmctl.Start, &droverv1.StartRequest{Vm: name})
	} else {
		_, err = call(c, vmctl.Stop, &droverv1.StopRequest{Vm: name})
	}
	c.ok(err)
}

func TestAVMBootsWhereItsLocalDisksHaveGone(t *testing.T) {
	c := withLocalDisk(t)
	_, err := c.migrate("web", "c")
	c.refused(err, apierror.NoFeasibleHost, "its pool own has 1Gi free, and the VM's disks take 2048 MiB")
	c.move("web", "b")
	c.power("web", false)
	c.sees("web", domainStopped)

	// A cold move that fails leaves them, and a start waits for one that is under way.
	c.begin("web", "")
	c.ends("web", false)
	c.begin("web", "a")
	c.power("web", true)
	c.is("web", "Stopped")
	c.ends("web", true)
	c.is("web", "Starting on a")
	c.reserved("1Gi 0 0")
}

func TestDisksAreDeletedOnlyOnceTheGuestIsDown(t *testing.T) {
	c := withLocalDisk(t)
	action := func() nodev1.Action { return control.Assignments(c.state, "a").GetVms()[0].GetAction() }
	_, err := call(c, control.Delete, &droverv1.DeleteRequest{Kind: state.KindVM, Name: "web", DeleteDisks: true})
	c.ok(err)
	if action() != nodev1.Action_ACTION_STOP {
		t.Fatal(action())
	}
	stale := &nodev1.Report{Vms: []*nodev1.Observation{{Uid: c.state.VM("web").GetMetadata().GetUid(), Generation: 1, State: domainStopped}}}
	c.report("a", stale)
	c.report("a", stale)
	if action() != nodev1.Action_ACTION_DELETE_DISKS {
		t.Fatal(action())
	}
	c.sees("web", domainStopped)
	c.told("deleted, with its disks")
}

func TestRestartsBackOffAndBeginAgain(t *testing.T) {
	c := ranked(t, "8Gi")
	c.run("web", "1Gi", "restartPolicy: OnFailure", "a")
	crash := func(wait time.Duration) {
		t.Helper()
		c.sees("web", domainFailed)
		c.pass(wait - time.Millisecond)
		c.is("web", "Pending")
		c.pass(time.Millisecond)
		c.is("web", "Starting on a")
		c.sees("web", domainRunning)
	}
	crash(time.Second)
	crash(2 * time.Second)
	crash(4 * time.Second)
	c.pass(10 * time.Minute)
	crash(time.Second)
	c.sees("web", domainStopped)
	c.is("web", "Stopped")
}

// This is field case O4.
func TestPostCopyCannotBeCancelledAndHasNoDeadline(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.configure("evictionPolicy: {}, migration: {allowPostCopy: true, parallelConnections: 4}")
	c.run("web", "1Gi", "", "a")
	m := c.begin("web", "b")
	settings := control.Assignments(c.state, "b").GetHandovers()[0].GetSettings()
	if settings.GetParallelConnections() != 1 || !settings.GetAllowPostCopy() {
		t.Errorf("the target is told %v", settings)
	}
	c.reaches(m, "b", nodev1.Stage_STAGE_BOUND, "")
	_, err := call(c, migration.Cancel, &droverv1.CancelRequest{Migration: m.GetMetadata().GetName()})
	c.refused(err, apierror.WrongPhase, "it is in post-copy")
	c.reaches(m, "b", nodev1.Stage_STAGE_PULLING, "")
	c.pass(time.Hour)
	c.stands(m, "Migrating", "")
	c.is("web", "Running on b")
	c.reserved("1Gi 1Gi")
	c.ends("web", true)
	c.stands(m, "Succeeded", "so one connection is used")
}

func TestWhatHoldsAVMToItsHostIsNamed(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("gpu", "1Gi", "pciDevices: ['0000:3b:00.1']"+onA, "a")
	_, err := c.migrate("gpu", "")
	c.refused(err, apierror.NoFeasibleHost, "it has the PCI device 0000:3b:00.1 assigned to it")
	c.refused(c.apply(vm("rival", "1Gi", "pciDevices: ['0000:3B:00.1']"+onA)), apierror.InUse, "belongs to VM gpu")
	c.ok(c.apply(vm("efi", "1Gi", "boot: {firmware: UEFI}, disks: [{pool: shared, volume: v}]")))
	c.told("2 lack UEFI firmware")
}

func TestAnImageIsFixedAndFitsItsDisks(t *testing.T) {
	c := ranked(t, "8Gi")
	image := func(digit string) string {
		return setting("Image", "base", "size: 2Gi, format: qcow2, sha256: "+strings.Repeat(digit, 64))
	}
	c.refused(c.apply(vm("web", "1Gi", "disks: [{pool: shared, volume: v, image: base}]")), apierror.Invalid, `image "base" not found`)
	c.ok(c.apply(image("a")))
	c.refused(c.apply(image("b")), apierror.Invalid, "cannot be changed")
	c.refused(c.apply(vm("web", "1Gi", "disks: [{pool: shared, volume: v, image: base, size: 1Gi}]")), apierror.Invalid,
		"at least the image's")
	c.refused(c.apply(vm("web", "1Gi", "cdroms: [{image: base}]")), apierror.Invalid, "not an ISO file")
}

func TestAFullHostsDomainIsAdoptedAndKeepsItsDevices(t *testing.T) {
	c := ranked(t, "1Gi", "8Gi")
	found := &droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Uid: "0b8f6a0e-5a0b-4c5e-9d53-0c6f1d0f7a11"},
		Spec:     &droverv1.VirtualMachineSpec{Vcpus: 1, Memory: "4Gi"},
		Status:   &droverv1.VirtualMachineStatus{Adoption: &droverv1.Adoption{Domain: "Old Box"}},
	}
	c.ok(c.turn(func(t *txn.Turn) error {
		_, err := adoption.Adopt(t, &droverv1.AdoptRequest{Host: "a", Domain: "Old Box"}, found)
		return err
	}))
	_, err := c.migrate("old-box", "b")
	c.refused(err, apierror.WrongPhase, "it is being adopted")
	c.sees("old-box", domainRunning)
	c.refused(c.apply(vm("old-box", "1Gi", "interfaces: [{network: lan}]")), apierror.Invalid, "an adopted VM keeps its boot and its devices")
	c.move("old-box", "b")

	_, err = call(c, adoption.Release, &droverv1.ReleaseRequest{Vm: "old-box"})
	c.ok(err)
	_, err = call(c, vmctl.Stop, &droverv1.StopRequest{Vm: "old-box"})
	c.refused(err, apierror.WrongPhase, "it is being released")
	c.sees("old-box", nodev1.DomainState_DOMAIN_STATE_RELEASED)
	c.reserved("0 0")
}
