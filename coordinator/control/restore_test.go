package control_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c *cluster) save() backup.File {
	defer c.pass(time.Second)
	return backup.File{State: c.state, Time: c.now}
}

// restore puts a snapshot into a new cluster.
func (c *cluster) restore(file backup.File) {
	var err error
	c.state, err = restore.Restore(file, state.New(), "test", c.now, [32]byte{byte(c.turns)})
	c.ok(err)
}

// marked returns a VM as its domain's mark has it.
func (c *cluster) marked(name string) *droverv1.VirtualMachine {
	vm := c.state.VM(name)
	status := vm.GetStatus()
	return proto.CloneOf(&droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: name, Uid: vm.GetMetadata().GetUid()}, Spec: object.RunningSpec(vm),
		Status: &droverv1.VirtualMachineStatus{
			HostGeneration: status.GetHostGeneration(), ArrivalTime: status.GetArrivalTime(), Cpu: status.GetCpu(),
		},
	})
}

func (c *cluster) answers(host string, vms ...*droverv1.VirtualMachine) {
	c.Helper()
	epoch := c.state.Term().GetEpoch()
	for range 2 { // the leader gives an unfinished report again
		c.report(host, &nodev1.Report{Epoch: epoch, Inventory: &nodev1.Inventory{Epoch: epoch, Vms: vms}})
	}
}

func (c *cluster) confirm(hosts ...string) error {
	_, err := call(c, restore.Confirm, &droverv1.ConfirmRequest{Hosts: hosts})
	return err
}

func TestARestoreVoidsJobsAndFencesAndWaitsForEveryHost(t *testing.T) {
	c := settledCluster(t, "a", "b", "c")
	c.run("web", "1Gi", ha, "a")
	c.run("db", "1Gi", ha, "c")
	web := c.marked("web")
	_, err := call(c, planAndDrain, &droverv1.DrainRequest{Hosts: []string{"a"}})
	c.ok(err)
	c.silence("c")
	c.pass(time.Minute)
	c.ok(c.apply(vm("big", "7Gi", "")))
	c.restore(c.save())

	c.reserved("0 0 0")
	c.fenceIs("c", "")
	c.answers("a")
	c.answers("b", web)
	c.pass(time.Hour)
	c.is("web", "Running on b")
	c.is("db", "Unknown")
	c.fenceIs("c", "")
	if orders := control.Assignments(c.state, "b"); len(orders.GetVms())+len(orders.GetHandovers()) > 0 || orders.GetSurvey() == nil {
		t.Errorf("b is told %v", orders)
	}
	c.refused(c.apply(vm("new", "1Gi", "")), apierror.WrongPhase, "drover cluster snapshot confirm")
	_, err = call(c, control.Delete, &droverv1.DeleteRequest{Kind: state.KindHost, Name: "c"})
	c.refused(err, apierror.WrongPhase, "fence it first")
	c.refused(c.confirm("a", "b", "c"), apierror.WrongPhase, "it waits for c")

	_, err = call(c, hostctl.Fence, &droverv1.FenceRequest{Host: "c", ConfirmOff: true})
	c.ok(err)
	c.is("db", "Unknown")
	c.refused(c.confirm("a", "b", "c", "d"), apierror.WrongPhase, "it has not heard from d")
	c.ok(c.confirm("a", "b", "c"))
	c.is("db", "Starting on b")
}

func TestWhatRunsWinsOverTheSnapshot(t *testing.T) {
	c := settledCluster(t, "a")
	remove := func(name string) {
		_, err := call(c, control.Delete, &droverv1.DeleteRequest{Kind: state.KindVM, Name: name})
		c.ok(err)
	}
	const disk = "disks: [{pool: shared, volume: v}]"
	for name, more := range map[string]string{"remade": "", "gave-its-disk": disk, "resized": "", "doomed": ""} {
		c.run(name, "1Gi", more, "a")
	}
	doomed := c.marked("doomed")
	remove("doomed")
	file := c.save()
	for _, name := range []string{"remade", "gave-its-disk"} {
		remove(name)
		c.sees(name, domainStopped)
	}
	c.ok(c.apply("{apiVersion: drover/v1, kind: VMGroup, metadata: {name: later}, spec: {}}"))
	c.run("remade", "2Gi", "group: later, "+disk, "a")
	c.sees("resized", domainFailed)
	c.run("resized", "3Gi", "", "a")
	found := []*droverv1.VirtualMachine{c.marked("remade"), c.marked("resized"), doomed}

	c.restore(file)
	c.answers("a", found...)
	c.ok(c.confirm("a"))
	c.answers("a", found...)
	c.reserved("6Gi")
	c.told("gave-its-disk: removed, as the running VM remade has its name, a volume or an address")
	c.told("remade: the cluster lacks its VMGroup later")
	orders := control.Assignments(c.state, "a").GetVms()
	for _, order := range orders {
		if order.GetAction() != nodev1.Action_ACTION_KEEP {
			t.Errorf("a is told to %s %s", order.GetAction(), order.GetName())
		}
	}
	if len(orders) != 3 || c.state.VM("remade").GetMetadata().GetUid() != found[0].GetMetadata().GetUid() {
		t.Errorf("a is told %v", orders)
	}
}

func TestTwoCopiesWaitForAnOperator(t *testing.T) {
	c := settledCluster(t, "a", "b")
	c.run("web", "1Gi", "", "a")
	web := c.marked("web")
	c.restore(c.save())
	c.answers("a", web)
	c.answers("b", web)
	c.refused(c.confirm("a", "b"), apierror.WrongPhase, "web is on a too")
	if orders := control.Assignments(c.state, "b"); len(orders.GetSurvey().GetDestroy()) > 0 {
		t.Errorf("b is told %v", orders)
	}
	c.answers("a")
	c.answers("b", web)
	c.ok(c.confirm("a", "b"))
	c.is("web", "Running on b")
}

func TestARestoredClusterOutranksEveryEpochThatAnAgentHasSeen(t *testing.T) {
	c := settledCluster(t, "a")
	file := c.save()
	c.now = c.now.AddDate(-1, 0, 0)
	c.restore(file)
	first := c.state.Term().GetEpoch()
	c.pass(time.Second)
	c.restore(file)
	if first <= file.State.Term().GetEpoch() || c.state.Term().GetEpoch() == first {
		t.Fatalf("the epochs are %d, %d and %d", file.State.Term().GetEpoch(), first, c.state.Term().GetEpoch())
	}
	ahead := &nodev1.Report{Host: c.facts["a"], Epoch: first + 1<<40}
	c.refused(hostctl.Admit(file.State, "a", ahead), apierror.Forbidden, "has followed a later cluster")
	c.ok(hostctl.Admit(c.state, "a", ahead))
	c.report("a", ahead)
	if c.state.Term().GetEpoch() <= ahead.GetEpoch() {
		t.Errorf("the epoch is %d, and the agent has seen %d", c.state.Term().GetEpoch(), ahead.GetEpoch())
	}
}
