package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	dedicated = "cpu: {dedicated: true}"
	inPages   = "hugePages: 2Mi"
	withGPU   = `pciDevices: ["10de:20b5"]`
)

// twoNodes has hosts of 12Gi. Each of their nodes has two shared CPUs, four dedicated ones, 2Gi in huge pages and a GPU.
func twoNodes(t tester, hosts int) *cluster {
	c := ranked(t, slices.Repeat([]string{"12Gi"}, hosts)...)
	for i := range hosts {
		c.refresh(string(rune('a'+i)), func(h *droverv1.HostStatus) {
			pages := map[string]uint32{"2Mi": 1024}
			h.Topology = &droverv1.HostTopology{
				Nodes: []*droverv1.NUMANode{
					{Id: 0, Memory: "4Gi", SharedCpus: "0-1", DedicatedCpus: "2-5", Siblings: []string{"2-3", "4-5"}, HugePages: pages},
					{Id: 1, Memory: "4Gi", SharedCpus: "10-11", DedicatedCpus: "12-15", Siblings: []string{"12-13", "14-15"}, HugePages: pages},
				},
				PciDevices: []*droverv1.PCIDevice{{Address: "0000:01:00.0", Id: "10de:20b5"}, {Address: "0000:81:00.0", Id: "10de:20b5", Node: 1}},
			}
		})
	}
	return c
}

// sized returns the manifest of a VM of some size.
func sized(name string, vcpus int, memory string, more ...string) string {
	return setting("VirtualMachine", name, fmt.Sprintf("vcpus: %d, memory: %s, %s", vcpus, memory, strings.Join(more, ", ")))
}

func (c *cluster) runSized(host, name string, vcpus int, memory string, more ...string) {
	c.Helper()
	c.runManifest(name, sized(name, vcpus, memory, more...), host)
}

// partsText spells a pinning as NODE[CPUS] for each node, and then its devices.
func partsText(p *droverv1.Pinning) string {
	var parts []string
	for _, node := range p.GetNodes() {
		parts = append(parts, fmt.Sprint(node.GetNode(), node.GetCpus()))
	}
	return strings.ReplaceAll(strings.Join(append(parts, p.GetPciDevices()...), " "), " [", "[")
}

func (c *cluster) pinnedTo(name, want string) {
	c.Helper()
	if status := c.state.VM(name).GetStatus(); partsText(status.GetPinning()) != want {
		c.Fatalf("%s is pinned to %q (%s), want %q", name, partsText(status.GetPinning()), status.GetMessage(), want)
	}
}

func (c *cluster) waitsAs(name, phrase string) {
	c.Helper()
	c.is(name, "Pending")
	if message := c.state.VM(name).GetStatus().GetMessage(); !strings.Contains(message, phrase) {
		c.Fatalf("%s waits as %q, want %q", name, message, phrase)
	}
}

func TestAMigrationFitsAGuestAnewAndFreesItsCPUsOnceTheSourceIsOver(t *testing.T) {
	c := twoNodes(t, 2)
	c.runSized("a", "db", 4, "1Gi", dedicated, inPages)
	c.runSized("a", "neighbour", 4, "1Gi", dedicated)
	c.runSized("b", "squatter", 1, "1Gi", dedicated)
	c.pinnedTo("db", "0[2 3 4 5]")
	m := c.begin("db", "b")
	for host, want := range map[string]string{"a": "0[2 3 4 5]", "b": "1[12 13 14 15]"} {
		if got := partsText(control.Assignments(c.state, host).GetHandovers()[0].GetVm().GetPinning()); got != want {
			t.Errorf("%s is told of %s, want %s", host, got, want)
		}
	}
	c.cannotMove("neighbour", "b", "its node 0 has 3 dedicated CPUs free (4 needed), and its node 1 has 0 dedicated CPUs free")

	c.ok(c.apply(sized("next", 4, "1Gi", dedicated+onA)))
	c.reaches(m, "b", nodev1.Stage_STAGE_ARRIVED, "")
	c.pinnedTo("db", "1[12 13 14 15]")
	c.is("next", "Pending")
	c.reaches(m, "a", nodev1.Stage_STAGE_RELEASED, "")
	c.pinnedTo("next", "0[2 3 4 5]")
}

