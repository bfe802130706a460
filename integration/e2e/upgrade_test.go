package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/manifest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestAnUpgradeFromEachRelease(t *testing.T) {
	t.Parallel()
	labtest.Require(t)
	for i, commit := range labtest.Releases(t) {
		t.Run(commit[:7], func(t *testing.T) { upgradeFrom(t, commit, i == 0) })
	}
}

// upgradeFrom replaces one program at a time, in an order that meets every mix of old and new.
func upgradeFrom(t *testing.T, commit string, isFirst bool) {
	release := labtest.ReleaseDir(t, commit)
	c := up(t, lab.Options{Hosts: pair().Hosts, Coordinators: 3, Programs: release})
	u := &rollout{cluster: c, release: release, predatesLevels: isFirst, upgraded: map[lab.Target]bool{}}

	u.step("all is released", func() {
		u.createVMs()
		u.lead("c3")
	})
	u.step("a new agent under an old leader", func() { u.upgradeAgent("a") })
	u.step("an old leader with a new follower", func() { u.upgrade(lab.Coordinator("c1")) })
	u.step("a new leader with old followers and an old agent", func() { u.lead("c1") })
	u.step("an old leader with only new followers", func() {
		u.upgrade(lab.Coordinator("c2"))
		u.lead("c3")
	})
	u.step("new coordinators with an old agent", func() { u.upgrade(lab.Coordinator("c3")) })
	u.step("all is new", func() { u.upgradeAgent("b") })
	if u.predatesLevels {
		u.step("a coordinator that is put back stops until it is upgraded", func() {
			u.checkDowngradeStops("c1")
			u.upgrade(lab.Coordinator("c1"))
			u.lead("c1")
		})
	}
	u.subtest("a guest that the release booted has its disk worked on", func() {
		u.write(u.web, "before")
		u.drover("snapshot create web upgraded")
		u.drover("backup create web --pool lab")
		u.write(u.web, "after")
		u.drover("disk grow web vda 65Mi")
		u.migrate(u.oldCLI())
		u.drover("snapshot delete web upgraded")
		u.reads("web", "after")
	})
}

// rollout is a cluster on its way from a release to the programs of this checkout. It has the hosts a
// and b, the Linux guest web, and on each host a VM that runs only firmware.
type rollout struct {
	cluster
	// release is the directory of the old programs.
	release string
	// predatesLevels is true of the first release, which reports no feature level and cannot pause a VM.
	predatesLevels bool
	upgraded       map[lab.Target]bool
	web            boot
	webHost        string
	// applies counts the manifests applied, so that each differs from the last.
	applies int
}

func firmwareVM(host string) string { return "firmware-" + host }

func otherOfPair(host string) string { return map[string]string{"a": "b", "b": "a"}[host] }

func (u *rollout) oldCLI() string { return filepath.Join(u.release, "drover") }

func (u *rollout) newCLI() string { return u.program("drover") }

// run runs a command that must succeed, with a chosen build of the CLI.
func (u *rollout) run(cli, format string, args ...any) string {
	u.Helper()
	command := fmt.Sprintf(format, args...)
	r := u.begin(nil, cli, strings.Fields(command)...)()
	if r.status != 0 {
		u.Fatalf("%s %s: exit status %d:\n%s%s", cli, command, r.status, r.stdout, r.stderr)
	}
	return r.stdout
}

// subtest runs a part of the test. Meanwhile the rollout's methods report to that part.
func (u *rollout) subtest(name string, test func()) {
	outer := u.cluster
	defer func() { u.cluster = outer }()
	outer.part(name, func(c cluster) {
		u.cluster = c
		test()
	})
}

// step makes a change, and then checks all that must hold in any mix of programs. Each CLI migrates
// the guest once, so it crosses between the agents in both directions.
func (u *rollout) step(name string, change func()) {
	u.subtest(name, func() {
		change()
		u.checkPrograms()
		u.checkGuests()
		u.subtest("the old CLI", func() { u.useCLI(u.oldCLI()) })
		u.subtest("the new CLI", func() { u.useCLI(u.newCLI()) })
		if u.predatesLevels {
			u.subtest("status says what is old", u.checkUpgradeStatus)
			u.subtest("a pause waits for the programs that it needs", u.checkPause)
		}
	})
}

// createVMs uses the old CLI, so that all which the upgrade inherits was written by the release.
func (u *rollout) createVMs() {
	for _, host := range u.lab.Hosts() {
		u.run(u.oldCLI(), "cordon %s", otherOfPair(host))
		u.apply(u.oldCLI(), firmwareOnly(firmwareVM(host), false))
		u.run(u.oldCLI(), "wait vm %s --for Running --timeout %s", firmwareVM(host), patience)
		if host == "a" {
			u.apply(u.oldCLI(), u.guestManifest("web", cpu.HostModel))
			u.run(u.oldCLI(), "wait vm web --for Running --timeout %s", patience)
		}
		u.run(u.oldCLI(), "uncordon %s", otherOfPair(host))
		// Firmware has no boot ID, so QEMU's log has to show that a reboot happened.
		u.virsh(host, "qemu-monitor-command", "--hmp", firmwareVM(host), "log cpu_reset")
	}
	u.web, u.webHost = u.awaitGuest("web"), "a"
}

func (u *rollout) upgrade(target lab.Target) {
	u.Helper()
	u.contains(u.succeeded(u.begin(nil, "drover-lab", "upgrade", target.String())()), "upgraded")
	u.upgraded[target] = true
	u.awaitReports()
}

// upgradeAgent first brings the guest there, so that the new agent takes it over from the old one's journal.
func (u *rollout) upgradeAgent(host string) {
	u.Helper()
	if u.webHost != host {
		u.migrate(u.oldCLI())
	}
	u.upgrade(lab.Agent(host))
}

