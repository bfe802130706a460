package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/supervisor"
	"github.com/drover-kvm/drover/pkg/cpu"
)

// awaitVerdict waits until explain has a phrase.
func (c cluster) awaitVerdict(name, phrase string) {
	c.Helper()
	c.eventually("explain says "+phrase, func() bool { return strings.Contains(c.drover("explain vm %s", name), phrase) })
}

// awaitTarget waits until explain has no objection to a host, and knows all that it needs to.
func (c cluster) awaitTarget(name, host string) {
	c.Helper()
	c.eventually(host+" can take "+name, func() bool {
		return slices.Contains(c.feasible(name), host) && !strings.Contains(c.drover("explain vm %s", name), "not judged")
	})
}

// cover puts other content over a file of a host's, and returns how to undo that.
func (c cluster) cover(host, path string, content []byte) (undo func()) {
	c.Helper()
	other := filepath.Join(c.TempDir(), "cover")
	c.check(os.WriteFile(other, content, 0o755))
	c.on(host, "mount", "--bind", other, path)
	return func() { c.on(host, "umount", path) }
}

func (c cluster) setMTU(host, mtu string) {
	c.Helper()
	// A bridge takes the least MTU of its ports. Lowering that of the uplink would cut off the agent's open connection.
	c.on(host, "ip", "link", "add", "narrow", "mtu", mtu, "master", supervisor.Bridge, "type", "veth")
}

func (c cluster) bridgeMTU(host string) string {
	c.Helper()
	return c.on(host, "cat", "/sys/class/net/"+supervisor.Bridge+"/mtu")
}

// takesLargePackets sends a guest more than one packet holds, and reads it back.
func (c cluster) takesLargePackets(b boot) {
	c.Helper()
	data := bytes.Repeat([]byte("large "), 20_000)
	c.check(b.WriteDisk(c.ctx(), 0, data))
	got, err := b.ReadDisk(c.ctx(), 0, len(data))
	c.check(err)
	if !bytes.Equal(got, data) {
		c.Fatal("the guest has other data than it was sent")
	}
}

func TestNetworksAndSettingsThatDiffer(t *testing.T) {
	c := up(t, pair())
	web := c.boot("web", cpu.Baseline, "a")

	c.part("memory goes over parallel connections by default", func(c cluster) {
		migration := c.slowMigration(web, "b")
		connections := strings.Count(c.on("a", "ss", "--tcp", "--numeric"), c.lab.Address("b").String()+":49")
		c.drover("cancel web")
		c.failed(migration(), 1, "cancelled")
		if connections != 3 {
			c.Errorf("the source had %d connections to the target's QEMU, want its main one and two more", connections)
		}
		c.livesOn(web, "a")
	})

	c.part("a smaller MTU is refused, by the target if the leader has yet to hear of it", func(c cluster) {
		c.setMTU("b", "1400")
		c.failed(c.try("migrate web --to b"), 1, "an MTU of 1400 and the guest has had 1500")
		c.awaitVerdict("web", "an MTU of 1400")
		c.refusesToMigrate("web", "raise the MTU")
		c.livesOn(web, "a")
	})

	c.part("a baseline is told the least MTU, and leaves its bridge's alone", func(c cluster) {
		c.drover("stop web --wait")
		c.drover("cordon b")
		c.drover("start web --wait")
		c.drover("uncordon b")
		web = c.awaitGuest("web")
		for _, host := range []string{"b", "a"} {
			c.drover("migrate web --to %s", host)
			c.livesOn(web, host)
			c.takesLargePackets(web)
		}
		if a, b := c.bridgeMTU("a"), c.bridgeMTU("b"); a != "1500" || b != "1400" {
			c.Errorf("the bridges have the MTUs %s and %s", a, b)
		}
	})

	c.part("post-copy is dropped for a target that reports no userfaultfd", func(c cluster) {
		defer c.cover("b", "/proc/sys/vm/unprivileged_userfaultfd", nil)()
		c.eventually("b says so", func() bool { return !c.hostStatus("b").GetPlatform().GetUserfaultfd() })
		c.contains(c.succeeded(c.checkHost("b")), "warn  post-copy", "vm.unprivileged_userfaultfd=1")
		moved := c.try("migrate web --allow-post-copy")
		c.failed(moved, 0, "userfaultfd", "post-copy is not used")
		c.livesOn(web, "b")
	})

	c.part("and for one whose QEMU turns out to have none", func(c cluster) {
		if c.on("a", "cat", "/proc/sys/vm/unprivileged_userfaultfd") != "0" {
			c.Skip("this machine's kernel gives userfaultfd to every process")
		}
		const wrapper = "/usr/sbin/qemu-system-x86_64"
		c.on("a", "sed", "-i", "s/^exec /exec setpriv --bounding-set -sys_ptrace /", wrapper)
		c.failed(c.try("migrate web --allow-post-copy"), 0, "post-copy is not used", "Postcopy is not supported")
		c.livesOn(web, "a")
	})
}

