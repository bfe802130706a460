package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
)

const webVMs = `
- {apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: web-1, labels: {app: web}}, spec: {vcpus: 1, memory: 1Gi}}
- {apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: web-2, labels: {app: web}}, spec: {vcpus: 1, memory: 2Gi}}
- {apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: web-10, labels: {app: web}}, spec: {vcpus: 1, memory: 512Mi}}
- {apiVersion: drover/v1, kind: DisruptionBudget, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, minAvailable: 2}}
`

func (c cluster) tryArgs(args ...string) result { return c.begin(nil, "drover", args...)() }

// prints checks all of a command's output, whatever its spacing.
func (c cluster) prints(want string, args ...string) {
	c.Helper()
	if got := strings.Join(strings.Fields(c.succeeded(c.tryArgs(args...))), " "); got != want {
		c.Errorf("%q printed %q, want %q", args, got, want)
	}
}

// edit runs drover edit with a script as the editor, and returns its output and exit status.
func (c cluster) edit(dir, object, script string) string {
	c.Helper()
	c.check(os.WriteFile(filepath.Join(dir, "editor"), []byte(script), 0o600))
	variables := "TMPDIR=" + dir + " DROVER_EDITOR='sh " + dir + "/editor' EDITOR=false"
	return c.bash(variables + " drover edit " + object + " 2>&1 && echo status 0 || echo status $?")
}

