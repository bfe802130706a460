package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/manifest"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (m machines) testLab() {
	m.run("exec", machines.testExec)
	m.run("daemons", machines.testDaemons)
	m.run("cut", machines.testCut)
	m.run("power", machines.testPower)
}

func (m machines) droverLab(stdin string, args ...string) result {
	m.Helper()
	return m.begin([]byte(stdin), "drover-lab", args...)()
}

func (m machines) testExec() {
	const awkward = `it's "$HOME" * ` + "`id`;\n~."
	for _, machine := range []string{bookworm, trixie, lab.NFS} {
		got := m.droverLab(awkward, "exec", machine, "--", "sh", "-c", `id -un; uname -n; printf '[%s]' "$@"; cat; echo oh >&2; exit 7`,
			"sh", awkward, "")
		if want := (result{"root\n" + machine + "\n[" + awkward + "][]" + awkward, "oh\n", 7}); got != want {
			m.Errorf("on %s, got %+v, want %+v", machine, got, want)
		}
	}
	m.failed(m.droverLab("", "exec", trixie, "--", "sh", "-c", "kill -KILL $$"), 137)
	m.failed(m.droverLab("", "exec", trixie, "--", "no-such-program"), 127, "not found")
	m.failed(m.droverLab("", "exec", "sid", "--", "true"), 1, `no place "sid"`, lab.NFS)
}

func (m machines) testDaemons() {
	for _, host := range m.lab.Hosts() {
		b := m.guestOn(m.portable("outlives-"+host), host)
		for program, target := range map[string]lab.Target{"drover-agent": lab.Agent(host), "libvirtd": lab.Libvirtd(host)} {
			m.failed(m.droverLab("", "revive", target.String()), 1, "running already")
			m.kill(target)
			// That takes longer than systemd would to restart it, and the agent keeps calling libvirt's socket.
			m.awaitPhase(host, droverv1.HostPhase_HOST_PHASE_NOT_READY)
			m.failed(m.droverLab("", "kill", target.String()), 1, "is not running")
			m.same("the process of "+target.String(), m.sh(host, "pgrep --exact %s || true", program), "")
			m.same("the guest's boot", m.awaitGuest(b.name).id, b.id)
			m.revive(target)
			m.livesOn(b, host)
		}
	}
	m.contains(m.lab.LogTails(200), "agent-bookworm.log ends", "agent-trixie.log ends",
		"drover-agent.service: Main process exited, code=killed")
}

// reaches reports whether a place can connect to the agent of a host.
func (m machines) reaches(place, host string) bool {
	_, err := m.lab.Output(m.ctx(), place, "timeout", "10", "bash", "-c", fmt.Sprintf(": </dev/tcp/%s/7422", m.lab.Address(host)))
	return err == nil
}

func (m machines) testCut() {
	b := m.guestOn(m.portable("cut-off"), trixie)
	m.afterwards(func(m machines) { m.check(m.lab.Heal(m.ctx())) })
	links := func() string {
		return fmt.Sprint(m.reaches(bookworm, trixie), m.reaches(trixie, bookworm), m.reaches("c1", trixie))
	}

	m.check(m.lab.Cut(m.ctx(), trixie, bookworm))
	m.same("the links after a cut between the hosts", links(), "false false true")
	m.check(m.lab.Cut(m.ctx(), trixie))
	m.same("the links after a cut from all", links(), "false false false")
	m.awaitPhase(trixie, droverv1.HostPhase_HOST_PHASE_NOT_READY)
	m.write(b, "through the cut")
	m.same("the disk on the server", m.on(lab.NFS, "head", "-c", "15", lab.MachinePoolDir+"/cut-off.raw"), "through the cut")

	m.check(m.lab.Heal(m.ctx()))
	m.same("the links after healing", links(), "true true true")
	m.awaitReady(trixie)
	m.livesOn(b, trixie)
}

// ipmi has fence_ipmilan act on a host's BMC from a coordinator, with the options of the fencing file and any others.
func (m machines) ipmi(host, action string, overrides ...string) result {
	m.Helper()
	text, err := os.ReadFile(m.lab.FencingFile())
	m.check(err)
	var fencing configv1.Fencing
	m.check(manifest.Unmarshal("fencing", text, &fencing))
	device := fencing.GetDevices()[slices.Index(m.lab.Hosts(), host)]
	m.same("the fence agent", device.GetAgent(), "fence_ipmilan")
	lines := []string{"action=" + action}
	for name, value := range device.GetOptions() {
		lines = append(lines, name+"="+value)
	}
	return m.droverLab(strings.Join(append(lines, overrides...), "\n")+"\n", "exec", "c1", "--", "/usr/sbin/fence_ipmilan")
}

func (m machines) isDown(host string) bool {
	return strings.Contains(m.droverLab("", "exec", host, "--", "true").stderr, host+" is down")
}

// reviveAfterwards leaves a host up, with its whole CPU, if the subtest leaves it down.
func (m machines) reviveAfterwards(host string) {
	m.afterwards(func(m machines) {
		if m.isDown(host) {
			m.check(m.lab.ReviveAs(m.longCtx(), lab.Host{Name: host}))
		}
	})
}

func (m machines) testPower() {
	const host = bookworm
	hasAVX2 := func() string { return m.sh(host, "grep -cw avx2 /proc/cpuinfo || true") }
	m.reviveAfterwards(host)
	m.contains(m.ipmi(host, "status").stdout, "Status: ON")
	m.failed(m.ipmi(host, "off", "password=wrong"), 1)
	m.same("the CPUs with AVX2", hasAVX2(), "4")

	m.on(host, "systemd-run", "--on-active=1", "systemctl", "poweroff")
	m.until("the BMC says that it is off", func() bool { return strings.Contains(m.ipmi(host, "status").stdout, "Status: OFF") })
	if !m.isDown(host) {
		m.Fatal("the lab takes a machine that has powered off for up")
	}
	m.check(m.lab.ReviveAs(m.longCtx(), lab.Host{Name: host, Lacks: []string{"avx2"}}))
	m.same("the CPUs with AVX2", hasAVX2(), "0")

	m.check(m.lab.Cut(m.ctx(), host))
	m.awaitPhase(host, droverv1.HostPhase_HOST_PHASE_NOT_READY)
	m.contains(m.drover("fence %s", host), "read back as off")
	if !m.isDown(host) {
		m.Fatal("the fence has left the machine running")
	}
	m.check(m.lab.ReviveAs(m.longCtx(), lab.Host{Name: host}))
	m.same("the CPUs with AVX2", hasAVX2(), "4")
}