func (u *rollout) leader() string {
	u.Helper()
	name, err := u.lab.Leader(u.ctx())
	u.check(err)
	return name
}

func (u *rollout) lead(coordinator string) {
	u.Helper()
	if u.leader() != coordinator {
		u.contains(u.run(u.oldCLI(), "member transfer %s", coordinator), coordinator+" leads")
	}
	u.awaitReports()
}

// awaitReports waits for the agents to find the leader again.
func (u *rollout) awaitReports() {
	u.Helper()
	u.run(u.oldCLI(), "wait host a b --for Ready --timeout %s", patience)
	u.run(u.oldCLI(), "wait vm %s %s web --for Running --timeout %s", firmwareVM("a"), firmwareVM("b"), patience)
}

// daemons returns the name of each daemon's program.
func (u *rollout) daemons() map[lab.Target]string {
	programs := map[lab.Target]string{}
	for _, name := range u.lab.Coordinators() {
		programs[lab.Coordinator(name)] = "drover-coordinator"
	}
	for _, name := range u.lab.Hosts() {
		programs[lab.Agent(name)] = "drover-agent"
	}
	return programs
}

// checkPrograms asks the kernel whether each daemon is running, and is the build that it should be.
func (u *rollout) checkPrograms() {
	u.Helper()
	for target, program := range u.daemons() {
		path := filepath.Join(u.release, program)
		if u.upgraded[target] {
			path = u.program(program)
		}
		want, err := os.Stat(path)
		u.check(err)
		pid, err := u.lab.PID(u.ctx(), target)
		u.check(err)
		got, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
		u.check(err)
		if !os.SameFile(got, want) {
			u.Fatalf("%s does not run %s", target, path)
		}
	}
}

func (u *rollout) checkGuests() {
	u.Helper()
	u.livesOn(u.web, u.webHost)
	for _, host := range u.lab.Hosts() {
		u.runsOn(firmwareVM(host), host)
	}
}

func (u *rollout) useCLI(cli string) {
	other := otherOfPair(u.webHost)
	u.contains(u.run(cli, "get all"), "web", firmwareVM("a"), firmwareVM("b"))
	u.contains(u.run(cli, "get all -o yaml"), "kind: Host", "name: web")
	u.contains(u.run(cli, "describe vm web"), "web", "Running")
	u.contains(u.run(cli, "describe host a b"), firmwareVM("a"), firmwareVM("b"))
	u.contains(u.run(cli, "status"), "2 Ready", "3 Running")
	u.contains(u.run(cli, "explain vm web"), "\n"+other+" ")
	u.contains(u.run(cli, "mobility"), "web")
	u.contains(u.run(cli, "mobility --drop-feature sse2"), "stranded")
	u.contains(u.run(cli, "capacity -o json"), `"hosts": 2`, `"vms": 3`)
	u.contains(u.run(cli, "resilience"), "Every VM could restart")
	u.contains(u.run(cli, "cpu baseline"), "The baseline of 2 hosts")
	u.contains(u.run(cli, "cpu compare vm/web host/%s", other), "web can run on "+other)
	u.contains(u.run(cli, "create vm dry --disk-size 1Mi --dry-run"), "pool: lab", "volume: dry.raw", "network: lab")
	u.contains(u.run(cli, "maintain --all --dry-run"), "Wave 2 of 2")
	u.contains(u.run(cli, "drain %s --dry-run", u.webHost), "web", firmwareVM(u.webHost))

	u.relabel(cli)
	u.migrate(cli)
	for _, host := range u.lab.Hosts() {
		u.reboot(cli, host)
	}

	file := filepath.Join(u.TempDir(), "drover.snap")
	u.run(cli, "snapshot save %s", file)
	u.contains(u.run(cli, "snapshot inspect %s -o json", file), `"VirtualMachine": 3`)
	u.checkGuests()
}

func (u *rollout) apply(cli string, vm *droverv1.VirtualMachine) result {
	u.Helper()
	text, err := manifest.YAML(vm)
	u.check(err)
	r := u.begin(text, cli, "apply", "-f", "-")()
	u.succeeded(r)
	return r
}

// relabel applies the guest's manifest with a new label. Its spec is unchanged, so nothing may ask for a restart.
func (u *rollout) relabel(cli string) {
	u.Helper()
	u.applies++
	vm, label := u.guestManifest("web", cpu.HostModel), fmt.Sprint("number-", u.applies)
	vm.Metadata.Labels = map[string]string{"apply": label}
	if r := u.apply(cli, vm); r.stderr != "" {
		u.Errorf("a new label brought a warning:\n%s", r.stderr)
	}
	if got := u.vm("web").GetMetadata().GetLabels()["apply"]; got != label {
		u.Errorf("the label is %q, want %q", got, label)
	}
}

func (u *rollout) migrate(cli string) {
	u.Helper()
	u.webHost = otherOfPair(u.webHost)
	u.run(cli, "migrate web --to %s", u.webHost)
	u.livesOn(u.web, u.webHost)
}

// reboot resets a host's firmware VM. Firmware would ignore a request that is not forced.
func (u *rollout) reboot(cli, host string) {
	u.Helper()
	name := firmwareVM(host)
	resets := func() int {
		log, err := os.ReadFile(filepath.Join(u.lab.Dir(), "hosts", host, "libvirt-logs", "qemu", name+".log"))
		u.check(err)
		return strings.Count(string(log), "CPU Reset")
	}
	before := resets()
	u.run(cli, "reboot %s --force", name)
	u.eventually("QEMU has reset "+name, func() bool { return resets() > before })
}