func TestAFailedMigrationGivesBackTheTargetsParts(t *testing.T) {
	c := twoNodes(t, 2)
	c.runSized("a", "db", 8, "4Gi", dedicated, inPages, "numa: {nodes: 2}")
	c.begin("db", "b")
	c.ok(c.apply(sized("next", 1, "1Gi", inPages)))
	c.is("next", "Pending")
	c.ends("db", false)
	c.pinnedTo("db", "0[2 3 4 5] 1[12 13 14 15]")
	c.is("next", "Starting on b")
}

func TestTheStepsOfADrainHoldParticularCPUs(t *testing.T) {
	c := twoNodes(t, 2)
	for i := range 4 {
		c.runSized("a", fmt.Sprint("db", i), 2, "1Gi", dedicated, inPages)
	}
	c.drain(nil, "a")
	job, _ := c.state.Get(state.KindDrain, "a").(object.Job)
	if !slices.ContainsFunc(job.GetStatus().GetSteps(), func(s *droverv1.Step) bool { return s.GetReservedAmounts()["cpu/15"] == 1 }) {
		t.Errorf("no step holds CPU 15: %v", job)
	}
	c.ok(c.apply(sized("late", 1, "1Gi", dedicated)))
	c.is("late", "Pending")
	c.cooperate()
	c.drainIs("Succeeded", "")
	c.checkParts()
}

// The order in which the VMs of a drain arrive must not strand one for which the plan had room.
func TestADrainKeepsToThePackingOfItsPlan(t *testing.T) {
	for _, sizes := range [][]int{
		{1, 1, 3, 3}, {3, 3, 1, 1}, {1, 3, 2, 2}, {2, 1, 1, 4}, {1, 2, 2, 3}, {2, 2, 1, 3}, {2, 3, 1, 2}, {1, 3, 1, 3},
	} {
		c := twoNodes(t, 3)
		for i, vcpus := range sizes {
			c.runSized([]string{"a", "c"}[i%2], fmt.Sprint("db", i), vcpus, "1Gi", dedicated)
		}
		c.drain(nil, "a", "c")
		c.cooperate()
		for i := range sizes {
			c.is(fmt.Sprint("db", i), "Running on b")
		}
		c.checkParts()
	}
}

// withDedicated gives the nodes of a host that many dedicated CPUs.
func (c *cluster) withDedicated(host string, counts ...int) {
	c.refresh(host, func(h *droverv1.HostStatus) {
		h.Topology = new(droverv1.HostTopology)
		for i, count := range counts {
			cpus := fmt.Sprintf("%d-%d", 20*i, 20*i+count-1)
			h.Topology.Nodes = append(h.Topology.Nodes, &droverv1.NUMANode{Id: uint32(i), Memory: "4Gi", DedicatedCpus: cpus})
		}
	})
}

func (c *cluster) evacuationOfA() droverv1.Evacuation {
	c.drain(nil, "a")
	job, _ := c.state.Get(state.KindDrain, "a").(object.Job)
	return job.GetStatus().GetEvacuation()
}

func TestADrainGoesByNodesAndNotByTheirSum(t *testing.T) {
	const full, impossible = droverv1.Evacuation_EVACUATION_FULL, droverv1.Evacuation_EVACUATION_IMPOSSIBLE
	for _, test := range []struct {
		guests []int
		hosts  [][]int
		want   droverv1.Evacuation
	}{
		{[]int{4, 4, 4}, [][]int{{6, 6}}, impossible},
		{[]int{5, 4, 3}, [][]int{{6, 6}}, droverv1.Evacuation_EVACUATION_UNDECIDED},
		{[]int{3, 3, 4}, [][]int{{4, 6}}, full},
		{[]int{4, 4, 3, 3, 2}, [][]int{{6, 6}, {4}}, full},
		{[]int{2, 2, 3, 3, 4, 4}, [][]int{{3, 3}, {6, 6}}, full},
	} {
		t.Run(fmt.Sprint(test.guests, " onto ", test.hosts), func(t *testing.T) {
			c := twoNodes(t, 1+len(test.hosts))
			c.withDedicated("a", 20)
			for i, nodes := range test.hosts {
				c.withDedicated(string(rune('b'+i)), nodes...)
			}
			for i, vcpus := range test.guests {
				c.runSized("a", fmt.Sprint("db", i), vcpus, "512Mi", dedicated)
			}
			if got := c.evacuationOfA(); got != test.want {
				t.Fatalf("the evacuation is %s, want %s", got, test.want)
			}
			if test.want == full {
				c.cooperate()
				c.drainIs("Succeeded", "")
			}
		})
	}
}

