package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/supervisor"
)

// installed is a domain much as virt-install leaves one: an i440fx machine with a display, a balloon, an
// agent's channel and an empty drive, on an overlay.
const installed = `<domain type='qemu'>
  <name>Legacy_App</name>
  <description>kept &amp; cared for</description>
  <metadata><libosinfo:libosinfo xmlns:libosinfo="http://libosinfo.org/xmlns/libvirt/domain/1.0">
    <libosinfo:os id="debian12"/></libosinfo:libosinfo></metadata>
  <memory unit='MiB'>192</memory>
  <os><type machine='pc'>hvm</type><kernel>/run/lab/pool/vmlinuz</kernel><initrd>/run/lab/pool/initrd</initrd><cmdline>%s</cmdline></os>
  <features><acpi/><apic/></features>
  <cpu mode='host-model'/>
  <clock offset='utc'><timer name='rtc' tickpolicy='catchup'/></clock>
  <devices>
    <disk type='file'><driver type='qcow2' discard='unmap'/><source file='%s/legacy.qcow2'/><target dev='vda' bus='virtio'/></disk>
    <disk type='file' device='cdrom'><target dev='hda'/><readonly/></disk>
    <interface type='bridge'><source bridge='%s'/><model type='virtio'/><rom enabled='no'/></interface>
    <console type='pty'/>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
    <input type='tablet' bus='usb'/>
    <graphics type='vnc' autoport='yes' listen='127.0.0.1' passwd='secret'/>
    <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
  </devices>
</domain>`

func (c cluster) define(host, definition string) {
	c.Helper()
	path := filepath.Join(c.TempDir(), "domain.xml")
	c.check(os.WriteFile(path, []byte(definition), 0o600))
	c.virsh(host, "define", path)
}

func (c cluster) dominfo(host, name string) string {
	c.Helper()
	return strings.Join(strings.Fields(c.virsh(host, "dominfo", name)), " ")
}

