package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (m machines) testUpgrade() {
	newer := filepath.Join(labtest.BinDir(m), "..", "dist")
	b := m.guestOn(m.portable("undisturbed"), bookworm)
	m.write(b, "before the upgrade")
	for _, host := range []string{bookworm, trixie} {
		// This reads the program that runs, and not the one that is installed.
		running := func() string { return m.sh(host, "/proc/$(pgrep --exact drover-agent)/exe --version") }
		agent, qemu := running(), m.qemuOf(b.name, host)
		m.check(m.lab.Upgrade(m.longCtx(), lab.Agent(host), newer))
		if running() == agent {
			m.Errorf("%s still runs %s", host, agent)
		}
		m.same("the agent that runs", running(), m.on(host, "drover-agent", "--version"))
		m.same("the guest's QEMU", m.qemuOf(b.name, host), qemu)
		m.awaitReady(host)
		m.await(b.name, "Running")
		m.livesOn(b, host)
		m.migrate(b, otherMachine(host))
	}
	m.reads(b.name, "before the upgrade")
}

// bootsAgain waits for a new boot of a guest, which must have kept its disk.
func (m machines) bootsAgain(b boot, disk string) {
	m.Helper()
	m.until(b.name+" has booted again", func() bool {
		id, err := m.lab.Output(m.ctx(), lab.Net, "curl", "--silent", "--fail", "--max-time", "2", b.Address().String()+"/boot-id")
		return err == nil && id != b.id
	})
	m.reads(b.name, disk)
}

func (m machines) testReboot() {
	const host = trixie
	b := m.guestOn(m.portable("rebooted", lab.WithLocalDisk()), host)
	m.write(b, "before the reboot")
	before, began := m.bootID(host), time.Now()
	m.on(host, "systemd-run", "--on-active=1", "systemctl", "reboot")
	m.bootsAgain(b, "before the reboot")
	m.Logf("the guest was back after %s", time.Since(began).Round(time.Second))
	if m.bootID(host) == before {
		m.Fatal("the guest has booted again, and its host has not")
	}
	m.awaitReady(host)
	m.runsOn(b.name, host)
}

func (m machines) testFailover() {
	m.run("with-delegations", func(m machines) {
		m.failsOver("delegated", trixie, true, func() { m.check(m.lab.Revive(m.longCtx(), lab.WholeHost(trixie))) })
	})
	m.run("without-delegations", func(m machines) {
		m.afterwards(func(m machines) { m.on(lab.NFS, "sysctl", "fs.leases-enable=1") })
		m.on(lab.NFS, "sysctl", "fs.leases-enable=0")
		m.failsOver("undelegated", bookworm, false, func() {
			m.contains(m.succeeded(m.ipmi(bookworm, "on")), "Powered ON")
			m.awaitReady(bookworm)
		})
	})
}

// failsOver cuts the power of a host under a highly available guest, and later has powerOn restore it.
func (m machines) failsOver(name, host string, delegated bool, powerOn func()) {
	vm := m.portableWith(name, "highlyAvailable: true, tpm: true")
	b, survivor := m.guestOn(vm, host), otherMachine(host)
	m.reviveAfterwards(host)
	m.write(b, "before the power cut")
	m.seal(b, "before the power cut")
	m.awaitTPMOnServer(name, host)
	m.sh(host, "echo %s >flushed; sync flushed .", b.id)

	locks := m.sh(lab.NFS, `grep ":$(stat -c %%i %s/%s.raw) " /proc/locks`, lab.MachinePoolDir, name)
	m.Logf("the server's locks on the disk:\n%s", locks)
	// Which files are delegated is up to the two kernels, so the test can only allow it or forbid it. Linux asks for no
	// delegation when QEMU opens a disk for direct I/O, but may still hold one from the disk's creation.
	if delegated {
		m.contains(m.on(lab.NFS, "cat", "/proc/locks"), "DELEG")
	} else if strings.Contains(locks, "DELEG") {
		m.Fatal("the disk is delegated")
	}

	began := time.Now()
	m.kill(lab.WholeHost(host))
	m.until(host+" is fenced", func() bool { return strings.Contains(m.drover("get host %s", host), "Fenced") })
	fenced := time.Since(began)
	m.bootsAgain(b, "before the power cut")
	m.Logf("the host was fenced after %s, and the guest was back after %s", fenced.Round(time.Second), time.Since(began).Round(time.Second))
	m.shows(name, fmt.Sprint(survivor, ":running"), survivor)
	m.contains(m.ipmi(host, "status").stdout, "Status: OFF")
	m.awaitPhase(host, droverv1.HostPhase_HOST_PHASE_NOT_READY)

	restarted := m.awaitGuest(name)
	m.unseals(restarted, "before the power cut")
	powerOn()
	m.same("the file that the host had flushed", m.on(host, "cat", "flushed"), b.id)
	m.livesOn(restarted, survivor)
}
