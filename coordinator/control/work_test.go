package control_test

import (
	"cmp"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	oneDisk  = "disks: [{pool: shared, volume: v, size: 4Gi}]"
	growTo8  = `grow_disk {disk: "vda" size: "8Gi"}`
	snapshot = `create_snapshot {name: "before"}`
)

// withPools has the hosts a and b. They share two directories, a pool of Ceph and one of LUNs, and each has a directory of its own.
func withPools(t *testing.T) *cluster {
	const directory = droverv1.PoolType_POOL_TYPE_DIRECTORY
	c := settledCluster(t, "a", "b")
	for _, host := range []string{"a", "b"} {
		c.facts[host].Pools = []*droverv1.Pool{
			{Name: "ceph", Id: "2", Type: droverv1.PoolType_POOL_TYPE_RBD},
			{Name: "own", Id: host, Type: directory, Local: true, Free: "10Gi", Capacity: "10Gi"},
			{Name: "san", Id: "3", Type: droverv1.PoolType_POOL_TYPE_LUNS, Luns: []string{someWWN}},
			{Name: "shared", Id: "1", Type: directory},
			{Name: "vault", Id: "4", Type: directory},
		}
		c.report(host, new(nodev1.Report))
	}
	return c
}

const someWWN = "60014051234567890abcdef012345678"

// withDisks has web running on a.
func withDisks(t *testing.T, spec string) *cluster {
	c := withPools(t)
	c.run("web", "1Gi", spec, "a")
	return c
}

func (c *cluster) shutDown() {
	c.Helper()
	c.power("web", false)
	c.sees("web", domainStopped)
	c.is("web", "Stopped")
}

// work asks for work on the disks of web. The action is in the text format of protobuf.
func (c *cluster) work(action string) error {
	c.Helper()
	request := &droverv1.OperateRequest{Vm: "web", Action: new(droverv1.OperationAction)}
	c.ok(prototext.Unmarshal([]byte(action), request.GetAction()))
	return c.turn(func(t *txn.Turn) error { _, err := vmctl.Work(t, request, nil); return err })
}

// does takes web through some work without faults.
func (c *cluster) does(action string) {
	c.Helper()
	c.ok(c.work(action))
	c.workEnds("web", outcomeSuccess, nil)
}

// workOrder returns the host that is told to work on a VM's disks and what it is told, or nothing.
func (c *cluster) workOrder(name string) (host string, order *nodev1.Assignment) {
	c.Helper()
	for h := range c.state.Hosts() {
		for _, assignment := range control.Assignments(c.state, h.Name).GetVms() {
			if assignment.GetVm() != name || assignment.GetWork() == nil {
				continue
			}
			if order != nil {
				c.Fatalf("both %s and %s are told to work on %s", host, h.Name, name)
			}
			host, order = h.Name, assignment
		}
	}
	return host, order
}

// workIs checks who is told to do what to web, as "HOST: ACTION", or "" for nothing.
func (c *cluster) workIs(want string) {
	c.Helper()
	got, order := c.workOrder("web")
	if order != nil {
		got += ": " + vmctl.DescribeAction(order.GetOperation().GetAction(), "it")
	}
	if got != want {
		c.Fatalf("the work is %q, want %q; web has %v", got, want, c.state.VM("web").GetStatus().GetConditions())
	}
}

// answer returns the report of a host that has ended the work in an assignment.
func answer(order *nodev1.Assignment, outcome droverv1.OperationOutcome, found *nodev1.WorkResult) *nodev1.Report {
	seen := &nodev1.Observation{
		Uid: order.GetUid(), Generation: order.GetGeneration(), WorkResult: found,
		OperationResult: &droverv1.OperationResult{Id: order.GetOperation().GetId(), Outcome: outcome, Message: "so says its host"},
	}
	if order.GetAction() != nodev1.Action_ACTION_WORK {
		seen.State = domainRunning
	}
	return &nodev1.Report{Vms: []*nodev1.Observation{seen}}
}

func (c *cluster) workEnds(name string, outcome droverv1.OperationOutcome, found *nodev1.WorkResult) {
	c.Helper()
	host, order := c.workOrder(name)
	if order == nil {
		c.Fatalf("no host is told to work on %s, which has %v", name, c.state.VM(name).GetStatus())
	}
	c.report(host, answer(order, outcome, found))
}

// disksAre checks the disks in a VM's stored spec, each as POOL/VOLUME:SIZE.
func (c *cluster) disksAre(name, want string) {
	c.Helper()
	var got []string
	for _, disk := range c.state.VM(name).GetSpec().GetDisks() {
		got = append(got, strings.TrimSuffix(object.VolumeName(disk)+":"+disk.GetSize(), ":"))
	}
	if strings.Join(got, " ") != want {
		c.Fatalf("%s has the disks %v, want %q", name, got, want)
	}
}

