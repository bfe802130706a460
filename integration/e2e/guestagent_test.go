package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c cluster) awaitAgentHistory(b boot, want string) {
	c.Helper()
	c.eventually("the guest's agent has heard "+want, func() bool {
		heard, _ := b.AgentHistory(c.ctx()) // a guest that does not answer has heard nothing
		return strings.ReplaceAll(strings.ReplaceAll(heard, "guest-", ""), "fsfreeze-", "") == want
	})
}

// lag returns how far the guest's clock is behind.
func (c cluster) lag(b boot) time.Duration {
	c.Helper()
	response, err := b.Files(c.ctx(), "/proc/stat")
	c.check(err)
	var booted, up float64
	_, bootTime, _ := strings.Cut(response, "btime")
	_, errBoot := fmt.Sscan(bootTime, &booted)
	_, errUp := fmt.Sscan(c.files(b, "/proc/uptime"), &up)
	c.check(errors.Join(errBoot, errUp))
	return time.Since(time.UnixMilli(int64(1000 * (booted + up))))
}

func TestAGuestsAgent(t *testing.T) {
	c := up(t, hooked())
	c.place(c.guestWith("web", ""), "a")
	web := c.awaitGuest("web")
	isFrozen := func(c cluster, name string) bool {
		snapshots := c.vm("web").GetStatus().GetStorage().GetSnapshots()
		return snapshots[slices.IndexFunc(snapshots, func(s *droverv1.DiskSnapshot) bool { return s.GetName() == name })].GetFrozen()
	}
	const refusal = `{"error": {"class": "GenericError", "desc": "no\u001b[2J"}}`

	c.part("without one, a snapshot is taken as before", func(c cluster) {
		taken := c.try("snapshot create web plain")
		if c.succeeded(taken) == "" || strings.Contains(taken.stderr, "frozen") || isFrozen(c, "plain") {
			c.Errorf("it says %q", taken.stderr)
		}
	})
	c.part("only sound addresses of its own interfaces are shown, and not all of a thousand", func(c cluster) {
		said := []string{"127.0.0.1", "fe80::1", "<script>", "10.0.0.1\\n", "2001:db8::1"}
		for i := range 1000 {
			said = append(said, fmt.Sprintf("192.168.%d.%d", i/250, i%250+1))
		}
		list := func(addresses ...string) string {
			const rest = `", "ip-address-type": "ipv4", "prefix": 8}`
			return `[{"ip-address": "` + strings.Join(addresses, rest+`, {"ip-address": "`) + rest + `]`
		}
		c.check(web.ScriptAgent(c.ctx(), "guest-network-get-interfaces", fmt.Sprintf(`{"return": [`+
			`{"name": "eth0", "hardware-address": %q, "ip-addresses": %s}, `+
			`{"name": "docker0", "hardware-address": "02:42:00:00:00:01", "ip-addresses": %s}]}`,
			c.vm("web").GetSpec().GetInterfaces()[0].GetMac(), list(said...), list("172.17.0.1"))))
		c.check(web.StartAgent(c.ctx()))
		c.eventually("get vms shows addresses", func() bool { return strings.Contains(c.drover("get vms"), " 192.168.0.1,192.168.0.2 ") })
		if kept := c.vm("web").GetStatus().GetAddresses(); len(kept) != object.MaxAddresses {
			c.Errorf("it has the addresses %q", kept)
		}
		c.checkAnsibleSees("web", "192.168.0.1", "phase_running")
		c.check(web.ScriptAgent(c.ctx(), "guest-network-get-interfaces", ""))
	})
	c.part("a snapshot and a backup freeze and thaw", func(c cluster) {
		c.drover("snapshot create web frozen")
		backup := c.parseBackup(c.drover("backup create web --pool lab -o json"))
		c.awaitAgentHistory(web, "freeze thaw freeze thaw")
		if !isFrozen(c, "frozen") || !backup.GetStatus().GetFrozen() {
			c.Error("they do not say that the guest was frozen")
		}
	})
	c.part("a guest that refuses to freeze is not thawed, and still gets its snapshot", func(c cluster) {
		c.check(web.ScriptAgent(c.ctx(), "guest-fsfreeze-freeze", refusal))
		taken := c.try("snapshot create web refused")
		c.contains(c.succeeded(taken)+taken.stderr, "its file systems were not frozen")
		if isFrozen(c, "refused") || strings.Contains(taken.stderr, "\x1b") {
			c.Errorf("it says %q", taken.stderr)
		}
		c.awaitAgentHistory(web, "freeze thaw freeze thaw")
		c.check(web.ScriptAgent(c.ctx(), "guest-fsfreeze-freeze", ""))
	})
	c.part("an agent that dies while the guest is frozen thaws it, without a leader", func(c cluster) {
		wait, release := c.heldAt("a", "guest-frozen", "snapshot create web interrupted")
		c.kill(lab.Agent("a"))
		c.kill(lab.Leader())
		release()
		c.revive(lab.Agent("a"))
		c.awaitAgentHistory(web, "freeze thaw freeze thaw freeze thaw")
		c.revive(lab.Leader())
		wait()
		c.awaitWebIdle()
		c.awaitAgentHistory(web, "freeze thaw freeze thaw freeze thaw freeze thaw")
	})
	c.part("a guest that does not thaw is asked again, also by its next host", func(c cluster) {
		c.check(web.ScriptAgent(c.ctx(), "guest-fsfreeze-thaw", refusal))
		c.drover("snapshot create web stuck")
		c.awaitCondition("web", "Frozen", "goes on asking")
		c.drover("migrate web --to b")
		c.awaitCondition("web", "Frozen", "goes on asking")
		c.check(web.ScriptAgent(c.ctx(), "guest-fsfreeze-thaw", ""))
		c.eventually("the guest is thawed", func() bool {
			heard, _ := web.AgentHistory(c.ctx())
			return strings.Count(heard, "thaw") == 5
		})
		c.awaitNoConditions("web")
		c.eventually("get vms shows its address", func() bool { return strings.Contains(c.drover("get vms"), web.Address().String()) })
	})
	c.part("its clock is set after a pause", func(c cluster) {
		const pause = 6 * time.Second
		c.drover("pause web")
		time.Sleep(pause)
		c.drover("resume web")
		c.eventually("the guest's clock is right", func() bool { return c.lag(web) < pause/2 })
	})
}
