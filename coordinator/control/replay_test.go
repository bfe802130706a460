package control_test

import (
	"bytes"
	"flag"
	"fmt"
	"iter"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// -rapid.seed tries other cases.
func init() { _ = flag.Set("rapid.seed", "1") }

// Users and agents do anything at all, in any order. Refusals are expected, and so are ignored.
func TestAnyHistoryKeepsTheBooks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t)
		hosts := []string{"a", "b", "c"}
		for _, name := range hosts {
			c.join(name, "Westmere", "4Gi")
		}
		c.run("x", "2Gi", "", "a")
		c.run("y", "2Gi", "", "b")
		anyHost, anyVM := rapid.SampledFrom(hosts), rapid.SampledFrom([]string{"x", "y", "z"})
		t.Repeat(map[string]func(*rapid.T){
			"apply": func(t *rapid.T) {
				more := fmt.Sprintf("interfaces: [{network: lan}], disks: [{pool: shared, volume: v%d}]", rapid.IntRange(1, 4).Draw(t, "volume"))
				more += rapid.SampledFrom([]string{
					"", ", priorityClassName: control-plane", ", priorityClassName: api-critical, " + apart, ", evictionStrategy: LiveMigrateOnly",
				}).Draw(t, "rules")
				_ = c.apply(vm(anyVM.Draw(t, "vm"), fmt.Sprint(rapid.IntRange(1, 3).Draw(t, "GiB"), "Gi"), more))
			},
			"start": func(t *rapid.T) {
				_, _ = call(c, vmctl.Start, &droverv1.StartRequest{Vm: anyVM.Draw(t, "vm")})
			},
			"stop":    func(t *rapid.T) { _, _ = call(c, vmctl.Stop, &droverv1.StopRequest{Vm: anyVM.Draw(t, "vm")}) },
			"migrate": func(t *rapid.T) { _, _ = c.migrate(anyVM.Draw(t, "vm"), "") },
			"delete": func(t *rapid.T) {
				_, _ = call(c, control.Delete, &droverv1.DeleteRequest{Kind: state.KindVM, Name: anyVM.Draw(t, "vm"), RequestId: fmt.Sprint(c.turns)})
			},
			"taint": func(t *rapid.T) {
				host := anyHost.Draw(t, "host")
				c.taint(host, len(c.state.Host(host).Object.GetSpec().GetTaints()) == 0)
			},
			"drain": func(t *rapid.T) {
				c.drain(&droverv1.DrainSpec{AllowStops: rapid.Bool().Draw(t, "yes")}, anyHost.Draw(t, "host"))
			},
			"cancel":    func(t *rapid.T) { _ = c.cancelDrain(anyHost.Draw(t, "host")) },
			"uncordon":  func(t *rapid.T) { c.uncordon(anyHost.Draw(t, "host"), rapid.Bool().Draw(t, "return")) },
			"rebalance": func(*rapid.T) { _, _ = c.rebalance() },
			"review":    func(*rapid.T) { c.review() },
			"silence":   func(t *rapid.T) { c.silence(anyHost.Draw(t, "host")) },
			"time":      func(*rapid.T) { c.pass(time.Minute) },
			"observe": func(t *rapid.T) {
				if name := anyVM.Draw(t, "vm"); c.state.VM(name).GetStatus().GetHost() != "" {
					c.sees(name, rapid.SampledFrom([]nodev1.DomainState{domainRunning, domainRunning, domainStopped, domainFailed}).Draw(t, "state"))
				}
			},
			"hand over": func(t *rapid.T) {
				host := anyHost.Draw(t, "host")
				for _, m := range slices.Collect(c.state.MigrationsOn(host)) {
					c.reaches(m, host, nodev1.Stage(rapid.Int32Range(1, 9).Draw(t, "stage")), "trouble")
				}
			},
			"": func(*rapid.T) {
				c.audit(c.state)
				for vm := range c.state.VMs() {
					if got, want := c.fleet.Explain(vm), scheduler.Of(c.state).Explain(vm); !proto.Equal(got, want) {
						t.Fatalf("the leader's fleet says %v, and a new one %v", got, want)
					}
				}
				// Nothing that a turn could have done is left for a later one to notice.
				written := len(c.log)
				c.ok(c.turn(func(turn *txn.Turn) error { _, err := control.Settle(turn, true); return err }))
				if c.placedSince(written) {
					t.Fatal("a VM that could be placed was left pending")
				}
			},
		})

		// Whatever state its hosts are left in, every job ends.
		for host := range c.facts {
			c.silence(host)
		}
		c.pass(2 * time.Hour)
		for job := range c.state.ActiveJobs() {
			t.Fatalf("it has not ended: %v", job)
		}

		restored, err := state.ReadSnapshot(bytes.NewReader(c.snapshot(c.state)))
		c.ok(err)
		c.audit(restored)
		replayed := state.New()
		for _, entry := range c.log {
			replayed = c.replay(replayed, entry)
		}
		if want := c.snapshot(c.state); !bytes.Equal(c.snapshot(restored), want) || !bytes.Equal(c.snapshot(replayed), want) {
			t.Fatal("a restored snapshot or a replayed log gives another state")
		}
	})
}

