package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
)

func pair() lab.Options {
	return lab.Options{Hosts: []lab.Host{{Name: "a"}, {Name: "b"}}, Coordinators: 1}
}

func TestTheLifeOfAVM(t *testing.T) {
	c := up(t, pair())
	web := c.boot("web", cpu.HostModel, "a")
	c.drover("cordon b")

	c.part("the domain is transient", func(c cluster) {
		c.contains(strings.Join(strings.Fields(c.virsh("a", "dominfo", "web")), " "), "Persistent: no",
			"UUID: "+c.vm("web").GetMetadata().GetUid())
	})

	for _, part := range []lab.Target{lab.Agent("a"), lab.Libvirtd("a")} {
		c.part("the guest outlives "+part.String(), func(c cluster) {
			c.kill(part)
			c.await("web", "Unknown")
			c.failed(c.try("migrate web"), 1, "not ready")
			c.revive(part)
			c.await("web", "Running")
			c.livesOn(web, "a")
		})
	}

	c.part("stop shuts the guest down, and start boots the new spec", func(c cluster) {
		vm := c.guestManifest("web", cpu.HostModel)
		vm.Spec.Memory = "256Mi"
		c.contains(c.tryApply(vm).stderr, "until it is stopped and started")
		c.livesOn(web, "a")
		c.drover("stop web --wait")
		if got := c.copies("web"); got != "" {
			c.Fatalf("virsh still shows %q", got)
		}
		c.contains(c.drover("describe vm web"), "Placed", "Started", "the guest shut down")
		c.drover("start web --wait")
		c.contains(c.virsh("a", "dominfo", "web"), "262144 KiB")
		again := c.awaitGuest("web")
		if again.id == web.id {
			c.Error("it is the same boot")
		}
		web = again
	})

	c.part("a guest that powers off stays off", func(c cluster) {
		c.check(web.PowerOff(c.ctx()))
		c.await("web", "Stopped")
		c.contains(c.drover("get vm web -o yaml"), "powerState: Stopped")
	})

	c.part("a domain that is destroyed while the agent is down has failed, and is not started again", func(c cluster) {
		c.drover("start web --wait")
		c.kill(lab.Agent("a"))
		c.virsh("a", "destroy", "web")
		c.revive(lab.Agent("a"))
		c.await("web", "Failed")
		if got := c.copies("web"); got != "" {
			c.Fatalf("virsh shows %q", got)
		}
	})

	c.part("a start that fails says why", func(c cluster) {
		vm := c.guestManifest("web", cpu.HostModel)
		vm.Spec.Boot.Kernel.Volume = "missing"
		c.succeeded(c.tryApply(vm))
		c.failed(c.try("wait vm web --for Running"), 1, "pool lab has no volume missing")
	})

	c.part("delete cuts the power of a guest that does not listen, and keeps its disk", func(c cluster) {
		vm := c.guestManifest("web", cpu.HostModel)
		vm.Spec.Boot, vm.Spec.TerminationGracePeriodSeconds = nil, new(uint32(1))
		c.succeeded(c.tryApply(vm))
		c.await("web", "Running")
		c.drover("delete vm web")
		if got := c.copies("web"); got != "" {
			c.Fatalf("virsh still shows %q", got)
		}
		c.failed(c.try("get vm web"), 1, "not found")
		_, err := os.Stat(filepath.Join(c.lab.PoolDir(), "web.raw"))
		c.check(err)
	})

	c.part("a domain that is not Drover's is left alone", func(c cluster) {
		c.createForeign("a", "theirs")
		c.succeeded(c.tryApply(c.guestManifest("theirs", cpu.HostModel)))
		c.failed(c.try("wait vm theirs --for Running"), 1, "already exists")
		c.drover("delete vm theirs")
		if got := c.copies("theirs"); got != "a:running" {
			c.Fatalf("virsh shows %q", got)
		}
	})

	c.part("a kernel command line stays text", func(c cluster) {
		vm := c.guestManifest("quoted", cpu.HostModel)
		vm.Spec.Boot.Cmdline += ` x="</cmdline><kernel>&amp;'é"`
		c.succeeded(c.tryApply(vm))
		c.await("quoted", "Running")
		c.contains(c.virsh("a", "dumpxml", "quoted"), "x=&quot;&lt;/cmdline&gt;&lt;kernel&gt;&amp;amp;&apos;é&quot;")
	})
}

// createForeign starts a domain with virsh alone.
func (c cluster) createForeign(host, name string) {
	c.Helper()
	path := filepath.Join(c.TempDir(), "domain.xml")
	c.check(os.WriteFile(path,
		[]byte("<domain type='qemu'><name>"+name+"</name><memory unit='MiB'>32</memory><os><type>hvm</type></os></domain>"), 0o600))
	c.virsh(host, "create", path)
}
