package e2e

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/agent/rehearsal"
	"github.com/drover-kvm/drover/integration/lab"
)

// desktop is an adopted domain with devices that Drover never defines.
const desktop = `<domain type='qemu'><name>desktop</name><genid/><memory unit='MiB'>256</memory><vcpu current='2'>4</vcpu>
  <iothreads>1</iothreads><os><type machine='pc'>hvm</type></os><features><acpi/><apic/></features>
  <cpu mode='host-model'><topology sockets='2' cores='2' threads='1'/></cpu>
  <devices>
    <controller type='scsi' model='virtio-scsi'><driver iothread='1'/></controller>
    <disk type='file'><driver type='raw'/><source file='/run/lab/pool/desktop.raw'/><target dev='sda' bus='scsi'/></disk>
    <disk type='file' device='cdrom'><target dev='hda'/><readonly/></disk>
    <interface type='user'><model type='e1000'/></interface>
    <console type='pty'/><console type='pty'><target type='virtio'/></console>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
    <channel type='spicevmc'><target type='virtio' name='com.redhat.spice.0'/></channel>
    <graphics type='spice' autoport='yes' listen='127.0.0.1'/><video><model type='qxl'/></video><sound model='ich6'/>
    <redirdev bus='usb' type='spicevmc'/><input type='tablet' bus='usb'/><watchdog model='i6300esb'/>
    <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
  </devices>
</domain>`

func TestRehearsalsRefuseNoSoundMove(t *testing.T) {
	c := up(t, lab.Options{Hosts: pair().Hosts, Coordinators: 1, Hooks: true})

	c.part("UEFI, a local disk and a seed", func(c cluster) {
		c.place(c.firmwareOnlyWith("efi", `memory: 128Mi, boot: {firmware: UEFI, variables: {pool: %s, volume: efi.fd}},
			disks: [{pool: %s, volume: efi.qcow2, format: qcow2, size: 8Mi}], cloudInit: {userData: secret}`, lab.Pool, lab.LocalPool), "a")
		c.drover("pause efi") // so that the guest does not write to its variables meanwhile
		variables := c.checksum(filepath.Join(c.lab.PoolDir(), "efi.fd"))
		c.contains(c.drover("migrate efi --to b --rehearse"), "can migrate")
		if c.checksum(filepath.Join(c.lab.PoolDir(), "efi.fd")) != variables || c.copies("efi") != "a:paused" {
			c.Errorf("the guest's variables have changed, or its copies are %s", c.copies("efi"))
		}
		left, _ := filepath.Glob(filepath.Join(c.lab.LocalPoolDir("b"), "*efi*"))
		if left := append(left, c.leftByRehearsals()...); len(left) > 0 {
			c.Errorf("the rehearsal has left %v", left)
		}
		c.drover("delete vm efi")
	})
	if !*allFaults {
		return
	}

	c.part("an adopted desktop", func(c cluster) {
		c.on("a", "truncate", "-s", "8M", "/run/lab/pool/desktop.raw")
		c.define("a", desktop)
		c.virsh("a", "start", "desktop")
		c.drover("adopt a desktop")
		c.rehearsesCleanly("desktop", "")
		c.contains(c.drover("get rehearsals -o yaml"), "sentBytes: 5") // some 50 MB, so its program has run
		c.drover("migrate desktop")
	})

	c.place(c.firmwareOnlyWith("plain", "cpu: {mode: host-passthrough}"), "a")
	c.part("no disk, and each setting", func(c cluster) {
		for _, flags := range []string{"--parallel 1", "--parallel 4 --allow-throttling", "--allow-post-copy", "--bandwidth 2Mi"} {
			c.rehearsesCleanly("plain", flags)
		}
	})

	c.part("the fleet", func(c cluster) {
		c.contains(c.drover("rehearse"), "2 of 2")
		c.contains(c.drover("rehearse --again"), "plain", "desktop", "Passed")
		c.contains(c.drover("mobility"), "1 of 1")
		c.contains(c.drover("rehearse b"), "Passed")
		c.kill(lab.Agent("b"))
		c.drover("wait host b --for NotReady --timeout %s", patience)
		c.failed(c.try("rehearse b"), 1, "left out")
		c.revive(lab.Agent("b"))
		c.awaitTarget("plain", "b")
	})

	for step, host := range map[rehearsal.Step]string{
		rehearsal.Offered: "a", rehearsal.Prepared: "b", rehearsal.CanaryBooted: "a", rehearsal.CanaryAwaited: "b",
		rehearsal.CanarySent: "a", rehearsal.CanaryFinished: "b",
	} {
		for _, victim := range []lab.Target{lab.Agent(host), lab.Libvirtd(host)} {
			c.part(string(step)+", "+victim.String()+" dies", func(c cluster) { c.interruptRehearsal(step, host, victim) })
		}
	}
}

func (c cluster) interruptRehearsal(step rehearsal.Step, host string, victim lab.Target) {
	hold, err := c.lab.Hold(host, string(step))
	c.check(err)
	outcome := c.begin(nil, "drover", "migrate", "plain", "--to", "b", "--rehearse")
	c.eventually("the agent is there", hold.Reached)
	c.kill(victim)
	c.check(hold.Release())
	c.revive(victim)
	if said := outcome().stderr; strings.Contains(said, "would fail") {
		c.Errorf("the death is held against the move: %s", said)
	}
	c.eventually("nothing is left", func() bool { return len(c.leftByRehearsals()) == 0 && c.copies("plain") == "a:running" })
	c.awaitTarget("plain", "b")
}

func (c cluster) checksum(path string) [sha256.Size]byte {
	c.Helper()
	content, err := os.ReadFile(path)
	c.check(err)
	return sha256.Sum256(content)
}
