package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (m machines) testDisks() {
	m.run("shared", func(m machines) {
		m.carriesItsDisk(m.portable("shared"), func(string) (holder, path string) { return lab.NFS, lab.MachinePoolDir + "/shared.raw" })
	})
	m.run("local", func(m machines) {
		const path = lab.MachineLocalPoolDir + "/local.raw"
		m.carriesItsDisk(m.portable("local", lab.WithLocalDisk()), func(host string) (string, string) {
			m.until("the other host has no copy", func() bool { return m.sh(otherMachine(host), "ls %s 2>/dev/null || true", path) == "" })
			return host, path
		})
	})
}

// carriesItsDisk moves a guest there and back. volume says where its disk has to be while it is on a host.
func (m machines) carriesItsDisk(vm *droverv1.VirtualMachine, volume func(host string) (holder, path string)) {
	b := m.guestOn(vm, bookworm)
	for _, target := range []string{trixie, bookworm} {
		before, after := "on the way to "+target, "arrived on "+target
		m.write(b, before)
		m.migrate(b, target)
		m.reads(b.name, before)
		m.write(b, after)
		holder, path := volume(target)
		m.same("the volume on "+holder, m.on(holder, "head", "-c", fmt.Sprint(len(after)), path), after)
	}
}

// testRehearsal has a canary run on KVM and under AppArmor, between two releases of QEMU.
func (m machines) testRehearsal() {
	b := m.guestOn(m.portable("rehearsed"), bookworm)
	for _, target := range []string{trixie, bookworm} {
		owners := m.sh(lab.NFS, "stat -c '%%n %%u:%%g %%a' %s/*", lab.MachinePoolDir)
		profiles := func(host string) string {
			return m.sh(host, "find /etc/apparmor.d/libvirt -type f ! -name '*%s*' | sort", m.vm("rehearsed").GetMetadata().GetUid())
		}
		before := map[string]string{bookworm: profiles(bookworm), trixie: profiles(trixie)}
		m.contains(m.succeeded(m.patiently("migrate rehearsed --to %s --rehearse -o yaml", target)), "phase: Passed", "sentBytes: 5")
		m.same("the files of the pool", m.sh(lab.NFS, "stat -c '%%n %%u:%%g %%a' %s/*", lab.MachinePoolDir), owners)
		for _, host := range m.lab.Hosts() {
			m.same("what is left on "+host, m.sh(host, "virsh list --all --name | sed -n /canary/p; "+
				"find /var/lib/drover* /var/lib/libvirt /var/log/libvirt -name '*canary*' -o -name 'rehearsal-*'"), "")
			m.same("the AppArmor profiles on "+host, profiles(host), before[host])
		}
		if forecast := m.succeeded(m.patiently("migrate rehearsed --dry-run -o yaml")); strings.Count(forecast, "within:") < 2 {
			m.Errorf("the agent has not read the guest's pages itself, as QEMU gives only one figure:\n%s", forecast)
		}
		m.write(b, "rehearsed towards "+target)
		m.migrate(b, target)
		watched := "get migrations --field-selector spec.vm=rehearsed,status.target=" + target
		m.until("the watch has ended", func() bool { return !strings.Contains(m.drover("%s", watched), "Watching") })
		m.contains(m.drover("%s", watched), "Survived")
	}
}

func (m machines) testPostCopy() {
	m.run("to-stock-bookworm", func(m machines) {
		m.same("the sysctl", m.on(bookworm, "sysctl", "-n", "vm.unprivileged_userfaultfd"), "0")
		b := m.guestOn(m.portable("pre-copied"), trixie)
		said, events := m.migrateWatched(b, bookworm, "--allow-post-copy")
		m.contains(said, "userfaultfd")
		if strings.Contains(events, "Post-copy") {
			m.Errorf("libvirt saw a post-copy:\n%s", events)
		}
	})
	// This libvirt gives QEMU its own /dev/userfaultfd.
	m.run("to-stock-trixie", func(m machines) { m.postCopies("post-copied-up", trixie) })
	m.run("to-bookworm-with-the-sysctl", func(m machines) {
		m.afterwards(func(m machines) { m.on(bookworm, "sysctl", "vm.unprivileged_userfaultfd=0") })
		m.on(bookworm, "sysctl", "vm.unprivileged_userfaultfd=1")
		m.postCopies("post-copied-down", bookworm)
	})
}

// postCopies moves a guest that writes to its memory faster than that may be sent.
func (m machines) postCopies(name, target string) {
	b := m.guestOn(m.portable(name), otherMachine(target))
	m.check(b.Dirty(m.ctx(), 64<<20, 32<<20))
	said, events := m.migrateWatched(b, target, "--allow-post-copy", "--bandwidth", "4Mi")
	m.contains(said, "by post-copy")
	m.contains(events, "Suspended Post-copy")
}

