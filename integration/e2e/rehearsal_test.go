package e2e

import (
	"io/fs"
	"path/filepath"
	"regexp"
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
	const volume = "/run/lab/pool/web.raw"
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
			name: "it sees a device where the disk is", plant: "mount --bind /dev/zero " + volume, mend: "umount " + volume,
			cause: "web.raw", fault: "Guest",
		},
		{
			name:  "its QEMU's key is not that of its certificate",
			plant: "cd /etc/libvirt/tls && mv server-key.pem /run && echo junk >server-key.pem", mend: "mv /run/server-key.pem /etc/libvirt/tls",
			cause: "server-key.pem", fault: "Guest",
		},
		{
			name: "large packets to the migration ports vanish",
			plant: "nft 'add table ip planted; add chain ip planted in { type filter hook input priority 0; }; " +
				"add rule ip planted in tcp dport 49152-49215 meta length > 1200 drop'",
			mend: "nft delete table ip planted", cause: "nothing has flowed", fault: "Link",
		},
	}
}

var madeByRehearsal = regexp.MustCompile(`^(drover-canary|rehearsal|\.drover-incoming|\.drover-proof)-`)

// leftByRehearsals lists the domains, devices and files of rehearsals that the lab's hosts still have.
func (c cluster) leftByRehearsals() (left []string) {
	c.Helper()
	for _, host := range c.lab.Hosts() {
		left = append(left, slices.DeleteFunc(strings.Fields(c.virsh(host, "list", "--all", "--name")), func(name string) bool {
			return !strings.Contains(name, "canary")
		})...)
	}
	c.check(filepath.WalkDir(c.lab.Dir(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && madeByRehearsal.MatchString(entry.Name()) {
			left = append(left, path)
		}
		return nil // a file may vanish meanwhile
	}))
	return left
}

// rehearsesCleanly checks that a rehearsal from a to b passes, and leaves no trace.
func (c cluster) rehearsesCleanly(name, flags string) {
	c.Helper()
	c.contains(c.drover("migrate %s --to b --rehearse %s", name, flags), "can migrate from a to b")
	c.runsOn(name, "a")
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

	c.contains(c.drover("explain vm web"), "reasoned")
	for _, planted := range c.plantedFaults() {
		if !planted.usual && !*allFaults {
			continue
		}
		t.Run(planted.name, func(t *testing.T) { cluster{t, c.lab}.findsFault(planted) })
	}
	c.part("the guest has noticed none of it, and its verdict is on record", func(c cluster) {
		c.livesOn(web, "a")
		if explained := c.drover("explain vm web"); strings.Count(explained, " rehearsed ") < 2 {
			c.Errorf("the rehearsal does not stand for both b and its twin:\n%s", explained)
		}
		c.drover("migrate web --to b")
		c.livesOn(web, "b")
	})
}

func (c cluster) findsFault(planted plantedFault) {
	c.on("b", "sh", "-c", planted.plant)
	rehearsed := c.try("migrate web --to b --rehearse -o yaml")
	if c.lostLibvirtd(rehearsed) {
		rehearsed = c.try("migrate web --to b --rehearse -o yaml")
	}
	explained := c.drover("explain vm web -o yaml")
	c.Logf("the rehearsal: %s", rehearsed.stderr)
	if *allFaults || planted.fault == "Stacks" {
		c.showFaultIsReal(planted)
	}
	c.on("b", "sh", "-c", planted.mend)
	c.eventually("both hosts have tidied up", func() bool { return !strings.Contains(c.drover("get migrations -o yaml"), "Open: true") })

	c.failed(rehearsed, 1, "would fail to migrate from a to b", planted.cause)
	c.contains(rehearsed.stdout, "fault: "+planted.fault)
	c.contains(explained, "rule: rehearsal")
	if planted.fault != "Stacks" && strings.Count(explained, "rule: rehearsal") != 1 {
		c.Errorf("a fault of b is blamed on its twin too:\n%s", explained)
	}
	c.rehearsesCleanly("web", "")
}

// lostLibvirtd reports whether a rehearsal has no verdict because destroying its canary crashed libvirtd on a.
// It waits until that is over.
func (c cluster) lostLibvirtd(rehearsed result) bool {
	if !c.reviveCrashedLibvirtd("a") {
		return false
	}
	c.eventually("nothing is left", func() bool { return len(c.leftByRehearsals()) == 0 })
	c.awaitTarget("web", "b")
	return strings.Contains(rehearsed.stderr, "it is not known whether")
}

// showFaultIsReal forgets the verdicts, and checks that no rule refuses the migration and that it fails.
func (c cluster) showFaultIsReal(planted plantedFault) {
	rehearsals := c.drover("get rehearsals -o name")
	c.drover("delete %s", rehearsals)
	// A QEMU 7.2 that sends over several connections can hang when its target refuses the guest.
	tried := c.try("migrate web --to b --parallel 1 --stall-timeout 5s --completion-timeout 20s")
	c.Logf("the migration: %s", tried.stderr)
	if tried.status != 1 || !strings.Contains(tried.stderr, "stays on a") {
		c.Error("the migration was not tried, or did not fail")
	}
	if planted.fault == "Stacks" && (!strings.Contains(tried.stderr, planted.cause) || strings.Contains(tried.stderr, "TLS channel")) {
		c.Error("the migration's failure does not give the target's own cause")
	}
}

func TestRehearsalsEndThoughTheCanaryHangs(t *testing.T) {
	if !*allFaults {
		t.Skip("make test-faults runs it")
	}
	c := up(t, lab.Options{Coordinators: 1, Hosts: []lab.Host{{Name: "a"}, {Name: "b"}}})
	c.place(c.guestWith("web", ""), "a")
	web := c.awaitGuest("web")
	rehearsed := c.begin(nil, "drover", "migrate", "web", "--to", "b", "--rehearse", "--bandwidth", "1Mi")
	var canary string
	c.eventually("the canary is being sent", func() bool {
		canary = strings.TrimSpace(c.on("a", "sh", "-c", "virsh list --name | grep canary || true"))
		return canary != "" && strings.Contains(c.virsh("a", "domjobinfo", canary), "Memory processed")
	})
	c.signalQEMU("a", canary, "STOP")
	// It passes if all of the canary had left already.
	if said := rehearsed(); !c.lostLibvirtd(said) && said.status != 0 {
		c.failed(said, 1, "nothing has flowed")
	}
	c.rehearsesCleanly("web", "")
	c.livesOn(web, "a")
}
