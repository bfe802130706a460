package e2e

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
)

// plantedFault is something wrong with the host b that no rule knows of. plant and mend are shell commands for it.
type plantedFault struct {
	name, plant, mend string
	// cause is what the rehearsal must say, and fault whom it must blame.
	cause, fault string
	// usual is set if it is tried without -all-faults.
	usual bool
}

// qemuTweak is a script that b's wrapper of QEMU runs just before an incoming QEMU, while it exists.
const qemuTweak = "/run/qemu-tweak"

func tweakQEMU(name, script, cause, fault string, usual bool) plantedFault {
	return plantedFault{name, "echo '" + script + "' >" + qemuTweak, "rm " + qemuTweak, cause, fault, usual}
}

func (c cluster) plantedFaults() []plantedFault {
	device, volume := c.deviceTo("b", "a"), "/run/lab/pool/web.raw"
	drop := func(name, ports, cause string) plantedFault {
		rule := " ipproto tcp sport " + ports + " to " + c.lab.Address("a").String() + " blackhole"
		return plantedFault{name: name, plant: "ip rule add" + rule, mend: "ip rule del" + rule, cause: cause, fault: "Link"}
	}
	return []plantedFault{
		tweakQEMU("its virtio-net lacks a feature", `set -- "$@" -global virtio-net-pci.mrg_rxbuf=off`, "unsupported", "Stacks", true),
		tweakQEMU("its QEMU loads a BIOS of another size", `set -- "$@" -bios /usr/share/seabios/bios.bin`, "pc.bios", "Stacks", false),
		tweakQEMU("its disks have other interrupt vectors", `set -- "$@" -global virtio-blk-pci.vectors=0`, "Bad config data", "Stacks", false),
		tweakQEMU("its machine has no HPET", `set -- "$@" -no-hpet`, "hpet", "Stacks", false),
		tweakQEMU("its QEMU lacks a library", `echo libgone.so.1: cannot open shared object file >&2; exit 127`, "libgone.so.1", "Guest", false),
		drop("a firewall drops the migration ports", "49152-49215", "nothing has flowed"),
		drop("a firewall drops the agent's port", "7422", "cannot reach the agent of b"),
		{
			name: "it has no tap devices", plant: "mount --bind /dev/null /dev/net/tun", mend: "umount /dev/net/tun",
			cause: "tap device", fault: "Guest", usual: true,
		},
		{
			name: "it sees a directory where the disk is", plant: "mount --bind /dev/zero " + volume, mend: "umount " + volume,
			cause: "web.raw", fault: "Guest",
		},
		{
			name:  "its QEMU's key is not that of its certificate",
			plant: "cd /etc/libvirt/tls && mv server-key.pem /run && echo junk >server-key.pem", mend: "mv /run/server-key.pem /etc/libvirt/tls",
			cause: "server-key.pem", fault: "Guest",
		},
		{
			name: "its link takes no full-sized packet", plant: "ip link set " + device + " mtu 1280 gso_max_size 1280",
			mend: "ip link set " + device + " mtu 1500 gso_max_size 65536", cause: "", fault: "Link",
		},
	}
}

// leftByRehearsals lists the domains, devices and files of rehearsals that the lab's hosts still have.
func (c cluster) leftByRehearsals() (left []string) {
	c.Helper()
	for _, host := range c.lab.Hosts() {
		left = append(left, slices.DeleteFunc(strings.Fields(c.virsh(host, "list", "--all", "--name")), func(name string) bool {
			return !strings.Contains(name, "canary")
		})...)
	}
	c.check(filepath.WalkDir(c.lab.Dir(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != c.lab.Dir() && slices.ContainsFunc([]string{"canary", "rehearsal-", "incoming-", "proof"}, func(word string) bool {
			return strings.Contains(entry.Name(), word)
		}) {
			left = append(left, path)
		}
		return nil // a file may vanish meanwhile
	}))
	return left
}

// rehearsesCleanly checks that a rehearsal passes, and leaves no trace.
func (c cluster) rehearsesCleanly(name, from, to, flags string) {
	c.Helper()
	c.contains(c.drover("migrate %s --to %s --rehearse %s", name, to, flags), "can migrate from "+from+" to "+to)
	c.runsOn(name, from)
	if left := c.leftByRehearsals(); len(left) > 0 {
		c.Fatalf("the rehearsal has left %v", left)
	}
}

func TestRehearsalsFindEveryFaultThatIsPlanted(t *testing.T) {
	c := up(t, lab.Options{Coordinators: 1, Hosts: []lab.Host{{Name: "a"}, {Name: "b"}, {Name: "twin"}}})
	c.on("b", "sed", "-i", `s|^exec |case "$*" in *-incoming*) [ ! -f `+qemuTweak+` ] \|\| . `+qemuTweak+` ;; esac\nexec |`,
		"/usr/sbin/qemu-system-x86_64")
	c.place(c.guestWith("web", ""), "a")
	web := c.awaitGuest("web")

	c.part("a sound move passes, and the guest is never paused", func(c cluster) {
		c.contains(c.drover("explain vm web"), "reasoned")
		if !*allFaults {
			return // each fault below ends with the same check
		}
		c.rehearsesCleanly("web", "a", "b", "")
	})
	for _, planted := range c.plantedFaults() {
		if !planted.usual && !*allFaults {
			continue
		}
		t.Run(planted.name, func(t *testing.T) { cluster{t, c.lab}.findsFault(planted) })
	}
	c.part("the guest has noticed none of it, and its verdict is on record", func(c cluster) {
		c.livesOn(web, "a")
		c.contains(c.virsh("a", "domstate", "web", "--reason"), "running")
		if explained := c.drover("explain vm web"); strings.Count(explained, " rehearsed ") < 2 {
			c.Errorf("the rehearsal does not stand for both b and its twin:\n%s", explained)
		}
		c.drover("migrate web --to b")
		c.livesOn(web, "b")
	})
}

// findsFault also shows that the fault is real, by a migration that fails of it.
func (c cluster) findsFault(planted plantedFault) {
	c.on("b", "sh", "-c", planted.plant)
	mend := func() { c.on("b", "sh", "-c", planted.mend) }
	if *allFaults || planted.fault == "Stacks" {
		real := c.try("migrate web --to b --stall-timeout 5s")
		c.Logf("the migration: %s", real.stderr)
		if real.status != 1 || !strings.Contains(real.stderr, "stays on a") {
			mend()
			c.Fatalf("the migration was not tried, or did not fail")
		}
		if planted.fault == "Stacks" && (!strings.Contains(real.stderr, planted.cause) || strings.Contains(real.stderr, "TLS channel")) {
			c.Errorf("the migration's failure does not give the target's own cause")
		}
		c.eventually("both hosts have tidied up", func() bool { return !strings.Contains(c.drover("explain vm web"), "is not over") })
	}
	rehearsed := c.try("migrate web --to b --rehearse -o yaml")
	explained := c.drover("explain vm web -o yaml")
	mend()
	c.Logf("the rehearsal: %s", rehearsed.stderr)
	c.failed(rehearsed, 1, "would fail to migrate from a to b", planted.cause)
	c.contains(rehearsed.stdout, fmt.Sprintf("fault: %s", planted.fault))
	c.contains(explained, "rule: rehearsal")
	if planted.fault != "Stacks" && strings.Count(explained, "rule: rehearsal") != 1 {
		c.Errorf("a fault of b is blamed on its twin too:\n%s", explained)
	}
	c.rehearsesCleanly("web", "a", "b", "")
}
