package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/debian"
	"github.com/drover-kvm/drover/integration/lab/labtest"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The two hosts are named after their releases.
const (
	bookworm = "bookworm"
	trixie   = "trixie"
)

// machinePatience is the limit of a wait that includes the boot of an emulated machine, or an NFS lease.
const machinePatience = 12 * time.Minute

// machineSettings is a ClusterConfig's spec that allows for the slowness of emulated machines.
const machineSettings = "evictionPolicy: {migrationTargetInitializationTimeout: 3m}, failover: {after: 60s}"

// machines is a cluster whose hosts are whole machines.
type machines struct {
	cluster
	// undo has the clean-up steps of the running subtest.
	undo *[]func(machines)
}

// TestMachines shares one lab between its parts, as a machine takes minutes to boot. Each part makes its
// own guests and leaves both hosts Ready, so -run can pick any of them.
func TestMachines(t *testing.T) {
	m := upMachines(t)
	m.configure(machineSettings)

	m.run("stock", machines.testStock)
	m.run("check", machines.testCheck)
	m.run("lab", machines.testLab)
	m.run("cpu", machines.testCPUs)
	m.run("disks", machines.testDisks)
	m.run("volumes", machines.testVolumes)
	m.run("unknown-head", machines.testUnknownHead)
	m.run("lun", machines.testLUN)
	m.run("rehearsal", machines.testRehearsal)
	m.run("post-copy", machines.testPostCopy)
	m.run("vlan", machines.testVLAN)
	m.run("limits", machines.testLimits)
	m.run("numa", machines.testNUMA)
	m.run("pci", machines.testPCI)
	m.run("tpm", machines.testTPM)
	m.run("devices", machines.testDevices)
	m.run("balance", machines.testBalance)
	m.run("upgrade", machines.testUpgrade)
	m.run("reboot", machines.testReboot)
	m.run("failover", machines.testFailover)
	m.run("watchdog", machines.testWatchdog)
}

func upMachines(t *testing.T) machines {
	packages := labtest.MachinePackages(t)
	if dir := os.Getenv("DROVER_MACHINES_LAB"); dir != "" {
		l, err := lab.Open(dir)
		if err != nil {
			t.Fatal(err)
		}
		return machines{cluster: cluster{t, l}}
	}
	return machines{cluster: upAlone(t, lab.Options{
		Hosts:        []lab.Host{{Name: bookworm}, {Name: trixie}},
		Coordinators: 1,
		Machines:     &lab.Machines{Packages: packages, Releases: map[string]debian.Release{bookworm: debian.Bookworm, trixie: debian.Trixie}},
	})}
}

// run runs a subtest that later ones do not depend on, so its failure does not end the test.
func (m machines) run(name string, test func(machines)) {
	m.Run(name, func(t *testing.T) {
		part := machines{cluster{t, m.lab}, new([]func(machines))}
		defer func() {
			for _, step := range *part.undo {
				defer step(part) // so that they run last first, and all of them even if one fails
			}
		}()
		test(part)
	})
}

// afterwards registers a clean-up step. Unlike Cleanup, it runs while the subtest's context is alive, as commands need that.
func (m machines) afterwards(step func(machines)) { *m.undo = append(*m.undo, step) }

func otherMachine(host string) string {
	return map[string]string{bookworm: trixie, trixie: bookworm}[host]
}

func (m machines) longCtx() context.Context {
	ctx, cancel := context.WithTimeout(m.Context(), machinePatience)
	m.Cleanup(cancel)
	return ctx
}

// patiently runs a command as try does, with enough time to wait for a machine.
func (m machines) patiently(format string, args ...any) result {
	m.Helper()
	return m.beginPatiently(format, args...)()
}

func (m machines) beginPatiently(format string, args ...any) (wait func() result) {
	m.Helper()
	command := exec.CommandContext(m.longCtx(), m.program("drover"), strings.Fields(fmt.Sprintf(format, args...))...)
	command.Env = append(command.Environ(), m.lab.Env()...)
	return m.start(command, nil)
}

