package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// guestWith returns the lab's guest with more in its spec, given as YAML.
func (c cluster) guestWith(name, more string) *droverv1.VirtualMachine {
	c.Helper()
	vm := c.guestManifest(name, cpu.Baseline)
	c.check(manifest.Unmarshal("rules", []byte("{terminationGracePeriodSeconds: 1, "+more+"}"), vm.GetSpec()))
	return vm
}

func (c cluster) hostStatus(name string) *droverv1.HostStatus {
	c.Helper()
	documents, err := manifest.Read(name, []byte(c.drover("get host %s -o json", name)))
	c.check(err)
	host, _ := documents[0].Object.(*droverv1.Host)
	return host.GetStatus()
}

func TestScheduling(t *testing.T) {
	c := up(t, lab.Options{Coordinators: 1})
	whole := "resources: {requests: {cpu: " + c.hostStatus("mid").GetAllocatable().GetCpu() + "}}"
	const onMid = "nodeSelector: {kubernetes.io/hostname: mid}"

	c.part("a VM is Pending until a host is labelled", func(c cluster) {
		c.succeeded(c.tryApply(c.guestWith("picky", "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: "+
			"{nodeSelectorTerms: [{matchExpressions: [{key: gen, operator: Gt, values: [3]}]}]}}}")))
		c.drover("label host old mid gen=3")
		c.contains(c.drover("describe vm picky"), "Pending", "0/3 hosts are available: 3 didn't match the VM's node affinity/selector")
		if got := c.copies("picky"); got != "" {
			c.Fatalf("virsh shows %q", got)
		}
		c.drover("label host mid gen=4")
		c.await("picky", "Running")
		c.drover("label host mid gen-")
		c.runsOn("picky", "mid")
		c.drover("delete vm picky")
	})

	c.place(c.guestWith("batch", whole), "mid")
	batch := c.awaitGuest("batch")

	c.part("room is made by a migration", func(c cluster) {
		c.succeeded(c.tryApply(c.guestWith("api", "priorityClassName: api-critical, "+onMid+", "+whole)))
		c.await("api", "Running")
		c.runsOn("api", "mid")
		c.livesOn(batch, "new")
		c.contains(c.drover("describe vm api"), "making room on mid by migrating batch to new")
	})

	c.part("and by a stop, where a victim cannot move", func(c cluster) {
		c.succeeded(c.tryApply(c.guestWith("etcd", "priorityClassName: system-datastore, "+onMid)))
		c.await("etcd", "Running")
		c.runsOn("etcd", "mid")
		if got := c.copies("api"); got != "" {
			c.Fatalf("virsh still shows %q", got)
		}
		c.contains(c.drover("describe vm api"), "Pending", "Preempted")
		c.drover("delete vm api")
	})

	c.part("NoExecute migrates what it can, and restarts the rest in place", func(c cluster) {
		c.drover("taint host mid new repair:NoExecute")
		c.await("etcd", "Pending")
		c.eventually("batch has left new", func() bool {
			return c.copies("batch") == "old:running" && c.vm("batch").GetStatus().GetMigration() == ""
		})
		c.livesOn(batch, "old")
		c.drover("taint host mid new repair-")
		c.await("etcd", "Running")
		c.runsOn("etcd", "mid")
		c.drover("delete vm etcd batch")
	})

	c.part("another's domain takes its memory from the host", func(c cluster) {
		before := c.hostStatus("new").GetAllocatable().GetMemory()
		c.createForeign("new", "theirs")
		c.eventually("it is counted", func() bool { return c.hostStatus("new").GetForeignMemory() == "32Mi" })
		if c.hostStatus("new").GetAllocatable().GetMemory() == before {
			c.Errorf("the host can still allocate %s", before)
		}
		c.virsh("new", "destroy", "theirs")
		c.eventually("it is given back", func() bool { return c.hostStatus("new").GetAllocatable().GetMemory() == before })
	})

	c.part("the manual's commands make an aggregate whose flavor and CPU a guest gets", func(c cluster) {
		page, err := os.ReadFile("../../docs/scheduling.md")
		c.check(err)
		for line := range strings.Lines(string(regexp.MustCompile("(?s)```sh\n(.*?)```").FindSubmatch(page)[1])) {
			c.drover("%s", strings.ReplaceAll(strings.TrimPrefix(line, "drover "), `"`, ""))
		}
		flavor := "{apiVersion: drover/v1, kind: Flavor, metadata: {name: ssd}, spec: {vcpus: 2, memory: 160Mi, extraSpecs: {disk: ssd}}}"
		c.succeeded(c.begin([]byte(flavor), "drover", "apply", "-f", "-")())
		vm := c.guestWith("sized", "flavor: ssd, group: acme")
		vm.Spec.Vcpus = 0
		vm.Spec.Memory = ""
		vm.Spec.Cpu = nil
		c.succeeded(c.tryApply(vm))
		c.await("sized", "Running")
		c.runsOn("sized", "new")
		c.contains(c.virsh("new", "dumpxml", "sized"), ">Westmere</model>", fmt.Sprint(">", 160<<10, "</memory>"), ">2</vcpu>")
		c.failed(c.try("delete flavor ssd"), 1, "in use by VM sized")
	})
}