func TestKubectlsReflexes(t *testing.T) {
	c := up(t, lab.Options{Simulated: 10, Coordinators: 1})
	c.succeeded(c.begin([]byte(webVMs), "drover", "apply", "-f", "-")())
	c.drover("wait vms -l app=web --for Running")

	c.part("listings", func(c cluster) {
		c.prints("vm/web-1 vm/web-2 vm/web-10 disruptionbudget/web", "get", "vms,pdb", "-o", "name")
		c.prints("web-10 512Mi web-1 1Gi web-2 2Gi",
			"get", "vms", "--sort-by", ".spec.memory", "--no-headers", "-o", "custom-columns=NAME:.metadata.name,MEMORY:.spec.memory")
		c.failed(c.try("get vms --sort-by .spec.memroy"), 2, "has the field .spec.memroy")
		c.contains(c.drover("get vm/web-1 host/h10 -L app --show-labels"), "APP  LABELS", "web  app=web", "\nhost/h10 ")

		host := c.vm("web-2").GetStatus().GetHost()
		c.drover("taint host -l kubernetes.io/hostname=%s soft=yes:PreferNoSchedule", host)
		c.contains(c.drover("get hosts"), "ZONE", "LOAD", "soft=yes:PreferNoSchedule  1 ")
		c.prints("1 "+c.vm("web-2").GetStatus().GetReserved().GetMemory(),
			"get", "host", host, "-o", "jsonpath={.status.vms} {.status.reserved.memory}")
		for line := range strings.Lines(c.drover("get hosts -o wide")) {
			if len(line) > 300 {
				c.Errorf("a line has %d characters: %s", len(line), line)
			}
		}
	})

	c.part("a budget counts what it allows", func(c cluster) {
		c.prints("1", "get", "pdb", "web", "-o", "jsonpath={.status.disruptionsAllowed}")
		c.succeeded(c.tryArgs("patch", "pdb", "web", "-p", "spec: {minAvailable: null, maxUnavailable: 0}"))
		c.prints("0", "get", "pdb", "web", "-o", "jsonpath={.status.disruptionsAllowed}")
	})

	c.part("patch", func(c cluster) {
		c.prints(`{"app":"web","ok":"yes","v":"1.10"}`,
			"patch", "vm", "web-1", "-p", "metadata: {labels: {v: 1.10, ok: yes}}", "-o", "jsonpath={.metadata.labels}")
		remove := `[{"op": "test", "path": "/metadata/labels/v", "value": "1.10"}, {"op": "remove", "path": "/metadata/labels/v"}]`
		c.prints("vm/web-1 patched (dry run)", "patch", "vm", "web-1", "--type", "json", "-p", remove, "--dry-run")
		c.prints("vm/web-1 patched", "patch", "vm", "web-1", "--type", "json", "-p", remove)
		c.failed(c.tryArgs("patch", "vm", "web-1", "--type", "json", "-p", remove), 1, "does not fit vm/web-1")
		c.prints("vm/web-1 unchanged", "patch", "vm", "web-1", "-p", "{}")
		c.failed(c.tryArgs("patch", "vm", "web-1", "-p", "spec: {memroy: 1Gi}"), 2, "spec.memroy: unknown field; did you mean memory?")
		c.failed(c.tryArgs("patch", "vm", "web-1", "-p", "metadata: {name: other}"), 2, "cannot change the kind or the name")
		c.failed(c.tryArgs("patch", "vm", "web-1", "-p", "status: {host: h0}"), 2, "cannot change the status")
		c.failed(c.tryArgs("patch", "vm", "web-1", "-p", "metadata: {resourceVersion: 1}"), 1, "the patch is for 1")
	})

	c.part("a patch removes a field that an apply would keep", func(c cluster) {
		c.prints("500ms", "patch", "vm", "web-1", "-p", "spec: {maxPause: 500ms}", "-o", "jsonpath={.spec.maxPause}")
		c.prints("", "patch", "vm", "web-1", "-p", "spec: {maxPause: null}", "-o", "jsonpath={.spec.maxPause}")
		c.drover("cordon h1")
		c.prints("host/h1 patched", "patch", "host", "h1", "-p", "spec: {unschedulable: null}")
		if described := c.drover("get host h1 -o yaml"); strings.Contains(described, "unschedulable: true") {
			c.Errorf("it is still cordoned:\n%s", described)
		}
	})

	c.part("labels that are set at once are all kept", func(c cluster) {
		var running []func() result
		for _, key := range []string{"a", "b", "c", "d"} {
			running = append(running, c.begin(nil, "drover", "label", "vm", "web-2", key+"=1"))
		}
		for _, wait := range running {
			c.succeeded(wait())
		}
		c.prints("vm/web-2", "get", "vms", "-l", "a,b,c,d", "-o", "name")
		c.failed(c.try("label vm web-2 a=2 --overwrite=false"), 1, "already has a=1")
	})

	c.part("every kind takes labels and annotations", func(c cluster) {
		c.drover("migrate web-10")
		for _, kind := range []string{"migrations", "hosts", "config", "pdb", "priorityclasses"} {
			c.drover("label %s --all seen=yes", kind)
			c.drover("annotate %s -l seen note=a:b", kind)
			c.prints("a:b", "get", kind, "-l", "seen=yes", "-o", "jsonpath={.items[0].metadata.annotations.note}")
		}
		c.contains(c.drover("get hosts"), "soft=yes:PreferNoSchedule")
	})

	c.part("edit", func(c cluster) {
		dir := c.TempDir()
		const change = `sed -i 's/app: web/app: web\n    edited: "1"/' "$1"` + "\n"
		c.contains(c.edit(dir, "vm web-10", "true"), "no changes made", "status 0")
		c.contains(c.edit(dir, "vm web-10", change+"drover annotate vm web-10 first=me"), "changed by someone else", "is kept in", "status 1")
		c.contains(c.edit(dir, "vm web-10", change+`sed -i s/512Mi/lots/ "$1"`), `spec.memory: "lots"`, "is kept in", "status 2")
		if kept := c.bash("grep -l edited: " + dir + "/drover-edit-*; ls " + dir); strings.Count(kept, "drover-edit-") != 4 {
			c.Errorf("want the two edits that failed, and no other file:\n%s", kept)
		}
		c.prints("", "get", "vms", "-l", "edited", "-o", "name")
		// A migration changes only the status.
		c.contains(c.edit(dir, "vms -l app=web", change+"drover migrate web-10"), "vm/web-1 edited", "vm/web-10 edited", "status 0")
		c.prints("me", "get", "vms", "-l", "edited", "-o", "jsonpath={.items[*].metadata.annotations.first}")
		c.contains(c.edit(dir, "host h1", `sed -i s/seen:/heard:/ "$1"`), "host/h1 edited")
		c.prints("host/h1", "get", "hosts", "-l", "heard", "-o", "name")
		if host := c.drover("get host h1 -o yaml"); strings.Contains(host, `"false"`) {
			c.Errorf("the edit has made vetoes:\n%s", host)
		}
	})

	c.part("a mistyped name gets a warning", func(c cluster) {
		const veto = "cpu-model-migration.node.kubevirt.io/"
		c.contains(c.try("label host h1 %sBrodwell-", veto).stderr, `no CPU model "Brodwell"; did you mean Broadwell?`)
		c.contains(c.try("create vm typo --disk-size 1Gi --pool lav --network nowhere").stderr,
			`no host has the pool "lav"; did you mean lab?`, `no host has the network "nowhere"`)
		right := c.try("label host h1 %sbroadwell-", veto).stderr + c.try("create vm right --disk-size 1Mi --pool lab --network none").stderr
		if right != "" {
			c.Errorf("names that are right gave %q", right)
		}
	})

	c.part("a selector that must match one", func(c cluster) {
		c.failed(c.try("console -l app=web"), 2, "takes one VM, and the selector matches web-1, web-2 and web-10")
		c.prints("List", "cordon", "-l", "heard", "-o", "jsonpath={.kind}")
	})
}

