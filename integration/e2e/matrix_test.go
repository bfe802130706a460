package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var allFaults = flag.Bool("all-faults", false, "try every fault in every phase and not each in one, and every rehearsal")

// move is a migration that a fault is about to hit.
type move struct {
	cluster
	source, target string
	// carryOn lets it leave the phase that it is held in.
	carryOn func()
}

type phase struct {
	name string
	// switched is set where the target's QEMU has the only current memory.
	switched bool
	reach    func(*move)
}

func heldAt(source bool, point string) func(*move) {
	return func(m *move) {
		hold, err := m.lab.Hold(map[bool]string{true: m.source, false: m.target}[source], point)
		m.check(err)
		m.drover("migrate web --wait=false")
		m.eventually("the agent is about to "+point, hold.Reached)
		m.carryOn = func() { m.check(hold.Release()) }
	}
}

// throttled keeps memory from getting across until the migration is to carry on.
func throttled(flags, copies string) func(*move) {
	return func(m *move) {
		m.slow(m.source, m.target, "16mbit")
		m.drover("migrate web --wait=false %s", flags)
		m.eventually("the copies are "+copies, func() bool {
			return m.copies("web", m.source, m.target) == strings.NewReplacer("S", m.source, "T", m.target).Replace(copies) &&
				// libvirt shows a guest as running before QEMU has answered the order to start it. A libvirtd
				// that restarts in between takes the late answer for its own, and ends the guest.
				strings.TrimSpace(m.virsh(m.target, "domcontrol", "web")) == "ok" &&
				strings.Contains(m.virsh(m.source, "domjobinfo", "web"), "Memory processed")
		})
		m.carryOn = func() { m.slow(m.source, m.target, "10gbit") }
	}
}

var phases = []phase{
	{"prepared", false, heldAt(true, string(handover.Perform))},
	{"copying", false, throttled("", "S:running T:paused")},
	{"sent", false, heldAt(true, handover.FinishAsked.String())},
	{"asked", false, heldAt(false, string(handover.Finish))},
	{"finished", true, heldAt(false, handover.MayHaveRun.String())},
	{"switched", true, heldAt(false, string(handover.Resume))},
	{"running", true, heldAt(true, string(handover.Release))},
	{"post-copy", true, throttled("--allow-post-copy --completion-timeout 8s", "S:paused T:running")},
}

type fault struct {
	name string
	// usual is the one phase that it is tried in without -all-faults.
	usual  string
	inject func(*move)
}

func crash(part func(*move) lab.Target) func(*move) {
	return func(m *move) {
		m.kill(part(m))
		m.carryOn()
		m.revive(part(m))
	}
}

// cutOff cuts a host off until the cluster has marked it NotReady.
func cutOff(host func(*move) string) func(*move) {
	return func(m *move) {
		m.check(m.lab.Cut(m.ctx(), host(m), m.lab.Coordinators()...))
		m.carryOn()
		m.drover("wait host %s --for NotReady --timeout %s", host(m), patience)
		m.check(m.lab.Heal(m.ctx()))
	}
}

const targetsQEMU = "the target's QEMU"

var faults = []fault{
	{"the source's agent", "sent", crash(func(m *move) lab.Target { return lab.Agent(m.source) })},
	// This is field case O2.
	{"the target's agent", "switched", crash(func(m *move) lab.Target { return lab.Agent(m.target) })},
	// This is field case O1.
	{"the source's libvirtd", "running", crash(func(m *move) lab.Target { return lab.Libvirtd(m.source) })},
	{"the target's libvirtd", "finished", crash(func(m *move) lab.Target { return lab.Libvirtd(m.target) })},
	{targetsQEMU, "asked", func(m *move) {
		m.on(m.target, "sh", "-c", "kill -s KILL $(cat /run/libvirt/qemu/web.pid)")
		m.carryOn()
	}},
	{"the leader", "prepared", crash(func(*move) lab.Target { return lab.Leader() })},
	{"every coordinator", "copying", func(m *move) {
		for _, name := range m.lab.Coordinators() {
			m.kill(lab.Coordinator(name))
		}
		m.carryOn()
		m.eventually("the hand-over has completed without them", func() bool { return m.copies("web") == m.target+":running" })
		m.revive(lab.Leader())
	}},
	// In the phase "switched", this is field case O3.
	{"the link between the hosts", "switched", func(m *move) {
		m.check(m.lab.Cut(m.ctx(), m.source, m.target))
		m.carryOn()
		// The cut lasts until the hosts have finished without the link, or until all of their connections have timed out.
		for began := time.Now(); time.Since(began) < 20*time.Second && m.migrating(); {
			if copies := m.copies("web"); strings.Count(copies, "running") > 1 {
				m.Fatalf("virsh shows %q", copies)
			}
			time.Sleep(200 * time.Millisecond)
		}
		m.check(m.lab.Heal(m.ctx()))
	}},
	{"the source's link to the coordinators", "", cutOff(func(m *move) string { return m.source })},
	{"the target's link to the coordinators", "", cutOff(func(m *move) string { return m.target })},
}