func (c *cluster) cancelWork(name string) error {
	_, err := call(c, vmctl.CancelOperation, &droverv1.CancelOperationRequest{Vm: name})
	return err
}

func (c *cluster) remove(kind droverv1.Kind, name string) error {
	_, err := call(c, control.Delete, &droverv1.DeleteRequest{Kind: kind, Name: name})
	return err
}

// fence has a host go silent, and be fenced for the sake of a highly available VM on it.
func (c *cluster) fence(host string) {
	c.Helper()
	c.silence(host)
	c.pass(20 * time.Second)
	c.tried(host, nil)
	c.pass(time.Second)
}

func TestWorkOnAStoppedVMPassesToAnotherHostOnlyAfterAFence(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.run("other", "1Gi", ha, "a")
	c.shutDown()
	c.ok(c.work(growTo8))
	_, first := c.workOrder("web")

	c.silence("a")
	c.pass(20 * time.Second)
	c.tried("a", errors.New("no answer"))
	c.pass(time.Hour)
	c.workIs("a: grow the disk shared/v to 8Gi")

	c.tried("a", nil)
	c.pass(time.Second)
	c.workIs("b: grow the disk shared/v to 8Gi")
	c.report("b", answer(first, outcomeSuccess, nil))
	c.disksAre("web", "shared/v:4Gi") // that was the answer to an earlier generation
	c.workEnds("web", outcomeSuccess, nil)
	c.disksAre("web", "shared/v:8Gi")
}

func TestAVMWhoseHostDiesDuringWorkBootsOnlyOnceThatIsSettled(t *testing.T) {
	c := withDisks(t, ha+", "+oneDisk)
	c.ok(c.work(`move_disk {disk: "vda" pool: "vault"}`))
	c.fence("a")
	c.is("web", "Pending")
	c.workIs("b: move the disk shared/v to the pool vault")
	if _, order := c.workOrder("web"); order.GetOperation().GetWork().GetCancelReason() == "" {
		t.Error("b is to go on with the copy, and keep the VM down for that long")
	}
	c.workEnds("web", outcomeSuccess, nil) // the guest had switched to the copy
	c.is("web", "Starting on b")
	c.disksAre("web", "vault/v:4Gi")
}

func TestCancelledWorkLastsUntilItsHostHasUndoneIt(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.refused(c.cancelWork("web"), apierror.WrongPhase, "no work on the disks of web")
	c.ok(c.work(`move_disk {disk: "v" pool: "vault"}`))
	c.ok(c.cancelWork("web"))
	if _, order := c.workOrder("web"); order.GetOperation().GetWork().GetCancelReason() != "it was cancelled" {
		t.Errorf("its host is told %v", order)
	}
	c.refused(c.work(growTo8), apierror.WrongPhase, "it has been asked to move")
	c.workEnds("web", outcomeFailure, nil)
	c.disksAre("web", "shared/v:4Gi")
	c.has("web", "")
}

func TestWorkThatRunsOutOfTimeIsCalledOffAndNeverUnknown(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.work(growTo8))
	c.pass(73 * time.Hour)
	_, order := c.workOrder("web")
	if why := order.GetOperation().GetWork().GetCancelReason(); why != "it has run out of time" {
		t.Errorf("it is called off because %q", why)
	}
	c.outcomeIs(order.GetOperation().GetId(), noOutcomeYet)
	c.workEnds("web", outcomeSuccess, nil)
	c.disksAre("web", "shared/v:8Gi")
}

func TestWorkAndMigrationsExcludeEachOther(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.work(growTo8))
	_, err := c.migrate("web", "b")
	c.refused(err, apierror.WrongPhase, "it has been asked to grow")
	c.workEnds("web", outcomeSuccess, nil)
	c.begin("web", "b")
	c.refused(c.work(snapshot), apierror.WrongPhase, "it is migrating")
}

func TestAStartWaitsForTheWorkOnAStoppedVM(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.shutDown()
	c.ok(c.work(growTo8))
	_, err := c.migrate("web", "b")
	c.refused(err, apierror.WrongPhase, "it has been asked to grow")
	c.power("web", true)
	c.is("web", "Pending")
	c.workEnds("web", outcomeSuccess, nil)
	c.is("web", "Starting on a")
}