// inOrder has commands that take -o and depend on each other, each with its arguments. $DIR is a directory of the test's.
var inOrder = [][2]string{
	{"version", ""}, {"create group", "g"}, {"create flavor", "f"}, {"flavor create", "f2"}, {"flavor set", "f a=b"},
	{"flavor unset", "f --property a"}, {"flavor list", ""}, {"flavor show", "f"}, {"flavor delete", "f2"},
	{"create aggregate", "a"}, {"aggregate create", "a2"}, {"aggregate set", "a k=v"}, {"aggregate unset", "a --property k"},
	{"aggregate add-host", "a -l kubernetes.io/os=linux"}, {"aggregate remove-host", "a h1"}, {"aggregate add host", "a h1"},
	{"aggregate remove host", "a h1"}, {"aggregate list", ""}, {"aggregate show", "a"}, {"aggregate delete", "a2"},
	{"create vm", "made --disk-size 1Mi --network none"}, {"wait", "vm made web-1 web-2 web-10 --for Running"},
	{"describe", "vms -l app=web"}, {"label", "vm web-1 a=b"}, {"annotate", "vm web-1 a=b"}, {"edit", "vm web-1"}, {"logs", "web-1"},
	{"pause", "web-1"}, {"resume", "web-1"}, {"reboot", "web-1"}, {"stop", "made --force --wait"}, {"start", "made --wait"},
	{"delete", "vm made"}, {"diff", "-f $DIR/group.yaml"}, {"image import", "blank $DIR/blank.raw"},
	{"cordon", "h1"}, {"uncordon", "h1"}, {"taint", "host h1 a:PreferNoSchedule"},
	{"patch", "vm web-1 -p \"spec: {evictionStrategy: LiveMigrateOnly, nodeSelector: {kubernetes.io/hostname: $HOST}}\""},
	{"drain", "$HOST --wait=false"}, {"cancel", "drain $HOST"},
	{"login", "$SERVER --token $(drover user add ann --role viewer -o jsonpath={.token}) --context lab"},
	{"context use", "lab"}, {"context refresh", "--context lab --servers $SERVER"}, {"context delete", "lab"},
	{"whoami", ""}, {"inventory", ""}, {"convert", "-f $DIR/kubevirt.yaml"},
	{"login", "$SERVER --token $(drover user add ada --role tenant --group g -o jsonpath={.token}) --context team"}, {"user groups", "ada g"},
	{"user revoke", "ann"}, {"token revoke", ""},
	{"snapshot save", "$DIR/snapshot"}, {"cluster snapshot save", "$DIR/snapshot"},
	{"snapshot restore", "$DIR/snapshot --yes"}, {"snapshot confirm", "--yes"},
	{"cluster snapshot restore", "$DIR/snapshot --yes"}, {"cluster snapshot confirm", "--yes"},
	{"member transfer", "c2"}, {"member add", "c3 $(drover member list -o jsonpath={.members[2].raftAddress})"}, {"member remove", "c3"},
}

func TestCommandsThatChangeThingsWriteJSON(t *testing.T) {
	c, dir := up(t, lab.Options{Simulated: 3}), t.TempDir()
	c.succeeded(c.begin([]byte(webVMs), "drover", "apply", "-f", "-")())
	c.await("web-1", "Running")
	c.check(os.WriteFile(filepath.Join(dir, "blank.raw"), make([]byte, 1<<20), 0o600))
	c.check(os.WriteFile(filepath.Join(dir, "group.yaml"), []byte("{apiVersion: drover/v1, kind: VMGroup, metadata: {name: g}}"), 0o600))
	c.check(os.WriteFile(filepath.Join(dir, "kubevirt.yaml"), []byte("{apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance, "+
		"metadata: {name: small}, spec: {domain: {memory: {guest: 1Gi}, devices: {}}}}"), 0o600))
	variables := "export DROVER_EDITOR=true DROVER_CONFIG=" + dir + "/config.yaml; DIR=" + dir + " SERVER=" + c.lab.Servers()[0] +
		" HOST=" + c.vm("web-1").GetStatus().GetHost() + "; "
	for _, step := range inOrder {
		call := "drover " + step[0] + " " + step[1] + " -o json"
		c.isStructured(c.bash(variables+call+" 2>$DIR/stderr || { echo "+step[0]+"; cat $DIR/stderr; exit 1; }"), decoders["json"])
	}
}