func (c cluster) migrating() bool { return c.vm("web").GetStatus().GetMigration() != "" }

func TestEveryFaultInEveryPhase(t *testing.T) {
	pools := []string{lab.LocalPool}
	if *allFaults {
		pools = append(pools, lab.Pool)
	}
	t.Parallel()
	for _, pool := range pools {
		t.Run("on the pool "+pool, func(t *testing.T) {
			c := up(t, lab.Options{Hosts: pair().Hosts, Hooks: true})
			vm := c.guestManifest("web", cpu.HostModel)
			vm.Spec.Disks[0].Pool, vm.Spec.RestartPolicy = pool, droverv1.RestartPolicy_RESTART_POLICY_ON_FAILURE
			c.place(vm, "a")
			web := c.awaitGuest("web")
			for _, p := range phases {
				for _, f := range faults {
					if *allFaults || f.usual == p.name {
						c.part(p.name+", "+f.name, func(c cluster) { web = c.survives(web, p, f, pool) })
					}
				}
			}
		})
	}
}

// forgivesDeath checks what the watch made of a QEMU that was killed after the switch-over, and reopens the pair if that closed it.
func (c cluster) forgivesDeath(p phase, migration string) {
	seen := c.survivalOf(c.drover("get migration %s -o json", migration))
	switch p.name {
	case "post-copy":
		c.contains(seen, "Unknown")
	case "running": // the watch may have ended before the kill
	default:
		c.contains(seen, "Died")
	}
	for pair := range strings.FieldsSeq(c.drover("get closedpairs -o name")) {
		c.contains(c.drover("reopen %s -o json", pair), `"outcome": "reopened"`)
	}
}

// survives returns the guest that runs afterwards.
func (c cluster) survives(web boot, p phase, f fault, pool string) boot {
	m := &move{cluster: c, source: c.vm("web").GetStatus().GetHost(), target: "a"}
	if m.source == "a" {
		m.target = "b"
	}
	p.reach(m)
	migration, booted := c.vm("web").GetStatus().GetMigration(), c.vm("web").GetStatus().GetStartTime().AsTime()
	f.inject(m)
	c.drover("wait host a b --for Ready --timeout %s", patience)
	c.settled()

	if f.name == targetsQEMU && p.switched {
		c.eventually("it has been started again", func() bool { return c.vm("web").GetStatus().GetStartTime().AsTime().After(booted) })
		c.contains(c.drover("describe vm web"), "Restarting")
		if p.name != "running" {
			c.contains(c.drover("describe migration %s", migration), "the guest was lost")
			// The guest is not known to have run on the copy, so the original is kept until someone has looked.
			if pool == lab.LocalPool {
				// The words depend on whether the source hears of the loss from the target first, or from the leader.
				if said := c.drover("describe migration %s", migration); !strings.Contains(said, "its disks may be left on "+m.source) {
					c.contains(said, "its disks are kept here")
				}
				originals, _ := filepath.Glob(filepath.Join(c.lab.LocalPoolDir(m.source), "web*"))
				c.check(os.Remove(originals[0]))
			}
		}
		c.forgivesDeath(p, migration)
		web = c.awaitGuest("web")
	}
	host := c.vm("web").GetStatus().GetHost()
	c.livesOn(web, host)
	c.Log("it is on its", map[bool]string{true: "source", false: "target"}[host == m.source])

	for _, h := range c.lab.Hosts() {
		if ports := c.on(h, "ss", "--listening", "--tcp", "--no-header", "sport > :49000"); ports != "" {
			c.Errorf("%s still listens: %s", h, ports)
		}
		volumes := slices.DeleteFunc(strings.Fields(c.on(h, "ls", "-A", localPool(h))), func(name string) bool {
			return name == ".drover-pool-id"
		})
		if want := pool == lab.LocalPool && h == host; len(volumes) > 1 || want != (len(volumes) == 1) {
			c.Errorf("the local pool of %s holds %v", h, volumes)
		}
	}
	return web
}