func TestDiscsAndFirmwareThatDiffer(t *testing.T) {
	c := up(t, pair())
	putDisc := func(c cluster, host, content string) {
		draft := filepath.Join(c.lab.LocalPoolDir(host), "draft")
		c.check(os.WriteFile(draft, bytes.Repeat([]byte(content), 1<<18), 0o644))
		c.check(os.Rename(draft, filepath.Join(c.lab.LocalPoolDir(host), "tools.iso")))
	}
	putDisc(c, "a", "disc")
	c.place(c.firmwareOnlyWith("kiosk", "boot: {firmware: UEFI}, disks: [{pool: lab, volume: kiosk.raw, size: 8Mi}], cdroms: [{pool: %s, "+
		"volume: tools.iso}]", lab.LocalPool), "a")

	c.part("a target needs the disc, by its content", func(c cluster) {
		c.awaitVerdict("kiosk", "it lacks the disc local/tools.iso")
		c.refusesToMigrate("kiosk", "eject the disc")
		putDisc(c, "b", "else")
		c.awaitVerdict("kiosk", "has other content")
		putDisc(c, "b", "disc")
		c.awaitTarget("kiosk", "b")
		c.drover("migrate kiosk")
		c.runsOn("kiosk", "b")
	})

	c.part("the target looks for itself, and the disc that counts is the one in the drive", func(c cluster) {
		c.awaitTarget("kiosk", "a")
		putDisc(c, "a", "next")
		putDisc(c, "b", "next")
		c.failed(c.try("migrate kiosk"), 1, "has other content")
		c.runsOn("kiosk", "b")
	})

	c.part("with the drive empty it moves", func(c cluster) {
		c.check(os.Remove(filepath.Join(c.lab.LocalPoolDir("a"), "tools.iso")))
		c.virsh("b", "change-media", "kiosk", "sda", "--eject", "--force")
		c.awaitTarget("kiosk", "a")
		c.drover("migrate kiosk")
		c.runsOn("kiosk", "a")
	})

	loader := regexp.MustCompile(`<loader[^>]*>([^<]*)`).FindStringSubmatch(c.virsh("a", "dumpxml", "kiosk"))[1]
	c.cover("b", loader, make([]byte, 1966080))

	c.part("firmware of another size is refused", func(c cluster) {
		c.awaitVerdict("kiosk", "has 1966080 bytes")
		c.refusesToMigrate("kiosk", loader, "install the same build of OVMF")
	})

	c.part("an admin can overrule that, and then hears what the target's QEMU said", func(c cluster) {
		c.configure("evictionPolicy: {}, hazards: {firmware-size: Warn}")
		c.contains(c.drover("hazards firmware-size"), "Warn (by default Refuse)")
		c.failed(c.try("migrate kiosk"), 1, "warning: firmware-size on b", "its QEMU said: Size mismatch")
		c.runsOn("kiosk", "a")
	})
}