// until waits for a slow condition. It asks seldom, as each check takes CPU time from a machine.
func (m machines) until(what string, holds func() bool) {
	m.Helper()
	for deadline := time.Now().Add(machinePatience); !holds(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			m.Fatalf("gave up waiting until %s", what)
		}
	}
}

// sh runs a script that must succeed in a machine, and returns its output.
func (m machines) sh(machine, format string, args ...any) string {
	m.Helper()
	return m.on(machine, "sh", "-ec", fmt.Sprintf(format, args...))
}

func (m machines) same(what, got, want string) {
	m.Helper()
	if got != want {
		m.Errorf("%s is %q, want %q", what, got, want)
	}
}

func (m machines) awaitPhase(host string, phase droverv1.HostPhase) {
	m.Helper()
	m.until(fmt.Sprint(host, " is ", phase), func() bool { return m.hostStatus(host).GetPhase() == phase })
}

func (m machines) awaitReady(hosts ...string) {
	m.Helper()
	for _, host := range hosts {
		m.awaitPhase(host, droverv1.HostPhase_HOST_PHASE_READY)
	}
}

// portable returns the manifest of a guest that both releases can run, whatever else Drover makes of their CPUs.
func (m machines) portable(name string, options ...lab.GuestOption) *droverv1.VirtualMachine {
	m.Helper()
	vm, err := m.lab.Guest(name, append(options, lab.WithCPUMode(cpu.None))...)
	m.check(err)
	return vm
}

// portableWith is portable with more fields of the spec, in YAML.
func (m machines) portableWith(name, more string) *droverv1.VirtualMachine {
	m.Helper()
	vm := m.portable(name)
	m.check(manifest.Unmarshal(name, []byte("{"+more+"}"), vm.GetSpec()))
	return vm
}

// change applies another spec to a running VM, and waits until the guest has it.
func (m machines) change(name string, edit func(*droverv1.VirtualMachineSpec)) {
	m.Helper()
	stored := m.vm(name)
	edit(stored.GetSpec())
	text, err := manifest.YAML(&droverv1.VirtualMachine{Metadata: &droverv1.ObjectMeta{Name: name}, Spec: stored.GetSpec()})
	m.check(err)
	m.succeeded(m.begin(text, "drover", "apply", "--wait", "-f", "-")())
	if due := m.vm(name).GetStatus().GetRestartDue(); len(due) > 0 {
		m.Fatalf("%s waits for a restart to change %s", name, due)
	}
}

// reconfigure restarts a host's agent with another configuration, unless edit leaves that as it is.
func (m machines) reconfigure(host string, edit func(*configv1.Agent)) {
	m.Helper()
	const path = "/etc/drover/agent.yaml"
	agent := new(configv1.Agent)
	m.check(manifest.Unmarshal(path, []byte(m.on(host, "cat", path)), agent))
	before := proto.CloneOf(agent)
	edit(agent)
	if proto.Equal(agent, before) {
		return
	}
	text, err := manifest.ConfigYAML(agent)
	m.check(err)
	m.succeeded(m.droverLab(string(text), "exec", host, "--", "sh", "-ec", "cat >"+path+"; sync "+path+"; systemctl restart drover-agent"))
}

// launch starts a VM on a host, and deletes it when the subtest ends.
func (m machines) launch(vm *droverv1.VirtualMachine, host string) {
	m.Helper()
	name := vm.GetMetadata().GetName()
	// A selector would narrow the guest's baseline, and a subtest that failed could leave a cordon behind.
	m.check(manifest.Unmarshal("rules", fmt.Appendf(nil, `{terminationGracePeriodSeconds: 0, affinity: {nodeAffinity: {`+
		`preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {`+
		`matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}}]}}}`, host), vm.GetSpec()))
	m.awaitReady(m.lab.Hosts()...)
	m.afterwards(func(m machines) {
		if m.Failed() {
			m.Log(m.try("describe vm %s", name).stdout)
		}
		m.drover("delete vm %s", name)
	})
	m.succeeded(m.tryApply(vm))
	m.succeeded(m.patiently("wait vm %s --for Running --timeout %s", name, machinePatience))
	m.runsOn(name, host)
}

