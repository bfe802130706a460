package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
)

// withFile runs a command such as "apply -f -" on a text.
func (c cluster) withFile(command, text string) result {
	c.Helper()
	return c.begin([]byte(text), "drover", strings.Fields(command)...)()
}

const packingConfig = "{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default}, spec: {balance: Pack, evictionPolicy: {}}}"

const pastedRuntime = `
apiVersion: vm.cluster.gke.io/v1
kind: VMRuntime
metadata: {name: vmruntime}
spec: {enabled: true, evictionPolicy: {evictionStrategy: Restart}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: usual}, value: 7, globalDefault: true}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db}, spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}}
`

func TestOtherSystemsManifestsAndSpellings(t *testing.T) {
	c := up(t, lab.Options{Simulated: 3, Coordinators: 1})
	host := c.lab.Hosts()[1]

	c.part("a VMRuntime is applied, compared and deleted, and the other settings stay", func(c cluster) {
		c.succeeded(c.withFile("apply -f -", packingConfig))
		diff := c.withFile("diff -f -", pastedRuntime)
		c.failed(diff, 1, "spec.enabled is left out")
		c.contains(diff.stdout, "+    evictionStrategy: Restart", "+  globalDefault: true", "+  minAvailable: 1")
		c.succeeded(c.withFile("apply -f -", pastedRuntime))
		c.contains(c.drover("get config default -o yaml"), "balance: Pack", "evictionStrategy: Restart")
		c.succeeded(c.withFile("diff -f -", pastedRuntime))
		c.contains(c.succeeded(c.withFile("delete -f -", pastedRuntime)), "priorityclass/usual deleted", "disruptionbudget/db deleted")
		c.contains(c.drover("get config default -o yaml"), "balance: Pack", "evictionStrategy: LiveMigrate")
	})
	c.part("OpenStack's commands send a converted VM to an aggregate", func(c cluster) {
		c.drover("aggregate create Broadwell")
		c.drover("aggregate set --property cpu=broadwell --property old=1 Broadwell")
		c.drover("aggregate unset --property old Broadwell")
		c.drover("aggregate add host Broadwell %s %s", c.lab.Hosts()[0], host)
		c.drover("aggregate remove host Broadwell %s", c.lab.Hosts()[0])
		c.drover("flavor create --vcpus 1 --ram 512 --disk 10 m1.Small")
		c.drover("flavor set --property aggregate_instance_extra_specs:cpu=broadwell m1.Small")
		c.contains(c.drover("flavor list")+c.drover("aggregate show Broadwell"), "m1.Small", "512Mi", host)
		c.succeeded(c.withFile("apply -f -", c.succeeded(c.withFile("convert -f -", `{apiVersion: kubevirt.io/v1, kind: VirtualMachine,
			metadata: {name: web}, spec: {running: true, instancetype: {name: m1.Small},
			template: {spec: {domain: {devices: {autoattachPodInterface: false}}}}}}`))))
		c.await("web", "Running")
		if got := c.vm("web").GetStatus().GetHost(); got != host {
			c.Errorf("it runs on %s, and only %s is in the aggregate", got, host)
		}
		c.failed(c.try("flavor unset --property absent m1.Small"), 1, `no property "absent"`)
		c.failed(c.try("flavor delete m1.Small"), 1, "in use by VM web")
		c.drover("aggregate delete Broadwell")
	})
}

func TestPastedManifestsOnAClusterOfTheFirstRelease(t *testing.T) {
	labtest.Require(t)
	c := up(t, lab.Options{Simulated: 1, Coordinators: 1, Programs: labtest.ReleaseDir(t, labtest.Releases(t)[0])})
	c.succeeded(c.withFile("apply -f -", packingConfig))
	c.failed(c.withFile("apply -f -", pastedRuntime), 1, "cannot have globalDefault until the upgrade")
	c.succeeded(c.withFile("apply -f -", strings.Replace(pastedRuntime, "globalDefault: true", "globalDefault: false", 1)))
	c.contains(c.drover("get config default -o yaml"), "balance: Pack", "evictionStrategy: Restart")
}

// checkAnsibleSees has Ansible read drover inventory, and compares the groups and the address that it finds for a VM.
func (c cluster) checkAnsibleSees(vm, address string, groups ...string) {
	c.Helper()
	ansible, err := exec.LookPath("ansible-inventory")
	if err != nil && os.Getenv("CI") != "true" {
		c.Log("ansible-core is not installed, so the inventory is not checked with it")
		return
	}
	c.check(err)
	home := c.TempDir()
	script := filepath.Join(home, "drover.sh")
	// A file that this process had open for writing could be busy in another test's child, so a shell writes it.
	c.succeeded(c.begin(fmt.Appendf(nil, "#!/bin/sh\nexec %q inventory \"$@\"\n", c.program("drover")),
		"/bin/sh", "-c", `cat >"$0" && chmod +x "$0"`, script)())
	listed := c.begin(nil, "/usr/bin/env", "HOME="+home, "LC_ALL=C.UTF-8", "ANSIBLE_INVENTORY_UNPARSED_FAILED=1",
		ansible, "-i", script, "--list")()
	var inventory map[string]struct {
		Hosts    []string
		Hostvars map[string]struct {
			Address string `json:"ansible_host"`
		}
	}
	c.check(json.Unmarshal([]byte(c.succeeded(listed)), &inventory))
	if got := inventory["_meta"].Hostvars[vm].Address; got != address || listed.stderr != "" {
		c.Errorf("Ansible has the address %q, want %q, and says %q", got, address, listed.stderr)
	}
	for _, group := range groups {
		if !slices.Contains(inventory[group].Hosts, vm) {
			c.Errorf("%s is not in the group %s:\n%s", vm, group, listed.stdout)
		}
	}
}

func TestAnsiblesInventory(t *testing.T) {
	c := up(t, lab.Options{Simulated: 1, Coordinators: 1})
	c.checkAnsibleSees("none", "")
	c.succeeded(c.withFile("apply -f -", `
- {apiVersion: drover/v1, kind: VMGroup, metadata: {name: team-a}}
- apiVersion: drover/v1
  kind: VirtualMachine
  metadata: {name: web-1, labels: {app.kubernetes.io/name: web-shop, 1st: ""}}
  spec: {vcpus: 1, memory: 1Gi, group: team-a}
- apiVersion: drover/v1
  kind: VirtualMachine
  metadata: {name: all.off, labels: {app: db}}
  spec: {vcpus: 1, memory: 1Gi, powerState: Stopped}`))
	c.await("web-1", "Running")
	host := "host_" + strings.ReplaceAll(c.lab.Hosts()[0], "-", "_")
	c.checkAnsibleSees("web-1", "", "label_app_kubernetes_io_name_web_shop", "label_1st_", "group_team_a", "phase_running", host)
	c.checkAnsibleSees("all.off", "", "label_app_db", "phase_stopped")
	c.contains(c.drover("inventory --host web-1"), `"drover_group": "team-a"`)
	if selected := c.drover("inventory -l app=db"); strings.Contains(selected, "web-1") || !strings.Contains(selected, "all.off") {
		t.Errorf("app=db selects %s", selected)
	}
	c.failed(c.try("inventory --host absent"), 1, "not found")
}