func TestAVolumeIsClaimedWhileItIsBeingAttached(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.work(`attach_disk {pool: "shared" volume: "w" size: "1Gi"}`))
	rival := vm("rival", "1Gi", "disks: [{pool: shared, volume: w}]")
	c.refused(c.apply(rival), apierror.InUse, "belongs to VM web")
	c.workEnds("web", outcomeFailure, nil)
	c.ok(c.apply(rival))
	c.refused(c.work(`attach_disk {pool: "shared" volume: "w"}`), apierror.InUse, "belongs to VM rival")
}

func TestWorkThatCannotBeDoneIsRefusedWithItsReason(t *testing.T) {
	const onLUN = "disks: [{pool: san, volume: " + someWWN + "}]"
	for _, test := range []struct {
		disks, action string
		reason        droverv1.ErrorReason
		phrase        string
	}{
		{onLUN, growTo8, apierror.WrongPhase, "which cannot grow a volume"},
		{onLUN, snapshot, apierror.WrongPhase, "pool san is of the type"},
		{onLUN, `move_disk {disk: "vda" pool: "vault"}`, apierror.WrongPhase, "cannot be moved from while the guest runs"},
		{onLUN, `clone {name: "twin" pool: "vault"}`, apierror.WrongPhase, "cannot be cloned from while the guest runs"},
		{"", `move_disk {disk: "vda" pool: "san"}`, apierror.WrongPhase, "cannot make a volume"},
		{"", `move_disk {disk: "vda" pool: "ceph" format: DISK_FORMAT_QCOW2}`, apierror.WrongPhase, "cannot hold a qcow2 disk"},
		{"", `move_disk {disk: "vda" pool: "shared"}`, apierror.WrongPhase, "in that pool already"},
		{"", `move_disk {disk: "vda" pool: "valut"}`, apierror.WrongPhase, "a has no pool valut"},
		{"", `grow_disk {disk: "vda" size: "1Gi"}`, apierror.Invalid, "cannot shrink"},
		{"", `grow_disk {disk: "vda" size: "much"}`, apierror.Invalid, "much"},
		{"", `grow_disk {disk: "vdz" size: "8Gi"}`, apierror.NotFound, "it has vda (shared/v)"},
		{"", `attach_disk {pool: "shared" volume: "v"}`, apierror.InUse, "has the volume shared/v already"},
		{"", `attach_disk {pool: "shared" volume: "../v"}`, apierror.Invalid, "volume"},
		{"", `attach_disk {pool: "shared" volume: "w" image: "none"}`, apierror.NotFound, `"none"`},
		{"", `change_disc {}`, apierror.WrongPhase, "no CD-ROM drive"},
		{"", `create_snapshot {name: "A B"}`, apierror.Invalid, "its name"},
		{"", `revert_snapshot {name: "none"}`, apierror.NotFound, "no snapshot"},
		{"", `clone {name: "web"}`, apierror.InUse, "there is a VM web already"},
		{"", `back_up {backup: "b"}`, apierror.Invalid, "BackupService"},
		{"disks: []", snapshot, apierror.WrongPhase, "it has no disks"},
	} {
		t.Run(test.action, func(t *testing.T) {
			c := withDisks(t, cmp.Or(test.disks, oneDisk))
			c.refused(c.work(test.action), test.reason, test.phrase)
			c.workIs("")
		})
	}
}

func TestNoWorkBeginsBeforeTheUpgradeIsComplete(t *testing.T) {
	larger := vm("web", "1Gi", strings.Replace(oneDisk, "4Gi", "8Gi", 1))
	c := firstRelease(t)
	c.join("a", "Nehalem", "8Gi")
	c.run("web", "1Gi", oneDisk, "a")
	c.refused(c.work(snapshot), apierror.WrongPhase, "upgrade of every coordinator")
	c.refused(c.apply(larger), apierror.Invalid, "upgrade of every coordinator")
	c.refused(c.apply(policy("keep: 1")), apierror.WrongPhase, "upgrade of every coordinator")

	c.raiseLevel()
	c.downgrade("a")
	c.refused(c.work(snapshot), apierror.WrongPhase, "upgrade of the agent of a")
	c.refused(c.apply(larger), apierror.Invalid, "upgrade of the agent of a")
	c.shutDown()
	c.refused(c.work(snapshot), apierror.WrongPhase, "has yet to be upgraded")
}

func TestARestoredClusterRepeatsNoWork(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.apply(vm("web", "1Gi", "disks: [{pool: vault, volume: v, size: 8Gi}]")))
	c.restore(c.save())
	c.pendingIs(0)
	if work := state.WorkOf(c.state.VM("web")); work != nil {
		t.Errorf("it still has %v", work)
	}
}