// guestOn launches a guest that the test can reach.
func (m machines) guestOn(vm *droverv1.VirtualMachine, host string) boot {
	m.Helper()
	m.launch(vm, host)
	return m.awaitGuest(vm.GetMetadata().GetName())
}

// migrate moves a guest that has to live through it, and returns all that the command printed.
func (m machines) migrate(b boot, target string, flags ...string) string {
	m.Helper()
	if len(flags) == 0 {
		flags = []string{"--completion-timeout", "10m"} // an emulated host can miss the default of a minute
	}
	began := time.Now()
	r := m.patiently("migrate %s --to %s %s", b.name, target, strings.Join(flags, " "))
	said := m.succeeded(r) + r.stderr
	m.Logf("after %s: %s", time.Since(began).Round(time.Second), strings.TrimSpace(said))
	m.awaitTidySource(b.name, said, target)
	m.livesOn(b, target)
	return said
}

// awaitTidySource waits for a slow source to remove its paused copy, if migrate has said that it has yet to.
func (m machines) awaitTidySource(name, said, target string) {
	m.Helper()
	if strings.Contains(said, "has yet to remove its stale copy") {
		m.until("the source has no copy", func() bool { return m.copies(name, otherMachine(target)) == "" })
	}
}

// qemuOf returns the process ID of a guest's QEMU in its machine.
func (m machines) qemuOf(name, host string) string {
	m.Helper()
	return m.on(host, "cat", "/run/libvirt/qemu/"+name+".pid")
}

func (m machines) bootID(machine string) string {
	m.Helper()
	return m.on(machine, "cat", "/proc/sys/kernel/random/boot_id")
}

func (m machines) testStock() {
	m.contains(m.on(lab.NFS, "cat", "/var/lib/nfs/etab"), lab.MachinePoolDir, ",root_squash")
	for host, release := range map[string]string{bookworm: "12", trixie: "13"} {
		m.run(host, func(m machines) {
			m.same("the release", m.sh(host, ". /etc/os-release; echo $VERSION_ID"), release)
			m.same("the pool's file system", m.on(host, "findmnt", "--noheadings", "--output", "FSTYPE", lab.MachinePoolDir), "nfs4")
			m.same("the route out", m.on(host, "ip", "route", "show", "default"), "")
			m.same("what differs from the packages' configuration", m.sh(host, `
				dpkg-query --show --showformat '${Conffiles}\n' 'libvirt*' 'qemu*' apparmor procps |
					awk 'NF == 2 { print $2 "  " $1 }' | md5sum --check --quiet`), "")

			name := "confined-" + host
			m.guestOn(m.portable(name), host)
			qemu := m.qemuOf(name, host)
			m.contains(m.virsh(host, "qemu-monitor-command", "--hmp", name, "info kvm"), "kvm support: enabled")
			m.same("QEMU's profile", m.sh(host, "cat /proc/%s/attr/current", qemu), "libvirt-"+m.virsh(host, "domuuid", name)+" (enforce)")
			m.same("QEMU's user", m.on(host, "ps", "-o", "user:20=", "-p", qemu), "libvirt-qemu")
			m.contains(m.sh(host, "cat /proc/%s/status", qemu), "CapEff:\t0000000000000000")
		})
	}
}

func (m machines) testCheck() {
	for _, host := range m.lab.Hosts() {
		report := m.on(host, "drover-agent", "check")
		m.Logf("on %s:\n%s", host, report)
		m.contains(report, "ok    KVM", "ok    pool "+lab.Pool, "ok    pool "+lab.LocalPool, "ok    network "+lab.Network)
	}
}