func TestADiscInASharedPoolHasToBeTheOneInTheDrive(t *testing.T) {
	c := up(t, pair())
	disc := filepath.Join(c.lab.PoolDir(), "tools.iso")
	putDisc := func(content string) {
		c.check(os.WriteFile(disc+".draft", bytes.Repeat([]byte(content), 1<<18), 0o644))
		c.check(os.Rename(disc+".draft", disc))
	}
	putDisc("disc")
	c.place(c.firmwareOnlyWith("kiosk", "cdroms: [{pool: %s, volume: tools.iso}]", lab.Pool), "a")
	c.awaitTarget("kiosk", "b")

	putDisc("else")
	c.failed(c.try("migrate kiosk"), 1, "was replaced")
	c.check(os.Remove(disc))
	c.awaitVerdict("kiosk", "was deleted")
	c.runsOn("kiosk", "a")

	putDisc("disc")
	c.awaitTarget("kiosk", "b")
	c.drover("migrate kiosk")
	c.runsOn("kiosk", "b")

	c.part("a link that is made to lead elsewhere replaces the disc", func(c cluster) {
		link := filepath.Join(c.lab.PoolDir(), "current.iso")
		c.check(os.Symlink("tools.iso", link))
		c.place(c.firmwareOnlyWith("linked", "cdroms: [{pool: %s, volume: current.iso}]", lab.Pool), "a")
		c.awaitTarget("linked", "b")
		c.check(os.WriteFile(filepath.Join(c.lab.PoolDir(), "next.iso"), bytes.Repeat([]byte("next"), 1<<18), 0o644))
		c.check(os.Remove(link))
		c.check(os.Symlink("next.iso", link))
		c.awaitVerdict("linked", "was replaced")
	})
}

func TestAnAdoptedDomainKeepsWhatItNeeds(t *testing.T) {
	c := up(t, lab.Options{Hosts: []lab.Host{{Name: "a"}, {Name: "b"}, {Name: "weak", Lacks: []string{"avx2"}}}, Coordinators: 1})
	const logs = "/var/lib/libvirt/calc"
	c.on("a", "mkdir", logs)
	c.on("weak", "mkdir", logs)
	c.define("a", `<domain type='qemu'><name>calc</name><memory unit='MiB'>64</memory><os><type machine='q35'>hvm</type></os>
		<cpu mode='custom'><model>Nehalem</model><feature name='xsave'/><feature name='avx'/><feature name='avx2'/></cpu>
		<devices><serial type='file'><source path='`+logs+`/serial'/></serial><graphics type='vnc' port='5907' listen='`+
		c.lab.Address("a").String()+`'/></devices></domain>`)
	c.virsh("a", "start", "calc")
	adopted := c.try("adopt a calc")
	c.contains(c.succeeded(adopted)+adopted.stderr, "will listen on 127.0.0.1")

	c.part("a target needs the directory of its log", func(c cluster) {
		c.awaitVerdict("calc", "it lacks "+logs)
		c.on("b", "mkdir", logs)
		c.awaitTarget("calc", "b")
	})

	c.part("its display does not listen on another host's address", func(c cluster) {
		c.drover("migrate calc")
		c.runsOn("calc", "b")
		c.contains(c.virsh("b", "domdisplay", "calc"), "127.0.0.1:0")
	})

	c.part("it boots only where its CPU's features are", func(c cluster) {
		c.drover("stop calc --wait --force")
		c.drover("cordon a b")
		c.drover("start calc")
		c.awaitStatus("VMPending calc")
		c.awaitVerdict("calc", "it lacks avx2")
		c.drover("uncordon a")
		c.await("calc", "Running")
		c.contains(c.virsh("a", "domdisplay", "calc"), c.lab.Address("a").String()+":7")
	})
}
