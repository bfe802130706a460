package e2e

import (
	"strings"
	"time"

	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// testBalance gives the guests of each host one CPU to share, so that two busy ones starve.
func (m machines) testBalance() {
	const window = 40 * time.Second
	for _, host := range []string{bookworm, trixie} {
		m.reconfigure(host, func(a *configv1.Agent) { a.SharedCpus = "1" })
		m.afterwards(func(m machines) { m.reconfigure(host, func(a *configv1.Agent) { a.SharedCpus = "" }) })
	}
	guests := []boot{m.guestOn(m.portable("busy-1"), bookworm), m.guestOn(m.portable("busy-2"), bookworm)}
	m.contains(m.drover("rebalance --dry-run"), "nothing to move")
	for _, b := range guests {
		m.check(b.Spin(m.ctx(), true))
	}
	m.afterwards(func(m machines) { m.configure(machineSettings) })
	m.configure(machineSettings + ", migration: {completionTimeout: 10m}, " +
		"rebalance: {by: Usage}, rebalanceInterval: 10s, usageWindow: " + window.String())

	hostOf := func(b boot) string { return m.vm(b.name).GetStatus().GetHost() }
	m.until("the guests are on two hosts", func() bool { return hostOf(guests[0]) != hostOf(guests[1]) })
	m.Log(m.drover("describe rebalance cluster"))
	m.contains(m.drover("describe rebalance cluster"), bookworm+" needs ", "CPU-seconds")
	hosts := []string{hostOf(guests[0]), hostOf(guests[1])}

	time.Sleep(4 * window) // nothing happens, so there is nothing to wait for
	m.Log(m.drover("top hosts"), m.drover("top vms"))
	for i, b := range guests {
		m.livesOn(b, hosts[i])
	}
	if migrations := m.drover("get migrations"); strings.Count(migrations, "\nbusy-") != 1 {
		m.Errorf("want one migration, got:\n%s", migrations)
	}
}
