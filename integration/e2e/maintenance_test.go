package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
)

func (c cluster) configure(spec string) {
	c.Helper()
	manifest := "{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default}, spec: {" + spec + "}}"
	c.succeeded(c.begin([]byte(manifest), "drover", "apply", "-f", "-")())
}

// dropPackets makes a host's packets for another vanish, and returns how to undo it. Both stay ready.
func (c cluster) dropPackets(host, to string) (undo func()) {
	c.Helper()
	address := c.lab.Address(to).String()
	device := c.deviceTo(host, to)
	c.on(host, "ip", "neigh", "replace", address, "lladdr", "02:00:00:00:00:01", "dev", device)
	return func() { c.on(host, "ip", "neigh", "del", address, "dev", device) }
}

// deviceTo returns the network device through which a host reaches another.
func (c cluster) deviceTo(host, to string) string {
	c.Helper()
	words := strings.Fields(c.on(host, "ip", "route", "get", c.lab.Address(to).String()))
	return words[slices.Index(words, "dev")+1]
}

func (c cluster) isOff(name string) {
	c.Helper()
	if got := c.copies(name); got != "" {
		c.Fatalf("virsh shows %s as %q", name, got)
	}
}

func TestMaintenance(t *testing.T) {
	c := up(t, lab.Options{})
	unmovable := c.guestWith("db", "")
	unmovable.Spec.Cpu.Mode = cpu.HostModel
	c.place(c.guestWith("web", ""), "new")
	c.place(unmovable, "new")
	// It is pinned once it has booted, so that its baseline is the whole fleet's.
	c.place(c.guestWith("pinned", ""), "new")
	c.succeeded(c.tryApply(c.guestWith("pinned", "evictionStrategy: LiveMigrateOnly, nodeSelector: {kubernetes.io/hostname: new}")))
	web, pinned := c.awaitGuest("web"), c.awaitGuest("pinned")

	c.part("a drain asks before it stops a guest", func(c cluster) {
		c.failed(c.try("drain new"), 1, "nothing was done, because it would stop db")
		if hosts := c.drover("get hosts"); strings.Contains(hosts, "Cordoned") {
			c.Fatal(hosts)
		}
		c.runsOn("db", "new")
	})

	// This is field case P3.
	c.part("a movable, an unmovable and a pinned guest", func(c cluster) {
		c.failed(c.try("drain new --yes"), 1, "pinned is blocked", "node-selector", "LiveMigrateOnly")
		c.livesOn(web, "mid")
		c.isOff("db")
		c.contains(c.drover("cancel drain new"), "cancelled with 2/3 done")
		c.succeeded(c.tryApply(c.guestWith("pinned", "")))
		c.drover("uncordon new --return")
		c.await("db", "Running")
		c.runsOn("db", "new")
		c.livesOn(web, "new")
		c.livesOn(pinned, "new")
		c.drover("delete vm db")
	})

	c.part("the leader and the CLI are lost in the middle of a drain", func(c cluster) {
		c.configure("evictionPolicy: {}, migrationLimits: {perSource: 1}")
		c.drover("drain new --wait=false")
		c.kill(lab.Leader())
		c.drover("wait drain new --for Succeeded --timeout %s", patience)
		for _, b := range []boot{web, pinned} {
			c.livesOn(b, c.vm(b.name).GetStatus().GetHost())
			if got := c.copies(b.name, "new"); got != "" {
				c.Fatalf("virsh shows %q", got)
			}
		}
		c.drover("uncordon new")
	})

	c.part("every host is maintained in turn, with a failure on the way, and no guest reboots", func(c cluster) {
		// The command lists a host's domains, and fails the first time that it is mid's turn.
		dir := c.TempDir()
		script := fmt.Sprintf(`cd %q; [ $DROVER_HOST != mid ] || ! mkdir failed || exit 3; `+
			`%q exec $DROVER_HOST -- virsh list --all --name >>$DROVER_HOST`, dir, c.program("drover-lab"))
		maintain := func(more ...string) result {
			return c.begin(nil, "drover", append([]string{
				"maintain", "--all", "--max-hosts", "1", "--settle", "0s", "--exec", script,
			}, more...)...)()
		}
		c.failed(maintain(), 1, "the command for mid failed", "--resume")
		c.failed(maintain(), 1, "an earlier run has not finished")
		c.succeeded(maintain("--resume"))
		for _, host := range c.lab.Hosts() {
			domains, err := os.ReadFile(filepath.Join(dir, host))
			c.check(err)
			if string(domains) != "\n" {
				c.Errorf("%s was not serviced once, and empty: %q", host, domains)
			}
		}
		for _, b := range []boot{web, pinned} {
			c.livesOn(b, c.vm(b.name).GetStatus().GetHost())
		}
		if hosts := c.drover("get hosts -o yaml"); strings.Contains(hosts, "unschedulable: true") ||
			strings.Contains(hosts, "drover.io/maintenance") {
			c.Fatal("a host is still in maintenance")
		}
	})

	c.part("the CLI and then the leader are killed half way, and the same command attaches", func(c cluster) {
		// The command kills the CLI that runs it, the first time that it is the second host's turn.
		dir := c.TempDir()
		script := fmt.Sprintf(`cd %q; if [ -s serviced ] && mkdir killed; then kill -9 $PPID; exit; fi
			echo $DROVER_HOST $(%q exec $DROVER_HOST -- virsh list --all --name) >>serviced`, dir, c.program("drover-lab"))
		maintain := func() result {
			return c.begin(nil, "drover", "maintain", "--all", "--max-hosts", "1", "--settle", "0s", "--exec", script)()
		}
		if r := maintain(); r.status != -1 {
			c.Fatalf("the CLI was not killed: %+v", r)
		}
		c.revive(lab.Leader()) // an earlier part killed it
		c.eventually("every coordinator is healthy", func() bool { return !strings.Contains(c.drover("member list"), "Unhealthy") })
		c.kill(lab.Leader())
		c.contains(c.drover("get maintenances --field-selector status.phase=Running"), "1/3")
		r := maintain()
		c.contains(c.succeeded(r), "2 hosts maintained")
		c.contains(r.stderr, "attaching to maintenance m-")
		serviced, err := os.ReadFile(filepath.Join(dir, "serviced"))
		c.check(err)
		if got := slices.Sorted(strings.FieldsSeq(string(serviced))); !slices.Equal(got, []string{"mid", "new", "old"}) {
			c.Errorf("the hosts were not each serviced once, and empty: %q", serviced)
		}
		for _, b := range []boot{web, pinned} {
			c.livesOn(b, c.vm(b.name).GetStatus().GetHost())
		}
		c.drover("delete vm pinned")
	})

	c.part("the cluster mends a broken rule by itself", func(c cluster) {
		wanted := map[bool]string{true: "mid", false: "old"}[c.vm("web").GetStatus().GetHost() == "old"]
		c.succeeded(c.tryApply(c.guestWith("web", "nodeSelector: {kubernetes.io/hostname: "+wanted+"}")))
		c.configure("evictionPolicy: {}, rebalanceInterval: 10s")
		c.eventually("web has moved", func() bool { return c.vm("web").GetStatus().GetHost() == wanted })
		c.drover("wait rebalance cluster --for Succeeded")
		c.livesOn(web, wanted)
		c.contains(c.drover("rebalance"), "nothing to move")
	})

	c.part("a target hangs until the attempts run out", func(c cluster) {
		c.succeeded(c.tryApply(c.guestWith("web", "evictionStrategy: Relocate")))
		c.configure("evictionPolicy: {maxMigrationAttemptsPerVM: 2, migrationTargetInitializationTimeout: 1s}")
		source := c.vm("web").GetStatus().GetHost()
		c.drover("cordon old mid")
		defer c.dropPackets(source, "new")()
		r := c.try("drain %s --yes", source)
		c.succeeded(r)
		c.contains(r.stderr, "in attempt 2", "the target did not get ready", "it has used up its 2 migration attempts")
		c.await("web", "Running")
		c.runsOn("web", "new")
		if strings.Contains(r.stderr, "attempt 3") || c.awaitGuest("web").id == web.id {
			c.Errorf("it was not restarted after two attempts:\n%s", r.stderr)
		}
	})
}