// migrateWatched migrates a guest, and also returns the events that virsh saw on the source.
func (m machines) migrateWatched(b boot, target string, flags ...string) (said, events string) {
	m.Helper()
	source, log := otherMachine(target), "/run/events-"+b.name
	// virsh is listening long before the target's QEMU has started.
	watcher := m.sh(source, "timeout 15m virsh event --domain %s --event lifecycle --loop >%s 2>&1 </dev/null & echo $!", b.name, log)
	said = m.migrate(b, target, flags...)
	m.until("virsh has seen the guest leave", func() bool {
		events = m.on(source, "cat", log)
		return strings.Contains(events, "Stopped")
	})
	m.on(source, "kill", watcher)
	return said, events
}

const (
	vlanNetwork = "tagged"
	vlanID      = 42
)

// addVLAN does on a host what docs/configuration.md asks for a network with a VLAN.
func (m machines) addVLAN(host string) {
	m.sh(host, "ip link set br0 type bridge vlan_filtering 1; bridge vlan add dev eth0 vid %d", vlanID)
	m.reconfigure(host, func(agent *configv1.Agent) {
		if !slices.ContainsFunc(agent.GetNetworks(), func(n *configv1.Network) bool { return n.GetName() == vlanNetwork }) {
			agent.Networks = append(agent.Networks, &configv1.Network{Name: vlanNetwork, Bridge: "br0", Vlan: vlanID})
		}
	})
	m.until(host+" reports the network", func() bool { return strings.Contains(m.drover("get host %s -o yaml", host), vlanNetwork) })
}

// The test's own clients are on the untagged network, so it asks the guests through the NFS server, which
// it gives an interface on the VLAN.
func (m machines) testVLAN() {
	m.afterwards(func(m machines) { m.sh(lab.NFS, "ip link delete tagged") })
	m.sh(lab.NFS, "ip link add link br0 name tagged up type vlan id %d; ip address add 10.77.127.1/32 dev tagged", vlanID)
	ask := func(b boot, path string) (answer string) {
		m.until(b.name+" answers "+path+" on the VLAN", func() bool {
			var err error
			answer, err = m.lab.Output(m.ctx(), lab.NFS, "curl", "--silent", "--fail", "--max-time", "15", b.Address().String()+path)
			return err == nil
		})
		return answer
	}

	hosts := m.lab.Hosts()
	for _, host := range hosts {
		m.addVLAN(host)
	}
	var guests []boot
	for _, host := range hosts {
		vm := m.portable("tagged-from-" + host)
		vm.Spec.Interfaces[0].Network = vlanNetwork
		m.launch(vm, host)
		client, err := m.lab.GuestClient(vm.GetMetadata().GetName())
		m.check(err)
		b := boot{Client: client, name: vm.GetMetadata().GetName()}
		m.sh(lab.NFS, "ip route add %s dev tagged", b.Address())
		b.id = ask(b, "/boot-id")
		guests = append(guests, b)
	}
	verify := func() {
		for i, b := range guests {
			m.runsOn(b.name, hosts[i])
			neighbour := guests[1-i]
			m.same("the boot that "+b.name+" finds next door", ask(b, "/neighbour?address="+neighbour.Address().String()), neighbour.id)
			ctx, cancel := context.WithTimeout(m.Context(), 10*time.Second)
			if _, err := b.Wait(ctx); err == nil {
				m.Errorf("%s answers on the untagged network", b.name)
			}
			cancel()
		}
	}
	verify()
	slices.Reverse(hosts)
	for i, b := range guests {
		r := m.patiently("migrate %s --to %s", b.name, hosts[i])
		m.awaitTidySource(b.name, m.succeeded(r)+r.stderr, hosts[i])
	}
	verify()
}

func (m machines) testLimits() {
	vm := m.portable("limited")
	vm.Spec.Resources = &droverv1.ResourceRequirements{Limits: &droverv1.Resources{Cpu: "900m", Memory: "256Mi"}}
	b := m.guestOn(vm, bookworm)
	for i, host := range []string{bookworm, trixie, bookworm} {
		if i > 0 {
			m.migrate(b, host)
		}
		// A limit on any cgroup above QEMU's holds for it too.
		limits := m.sh(host, `cd "/sys/fs/cgroup$(cut -d : -f 3 /proc/%s/cgroup)"
			while [ "$PWD" != /sys/fs/cgroup ]; do grep -H . cpu.max memory.max 2>/dev/null || true; cd ..; done`, m.qemuOf(b.name, host))
		// The memory is the limit and QEMU's overhead.
		m.contains(limits, "cpu.max:90000 100000", fmt.Sprint("memory.max:", 393<<20))
	}
}