func TestAdoption(t *testing.T) {
	const domain = "Legacy_App"
	c := up(t, pair())
	// This is field case S2: only a has the overlay's base.
	base := filepath.Join(c.TempDir(), "base.raw")
	c.check(os.WriteFile(base, append(make([]byte, 32<<20), content(0, 0)...), 0o600))
	c.on("a", "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base, localPool("a")+"/legacy.qcow2")
	c.define("a", fmt.Sprintf(installed, c.guestWith("legacy-app", "").GetSpec().GetBoot().GetCmdline(), localPool("a"), supervisor.Bridge))
	c.virsh("a", "autostart", domain)
	c.virsh("a", "start", domain)
	legacy := &ledger{boot: c.awaitGuest("legacy-app")}
	uuid := strings.TrimSpace(c.virsh("a", "domuuid", domain))
	mac := regexp.MustCompile(`52:54:[0-9a-f:]+`).FindString(c.virsh("a", "domiflist", domain))
	alive := func(c cluster, host string) {
		c.Helper()
		if got, id := c.copies(domain), c.awaitGuest("legacy-app").id; got != host+":running" || id != legacy.id {
			c.Fatalf("virsh shows %q, and the boot ID has gone from %s to %s", got, legacy.id, id)
		}
	}

	c.part("a dry run says what is in the way, and touches nothing", func(c cluster) {
		c.define("a", `<domain type='qemu'><name>odd</name><memory unit='MiB'>32</memory><os><type>hvm</type></os><devices>
			<disk type='file'><driver type='raw'/><source file='`+base+`.own'/><target dev='vda'/></disk></devices></domain>`)
		c.check(os.WriteFile(base+".own", make([]byte, 1<<20), 0o600))
		c.failed(c.try("adopt a odd"), 1, "it is not running")
		c.virsh("a", "start", "odd")
		c.eventually("both are listed", func() bool { return strings.Count(c.drover("get domains"), "running") == 2 })
		r := c.try("adopt a --all --dry-run")
		c.contains(c.succeeded(r)+r.stderr, "vm/legacy-app would be adopted", "odd cannot migrate: its disk vda")
		c.contains(c.dominfo("a", domain), "Persistent: yes")
	})

	c.part("a definition on another host has to go first", func(c cluster) {
		c.define("b", c.virsh("a", "dumpxml", domain, "--inactive"))
		c.eventually("it is listed", func() bool { return strings.Count(c.drover("get domains"), domain) == 2 })
		c.failed(c.try("adopt a %s", domain), 1, "b has a domain with its UUID too")
		c.virsh("b", "undefine", domain)
		c.eventually("it is gone", func() bool { return strings.Count(c.drover("get domains"), domain) == 1 })
	})

	c.part("a VM that only names its disk cannot delete it", func(c cluster) {
		thief := c.guestWith("thief", "nodeSelector: {kubernetes.io/hostname: a}")
		thief.Spec.Disks[0].Pool, thief.Spec.Disks[0].Volume = lab.LocalPool, "legacy.qcow2"
		c.succeeded(c.tryApply(thief))
		c.await("thief", "Failed")
		c.contains(c.try("delete vm thief --disks").stderr, "not all of its disks")
		c.holds("a:legacy.qcow2")
	})

	c.part("adopted, it is transient and the same", func(c cluster) {
		c.drover("adopt a --all")
		c.contains(c.dominfo("a", domain), "Persistent: no", "Autostart: disable")
		c.contains(c.on("a", "cat", "/run/lab/hosts/a/data/adopted/"+uuid+".xml"), domain)
		c.contains(c.drover("get vm legacy-app -o yaml"), "uid: "+uuid, mac, "volume: legacy.qcow2", "mode: host-model")
		alive(c, "a")
		c.failed(c.try("migrate odd"), 1, "cannot leave a, as its disk vda")
		c.failed(c.try("adopt a odd"), 1, "has its UUID")
	})

	c.part("it migrates, with the whole chain of its disk, and its agent answers", func(c cluster) {
		c.check(legacy.StartAgent(c.ctx()))
		var migrated string
		c.writing(legacy, func() { migrated = c.drover("migrate legacy-app -o json") })
		c.contains(c.survivalOf(migrated), "Survived: its guest agent answers")
		// The lab's QEMU runs as root, which is one taint.
		if info := c.dominfo("b", domain); strings.Count(info, "tainted") != 1 {
			c.Errorf("asking its agent has tainted it: %s", info)
		}
		c.check(os.Remove(base))
		alive(c, "b")
		if got, err := legacy.ReadDisk(c.ctx(), 32<<20, blockSize); err != nil || string(got) != string(content(0, 0)) {
			c.Fatalf("what its base held is lost: %v", err)
		}
	})

	c.part("it boots again from its own XML, and reboots", func(c cluster) {
		c.drover("stop legacy-app --wait")
		c.drover("start legacy-app --wait")
		legacy.boot = c.awaitGuest("legacy-app")
		c.audit(legacy)
		c.drover("reboot legacy-app")
		c.eventually("it has another boot ID", func() bool { return c.awaitGuest("legacy-app").id != legacy.id })
		legacy.boot = c.awaitGuest("legacy-app")
	})

	c.part("released, it is libvirt's again", func(c cluster) {
		c.drover("release legacy-app")
		c.contains(c.dominfo("b", domain), "Persistent: yes", "Autostart: enable", uuid)
		saved := c.virsh("b", "dumpxml", domain, "--inactive", "--security-info")
		c.contains(saved, "kept &amp; cared for", "libosinfo:os", "passwd='secret'", "guest_agent", mac, localPool("b"))
		if strings.Contains(saved+c.virsh("b", "dumpxml", domain), "urn:drover") {
			c.Error("it still has Drover's mark")
		}
		c.failed(c.try("get vm legacy-app"), 1, "not found")
		alive(c, "b")

		c.virsh("a", "destroy", "odd")
		c.await("odd", "Failed")
		c.contains(c.drover("release odd -o json"), `"outcome": "released"`)
		c.contains(c.dominfo("a", "odd"), "shut off", "Persistent: yes")
	})
}