func (c *cluster) placedSince(entries int) bool {
	return slices.ContainsFunc(c.log[entries:], func(entry []byte) bool { return bytes.Contains(entry, []byte("placed on")) })
}

func (c *cluster) snapshot(s *state.State) []byte {
	var out bytes.Buffer
	c.ok(s.WriteSnapshot(&out))
	return out.Bytes()
}

func names[T object.Typed](objects iter.Seq[T], keep func(T) bool) (kept []string) {
	for typed := range objects {
		if keep == nil || keep(typed) {
			kept = append(kept, typed.GetMetadata().GetName())
		}
	}
	slices.Sort(kept)
	return kept
}

// audit works out everything that the state derives, from the objects alone.
func (c *cluster) audit(s *state.State) {
	c.Helper()
	var all []*droverv1.Migration
	for typed := range s.List(state.KindMigration, "") {
		m, _ := typed.(*droverv1.Migration)
		all = append(all, m)
	}
	same := func(index string, got, want []string) {
		if !slices.Equal(got, want) {
			c.Fatalf("%s: got %v, want %v", index, got, want)
		}
	}
	same("pending", names(s.Pending(), nil), names(s.VMs(), func(vm *droverv1.VirtualMachine) bool {
		return vm.GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING
	}))
	same("evicting", names(s.Evicting(), nil), names(s.VMs(), func(vm *droverv1.VirtualMachine) bool {
		return vm.GetStatus().GetEviction() != nil && vm.GetStatus().GetHost() != ""
	}))
	same("active", names(s.ActiveMigrations(), nil), names(slices.Values(all), func(m *droverv1.Migration) bool { return !object.Ended(m) }))
	for m := range s.ActiveMigrations() {
		same("the migration of its VM", []string{s.VM(m.GetSpec().GetVm()).GetStatus().GetMigration()}, []string{m.GetMetadata().GetName()})
	}
	for h := range s.Hosts() {
		same("VMs on "+h.Name, names(s.VMsOn(h.Name), nil), names(s.VMs(), func(vm *droverv1.VirtualMachine) bool {
			return vm.GetStatus().GetHost() == h.Name
		}))
		same("migrations on "+h.Name, names(s.MigrationsOn(h.Name), nil), names(slices.Values(all), func(m *droverv1.Migration) bool {
			status := m.GetStatus()
			return (status.GetSourceOpen() || status.GetTargetOpen()) && (status.GetSource() == h.Name || status.GetTarget() == h.Name)
		}))
		if want := usage(s, all, h.Name); h.Used != want || h.Free().Memory < 0 {
			c.Fatalf("%s has %v used and %v free, want %v used", h.Name, h.Used, h.Free(), want)
		}
		control.Assignments(s, h.Name) // which must not trip over anything
	}
}

func usage(s *state.State, migrations []*droverv1.Migration, host string) (used quantity.Resources) {
	for vm := range s.VMs() {
		if vm.GetStatus().GetHost() == host {
			used = used.Plus(quantity.Read(vm.GetStatus().GetReserved(), quantity.Resources{}))
		}
	}
	for _, m := range migrations {
		status := m.GetStatus()
		other, open := status.GetTarget(), status.GetTargetOpen()
		if status.GetVerdict() == droverv1.Verdict_VERDICT_MOVED {
			other, open = status.GetSource(), status.GetSourceOpen()
		}
		if open && other == host {
			used = used.Plus(quantity.Read(status.GetReserved(), quantity.Resources{}))
		}
	}
	for _, job := range slices.Concat(slices.Collect(s.List(state.KindDrain, "")), slices.Collect(s.List(state.KindRebalance, ""))) {
		for _, step := range object.Steps(job) {
			if step.GetTarget() == host {
				used = used.Plus(quantity.Read(step.GetReserved(), quantity.Resources{}))
			}
		}
	}
	return used
}
