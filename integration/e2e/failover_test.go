package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// firmwareOnly is a VM that runs only its firmware.
func firmwareOnly(name string, highlyAvailable bool) *droverv1.VirtualMachine {
	return &droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: name},
		Spec: &droverv1.VirtualMachineSpec{
			Vcpus: 1, Memory: "64Mi", HighlyAvailable: &highlyAvailable, TerminationGracePeriodSeconds: new(uint32(0)),
		},
	}
}

func (c cluster) awaitFence(host, phase string) {
	c.Helper()
	c.eventually(host+" is "+phase, func() bool { return strings.Contains(c.drover("get host %s", host), phase) })
}

func (c cluster) shows(name, want string, hosts ...string) {
	c.Helper()
	if got := c.copies(name, hosts...); got != want {
		c.Fatalf("virsh shows %s as %q, want %q", name, got, want)
	}
}

func TestFailover(t *testing.T) {
	c := up(t, pair())
	vm := c.guestManifest("web", cpu.HostModel)
	vm.Spec.HighlyAvailable = new(true)
	c.place(vm, "a")
	c.place(firmwareOnly("plain", false), "a")
	web := c.awaitGuest("web")
	fencing, err := os.ReadFile(c.lab.FencingFile())
	c.check(err)

	// This is field case O5.
	c.part("nothing restarts while a host that is cut off cannot be fenced", func(c cluster) {
		const wrong = "not-the-password"
		c.check(os.WriteFile(c.lab.FencingFile(), regexp.MustCompile(`password: .*`).ReplaceAll(fencing, []byte("password: "+wrong)), 0o600))
		c.check(c.lab.Cut(c.ctx(), "a"))
		c.await("web", "Unknown")
		c.awaitFence("a", "FenceFailed")
		c.livesOn(web, "a")
		log, err := os.ReadFile(filepath.Join(c.lab.Dir(), "logs", "coordinator-c1.log"))
		c.check(err)
		told := c.drover("describe host a") + c.drover("get all -o yaml") + string(log)
		c.contains(told, "unable to log in", "--confirm-off")
		if strings.Contains(told, wrong) {
			c.Error("the password is shown")
		}
	})

	c.part("once it can be, its highly available VM starts elsewhere", func(c cluster) {
		c.check(os.WriteFile(c.lab.FencingFile(), fencing, 0o600))
		c.awaitFence("a", "Fenced")
		c.await("web", "Running")
		c.shows("web", "b:running", "b")
		if _, err := c.lab.Output(c.ctx(), "a", "true"); err == nil {
			c.Fatal("a is still up")
		}
		if c.awaitGuest("web").id == web.id {
			c.Error("the guest has not booted again")
		}
		c.contains(c.drover("describe vm plain"), "Failed", "its host was fenced")
	})

	c.part("when it returns, it starts nothing", func(c cluster) {
		c.revive(lab.WholeHost("a"))
		c.runsOn("web", "b")
		c.shows("plain", "")
	})
}

func TestAHostThatWasNotOffAfterAll(t *testing.T) {
	c := up(t, pair())
	c.succeeded(c.begin([]byte("{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default}, "+
		"spec: {failover: {automatic: false}}}"), "drover", "apply", "-f", "-")())
	c.place(firmwareOnly("moved", true), "a")
	c.place(firmwareOnly("plain", false), "a")
	c.failed(c.try("fence a --confirm-off"), 1, "it is ready")

	c.kill(lab.Agent("a"))
	c.await("moved", "Unknown")
	c.contains(c.drover("fence a --confirm-off"), "lab has confirmed that its power is off")
	c.await("moved", "Running")
	c.shows("moved", "a:running b:running")

	c.revive(lab.Agent("a"))
	c.runsOn("moved", "b")
	c.runsOn("plain", "a")
	c.contains(c.drover("describe host a"), "FenceWasWrong")
}

func TestATargetThatDiesWithoutAVerdict(t *testing.T) {
	c := up(t, lab.Options{Hosts: pair().Hosts, Coordinators: 1, Hooks: true})
	for _, pool := range []string{lab.Pool, lab.LocalPool} {
		c.part("on the pool "+pool, func(c cluster) {
			vm := firmwareOnly(pool, false)
			vm.Spec.Disks = []*droverv1.Disk{{Pool: pool, Volume: "disk", Size: "1Mi"}}
			vm.Spec.RestartPolicy = droverv1.RestartPolicy_RESTART_POLICY_ON_FAILURE
			c.place(vm, "a")
			booted := c.virsh("a", "domid", pool)
			hold, err := c.lab.Hold("b", string(handover.Finish))
			c.check(err)
			c.drover("migrate %s --wait=false", pool)
			c.eventually("b has been asked to finish", hold.Reached)
			migration := c.vm(pool).GetStatus().GetMigration()
			c.kill(lab.Agent("b"))
			c.check(hold.Release())
			c.drover("wait host b --for NotReady --timeout %s", patience)
			c.drover("wait migration %s --for Unresolved --timeout %s", migration, patience)
			c.failed(c.try("resolve %s --on a", pool), 1, "needs no operator's word", "drover fence b")
			c.shows(pool, "a:paused", "a")

			c.contains(c.drover("fence b -o json"), `"kind": "Host"`, "read back as off")
			if pool == lab.LocalPool {
				c.eventually("it asks for a person", func() bool { return strings.Contains(c.drover("describe migration %s", migration), "--on a") })
				c.shows(pool, "a:paused", "a")
				c.failed(c.try("resolve %s --on b", pool), 1, "power it on")
				c.contains(c.drover("resolve %s --on a -o json", pool), `"kind": "Migration"`, "the guest was lost")
			}
			c.eventually("it has started cold", func() bool { return c.copies(pool, "a") == "a:running" && c.virsh("a", "domid", pool) != booted })
			c.revive(lab.WholeHost("b"))
			c.eventually("b has tidied up", func() bool { return !strings.Contains(c.drover("get all -o name"), "migration/") })
			c.runsOn(pool, "a")
		})
	}
	c.holds("a:disk")
}

func TestAHungLibvirtdDoesNotSilenceItsAgent(t *testing.T) {
	c := up(t, pair())
	c.place(firmwareOnly("web", true), "a")
	signal := func(name string) { c.on("a", "sh", "-c", `kill -s "$0" "$(cat /run/libvirtd.pid)"`, name) }
	signal("STOP")
	c.await("web", "Unknown")
	if status := c.hostStatus("a"); status.GetSilentSince() != nil || !strings.Contains(status.GetMessage(), "libvirt") {
		c.Errorf("the host is silent since %v: %s", status.GetSilentSince(), status.GetMessage())
	}
	c.failed(c.try("fence a --confirm-off"), 1, "its agent is connected")
	signal("CONT")
	c.await("web", "Running")
	c.runsOn("web", "a")
}
