package e2e

import (
	"os"
	"strconv"
	"strings"
	"time"

	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// testWatchdog has the default settings, softdog and no fence agents.
func (m machines) testWatchdog() {
	m.configure("evictionPolicy: {migrationTargetInitializationTimeout: 3m}")
	m.afterwards(func(m machines) { m.configure(machineSettings) })
	fencing := m.lab.FencingFile()
	m.check(os.Rename(fencing, fencing+".aside"))
	m.afterwards(func(m machines) { m.check(os.Rename(fencing+".aside", fencing)) })
	for _, host := range []string{bookworm, trixie} {
		m.sh(host, "echo softdog >/etc/modules-load.d/softdog.conf; sync /etc/modules-load.d/softdog.conf; modprobe softdog")
		m.reconfigure(host, func(a *configv1.Agent) { a.Watchdog = &configv1.Watchdog{Device: m.softdog(host)} })
		m.afterwards(func(m machines) { m.reconfigure(host, func(a *configv1.Agent) { a.Watchdog = nil }) })
	}
	m.awaitReady(bookworm, trixie)
	m.contains(m.on(trixie, "drover-agent", "check"), "resets itself with all of its guests")

	m.run("restarts", machines.testWatchdogAcrossRestarts)
	m.run("cut-off", func(m machines) {
		m.resetsFirst("cut-off-by-itself", trixie, func() { m.check(m.lab.Cut(m.ctx(), trixie)) }, func() { m.check(m.lab.Heal(m.ctx())) })
	})
	m.run("frozen", func(m machines) {
		// The agent stays away after the reset, or its report of the new boot might end the wait.
		m.resetsFirst("frozen", bookworm,
			func() {
				m.sh(bookworm, "systemctl disable drover-agent; sync; systemctl kill --signal STOP drover-agent")
			},
			func() { m.on(bookworm, "systemctl", "enable", "--now", "drover-agent") })
	})
}

// softdog returns its device. The chipset may have a watchdog too.
func (m machines) softdog(host string) string {
	return "/dev/" + m.sh(host, "cd /sys/class/watchdog; dirname $(grep -l Software */identity)")
}

func (m machines) awaitWatchdog(host string, armed bool) {
	m.Helper()
	phase, state := droverv1.WatchdogPhase_WATCHDOG_PHASE_DISARMED, "inactive"
	if armed {
		phase, state = droverv1.WatchdogPhase_WATCHDOG_PHASE_ARMED, "active"
	}
	file := strings.Replace(m.softdog(host), "/dev/", "/sys/class/watchdog/", 1) + "/state"
	m.until("the watchdog of "+host+" is "+state, func() bool {
		return m.hostStatus(host).GetWatchdog().GetPhase() == phase && m.on(host, "cat", file) == state
	})
}

func (m machines) testWatchdogAcrossRestarts() {
	const host = trixie
	boots := func() string { return m.bootID(host) + " " + m.bootID(otherMachine(host)) }
	before := boots()
	m.awaitWatchdog(host, false)
	b := m.guestOn(m.portableWith("guarded", "highlyAvailable: true"), host)
	m.awaitWatchdog(host, true)
	m.contains(m.drover("describe host %s", host), "the host resets within 10s", "WatchdogEnabled")

	m.on(host, "systemctl", "stop", "drover-agent")
	m.awaitWatchdog(host, false)
	m.on(host, "systemctl", "start", "drover-agent")
	m.awaitWatchdog(host, true)

	arming := m.hostStatus(host).GetWatchdog().GetArming()
	m.on(host, "systemctl", "kill", "--signal", "KILL", "drover-agent")
	m.until("the next agent has taken the watchdog over", func() bool { return m.hostStatus(host).GetWatchdog().GetArming() != arming })
	m.awaitWatchdog(host, true)

	m.await(b.name, "Running") // the agent has reported before it had heard from libvirt
	m.migrate(b, otherMachine(host))
	m.awaitWatchdog(otherMachine(host), true)
	m.awaitWatchdog(host, false)
	m.same("the hosts' boots", boots(), before)
}

// resetsFirst checks that a host has booted again before its VM is given to the other.
func (m machines) resetsFirst(name, host string, fault, repair func()) {
	b, survivor := m.guestOn(m.portableWith(name, "highlyAvailable: true"), host), otherMachine(host)
	m.write(b, "before the reset")
	m.awaitWatchdog(host, true)

	fault()
	began := time.Now()
	m.until(name+" has left "+host, func() bool { return m.vm(name).GetStatus().GetHost() == survivor })
	moved := time.Now()
	m.contains(m.hostStatus(host).GetFence().GetMessage(), "its watchdog has reset it")
	m.bootsAgain(b, "before the reset")
	back := time.Now()

	var uptime string
	m.until(host+" has booted", func() bool {
		var err error
		uptime, err = m.lab.Output(m.ctx(), host, "cut", "-d", " ", "-f", "1", "/proc/uptime")
		return err == nil
	})
	seconds, err := strconv.ParseFloat(uptime, 64)
	m.check(err)
	booted := time.Now().Add(-time.Duration(seconds * float64(time.Second)))
	if booted.Before(began) || booted.After(moved) {
		m.Errorf("the host booted at %s, which is not between the fault at %s and the failover at %s", booted, began, moved)
	}
	m.Logf("the host's kernel had started again after %s, the VM was given to %s after %s, and its guest answered after %s",
		booted.Sub(began).Round(time.Second), survivor, moved.Sub(began).Round(time.Second), back.Sub(began).Round(time.Second))

	repair()
	m.awaitReady(host)
	m.runsOn(name, survivor)
}
