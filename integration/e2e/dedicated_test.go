package e2e

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/drover-kvm/drover/agent/hardware"
	"github.com/drover-kvm/drover/integration/lab"
)

// affinities returns the CPUs on which the kernel lets a guest's vCPUs and its QEMU's main thread run, each set once.
// libvirt moves the other threads of a running QEMU through its cgroup, and only whole machines have those.
func (c cluster) affinities(host, name string) string {
	c.Helper()
	return c.on(host, "sh", "-c", fmt.Sprintf(`cd /proc/$(cat /run/libvirt/qemu/%s.pid)
		grep -h Cpus_allowed_list status $(grep -l '^Name:.*TCG' task/*/status) | cut -f2 | sort -u | xargs`, name))
}

// Huge pages and several nodes would change the machine that runs the lab, so TestMachines has those.
func TestDedicatedCPUs(t *testing.T) {
	nodes, _ := hardware.Nodes(os.DirFS("/sys"))
	if len(nodes) != 1 || nodes[0].CPUs.Size() < 2 || nodes[0].CPUs.Size() != runtime.NumCPU() {
		t.Skip("it needs one NUMA node, and the use of all of its two or more CPUs")
	}
	all := nodes[0].CPUs
	first, last := cpuset.New(all.List()[0]), cpuset.New(all.List()[all.Size()-1])
	c := up(t, pair())
	runsOnCPUs := func(c cluster, host, name string, want cpuset.CPUSet) {
		c.Helper()
		c.eventually(fmt.Sprintf("%s runs on the CPUs %s", name, want), func() bool {
			return strings.TrimSpace(c.affinities(host, name)) == want.String()
		})
	}
	dedicate := func(c cluster, host string, cpus cpuset.CPUSet) {
		c.rewrite(lab.Agent(host), "agent.yaml", func(text string) string { return text + fmt.Sprintf("dedicatedCPUs: %q\n", cpus) })
		c.eventually(host+" offers them", func() bool { return strings.Contains(c.drover("describe host %s", host), "dedicated CPUs") })
	}
	c.place(firmwareOnly("plain", false), "a")

	c.part("a guest that runs already is taken off them, and is free again on a host without any", func(c cluster) {
		dedicate(c, "a", last)
		runsOnCPUs(c, "a", "plain", all.Difference(last))
		c.drover("migrate plain --to b")
		runsOnCPUs(c, "b", "plain", all)
	})
	c.part("a guest gets one to itself, and the next has to wait", func(c cluster) {
		for _, name := range []string{"db", "next"} {
			c.succeeded(c.tryApply(c.firmwareOnlyWith(name, "cpu: {dedicated: true}")))
			c.await("db", "Running")
		}
		runsOnCPUs(c, "a", "db", last)
		c.contains(c.drover("explain vm next"), "node 0 has 0 dedicated CPUs free (1 needed)", "node 0 has no dedicated CPUs")
		c.drover("delete vm next")
	})
	c.part("a migration gives it the target's", func(c cluster) {
		c.failed(c.try("migrate db --to b"), 1, "no dedicated CPUs in the agent's configuration")
		dedicate(c, "b", first)
		c.drover("migrate db --to b --rehearse")
		c.drover("migrate db --to b")
		runsOnCPUs(c, "b", "db", first)
		runsOnCPUs(c, "b", "plain", all.Difference(first))
	})
	c.part("and so does a move through libvirt, once it is followed", func(c cluster) {
		// migrate returns when the source's QEMU has exited, and libvirt refuses the domain until it has removed that copy.
		c.eventually("a has no copy", func() bool { return c.copies("db", "a") == "" })
		c.moveByVirsh("db", "b", "a")
		c.awaitHost("db", "a")
		runsOnCPUs(c, "a", "db", last)
	})
}
