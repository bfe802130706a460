package control_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c *cluster) stop(name string) {
	_, err := call(c, vmctl.Stop, &droverv1.StopRequest{Vm: name})
	c.ok(err)
}

func (c *cluster) start(name string) {
	_, err := call(c, vmctl.Start, &droverv1.StartRequest{Vm: name})
	c.ok(err)
}

func TestAPendingVMSaysWhyAndIsPlacedWhenThereIsRoom(t *testing.T) {
	c := newCluster(t)
	c.ok(c.apply(vm("web", "6Gi", "")))
	c.told("web: 0/0 hosts are available: the cluster has no hosts")
	c.join("a", "Haswell", "8Gi")
	c.is("web", "Starting on a")
	c.ok(c.apply(vm("db", "6Gi", "")))
	c.told("db: 0/1 hosts are available: 1 has too little free memory")
	c.sees("web", domainFailed)
	c.is("web", "Failed")
	c.is("db", "Starting on a")
}

func TestSilenceIsNotDeath(t *testing.T) {
	c := threeHosts(t)
	c.ok(c.apply(vm("new", "1Gi", "nodeSelector: {kubernetes.io/hostname: a}")))
	c.silence("a")
	c.stop("web")
	c.start("web")
	c.pass(24 * time.Hour)
	c.is("web", "Unknown on a")
	c.is("new", "Unknown on a")
	_, err := call(c, control.Delete, &droverv1.DeleteRequest{Kind: state.KindHost, Name: "a"})
	c.refused(err, apierror.InUse, "VM new and VM web")
	told := control.Assignments(c.state, "a").GetVms()
	if told[0].GetAction() != nodev1.Action_ACTION_START || told[1].GetAction() != nodev1.Action_ACTION_STOP {
		t.Errorf("a is told %v", told)
	}
	c.sees("web", domainStopped)
	c.is("web", "Starting on b")
}

func TestAnotherMachineCannotSpeakForAHostWithVMs(t *testing.T) {
	c := threeHosts(t)
	claim := func(host, uuid, journal string) error {
		return hostctl.Admit(c.state, host, &nodev1.Report{Host: &droverv1.HostStatus{Uuid: uuid, JournalId: journal}})
	}
	c.refused(claim("a", "other", "other"), apierror.Forbidden, "its own certificate")
	c.ok(claim("a", "other", "a"))
	c.ok(claim("a", "a", "other"))
	c.ok(claim("b", "other", "other"))
}

func TestARunningGuestIsJudgedByWhatItBootedWith(t *testing.T) {
	c := threeHosts(t)
	c.ok(c.apply(vm("web", "1Gi", "interfaces: [{network: elsewhere}]")))
	c.move("web", "b")
	c.reserved("0 6Gi 0")
	c.stop("web")
	c.sees("web", domainStopped)
	c.start("web")
	c.told("3 lack a network of the VM's")
}

func TestApplyingAgainChangesNothingAndKeepsAddresses(t *testing.T) {
	c := threeHosts(t)
	manifest := vm("db", "1Gi", "interfaces: [{network: lan}, {network: lan}]")
	c.ok(c.apply(manifest))
	c.stop("db")
	before := c.state.VM("db")
	c.ok(c.apply(manifest))
	if !proto.Equal(c.state.VM("db"), before) {
		t.Errorf("it was %v, and is %v", before, c.state.VM("db"))
	}
	mac := strings.ToUpper(before.GetSpec().GetInterfaces()[1].GetMac())
	c.refused(c.apply(vm("copy", "1Gi", "interfaces: [{network: lan, mac: '"+mac+"'}]")), apierror.InUse, "belongs to VM db")
}

func TestAnApplyIsAllOrNothing(t *testing.T) {
	c := threeHosts(t)
	disk := "disks: [{pool: shared, volume: one.raw}]"
	c.refused(c.apply(vm("x", "1Gi", disk), vm("y", "1Gi", disk)), apierror.InUse, "VM y cannot have volume shared/one.raw")
	c.refused(c.apply(vm("x", "1Gi", ""), vm("y", "1Gi", "cpu: {features: [avx3]}")), apierror.Invalid, "did you mean avx")
	stale := strings.Replace(vm("web", "1Gi", ""), "name: web", "name: web, resourceVersion: 2", 1)
	c.refused(c.apply(vm("x", "1Gi", ""), stale), apierror.Conflict, "VM web has changed")
	if c.state.VM("x") != nil {
		t.Error("x was created")
	}
}

func TestAVMWithLocalDisksRestartsOnlyWhereTheyAre(t *testing.T) {
	c := threeHosts(t)
	c.facts["c"].Pools = []*droverv1.Pool{{Name: "shared", Id: "local"}}
	c.report("c", new(nodev1.Report))
	c.run("db", "1Gi", "disks: [{pool: shared, volume: db.raw}]", "c")
	_, err := c.migrate("db", "b")
	c.refused(err, apierror.NoFeasibleHost, "its pool shared is not the storage that holds the VM's disks")
	c.stop("db")
	c.sees("db", domainStopped)
	c.start("db")
	c.is("db", "Starting on c")
}

func TestAnEntryStaysSmallHoweverMuchIsDue(t *testing.T) {
	c := newCluster(t)
	for batch := range 10 {
		var manifests []string
		for i := range 100 {
			manifests = append(manifests, vm(fmt.Sprint("vm-", batch, "-", i), "1Mi", ""))
		}
		c.ok(c.apply(strings.ReplaceAll(strings.Join(manifests, "\n---\n"), "requests: {", "requests: {cpu: 1m, ")))
	}
	c.join("a", "Icelake-Server", "8Gi")
	c.reserved("1000Mi")
	for _, entry := range c.log {
		if len(entry) > 512<<10 {
			t.Fatalf("an entry has %d bytes", len(entry))
		}
	}
}