func TestADrainDoesNotCountOnIdleHugePages(t *testing.T) {
	c := twoNodes(t, 2)
	c.refresh("a", func(h *droverv1.HostStatus) { h.Topology = nil })
	c.run("x", "5Gi", "", "a")
	c.run("y", "5Gi", "", "a")
	if got := c.evacuationOfA(); got != droverv1.Evacuation_EVACUATION_IMPOSSIBLE {
		t.Errorf("the evacuation of 10Gi onto 8Gi and 4Gi of pages is %s", got)
	}
}

func TestAGuestReservesItsHugePagesWhateverItRequests(t *testing.T) {
	c := twoNodes(t, 1)
	c.runSized("a", "paged", 1, "2Gi", inPages, "resources: {requests: {memory: 1Gi}}")
	c.reserved("2Gi")
}

func TestAGuestHasNoMoreVCPUsThanItsHostShares(t *testing.T) {
	c := twoNodes(t, 1)
	c.ok(c.apply(sized("wide", 5, "1Gi")))
	c.waitsAs("wide", "CPUs")
	c.runManifest("web", growing(4, "1Gi"), "a")
	c.ok(c.apply(growing(5, "1Gi")))
	c.plugWaits("only 4 real CPUs")
}

func TestIdleHugePagesAreNotGivenToOrdinaryVMs(t *testing.T) {
	c := twoNodes(t, 1)
	c.run("plain", "7Gi", "", "a")
	c.ok(c.apply(vm("more", "2Gi", "")))
	c.waitsAs("more", "memory")
	c.runSized("a", "paged", 1, "2Gi", inPages)
	c.is("more", "Pending")
}

func TestADeviceIsGivenByItsVendorNearTheGuestAndOnce(t *testing.T) {
	c := twoNodes(t, 1)
	c.runSized("a", "filler", 4, "1Gi", dedicated)
	c.runSized("a", "near", 1, "1Gi", dedicated, withGPU)
	c.pinnedTo("near", "1[12] 0000:81:00.0")
	c.runSized("a", "by-address", 1, "1Gi", `pciDevices: ["0000:01:00.0"]`+onA)
	c.ok(c.apply(sized("third", 1, "1Gi", withGPU)))
	c.waitsAs("third", "PCI device")
	c.stop("near")
	c.is("third", "Pending")
	c.sees("near", domainStopped)
	c.pinnedTo("third", "0000:81:00.0")
	c.pinnedTo("near", "")
}

func TestPreemptionMakesRoomInANodeAndHoldsIt(t *testing.T) {
	c := twoNodes(t, 1)
	c.runSized("a", "dear", 4, "1Gi", dedicated, high)
	c.runSized("a", "x", 2, "1Gi", dedicated, low)
	c.runSized("a", "y", 2, "1Gi", dedicated, low)
	c.ok(c.apply(sized("boss", 4, "1Gi", dedicated, high)))
	c.doing("x stops, y stops")
	c.sees("x", domainStopped)
	c.is("x", "Pending")
	c.sees("y", domainStopped)
	c.pinnedTo("boss", "1[12 13 14 15]")
}

func TestACloneGetsNoDevice(t *testing.T) {
	c := twoNodes(t, 1)
	c.refresh("a", func(h *droverv1.HostStatus) { h.Pools = withPools(t).facts["a"].GetPools() })
	c.runSized("a", "web", 1, "1Gi", withGPU, oneDisk)
	c.does(`clone {name: "twin"}`)
	if twin := c.state.VM("twin").GetSpec(); twin == nil || len(twin.GetPciDevices()) > 0 {
		t.Errorf("the clone is {%v}", twin)
	}
}

func TestAGuestFailsOverUnlessItNamesItsDeviceByAddress(t *testing.T) {
	for device, fence := range map[string]string{withGPU: "Fencing", `pciDevices: ["0000:01:00.0"]` + onA: ""} {
		c := twoNodes(t, 2)
		c.pass(time.Minute)
		c.runSized("a", "web", 1, "1Gi", ha, device)
		c.silence("a")
		c.pass(time.Hour)
		c.fenceIs("a", fence)
		if fence != "" {
			c.tried("a", nil)
			c.is("web", "Starting on b")
			c.pinnedTo("web", "0000:01:00.0")
		}
	}
}
