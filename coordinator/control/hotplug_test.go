package control_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/hotplug"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/hardware"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	plugged    = droverv1.OperationOutcome_OPERATION_OUTCOME_SUCCEEDED
	notPlugged = droverv1.OperationOutcome_OPERATION_OUTCOME_FAILED
	unanswered = droverv1.OperationOutcome_OPERATION_OUTCOME_UNKNOWN

	roomy = "maxVcpus: 8, maxMemory: 8Gi"
)

// growing returns a manifest of web that reserves exactly its memory.
func growing(vcpus int, memory string, more ...string) string {
	return sized("web", vcpus, memory, append(more, roomy, "resources: {requests: {memory: "+memory+"}}")...)
}

func withGrowingWeb(t *testing.T, sizes ...string) *cluster {
	c := ranked(t, sizes...)
	c.runManifest("web", growing(1, "1Gi"), "a")
	return c
}

func (c *cluster) plugEnds(name string, outcome droverv1.OperationOutcome) {
	c.Helper()
	id := c.state.VM(name).GetStatus().GetOperation().GetId()
	c.observes(name, &nodev1.Observation{OperationResult: &droverv1.OperationResult{Id: id, Outcome: outcome}})
}

// plugging checks the change that web's host is told to make, or that there is none.
func (c *cluster) plugging(want string) {
	c.Helper()
	got, status := "", c.state.VM("web").GetStatus()
	for _, a := range control.Assignments(c.state, status.GetHost()).GetVms() {
		if a.GetVm() == "web" && a.GetPlugged() != nil {
			got = hardware.Describe(a.GetOperation().GetAction().GetHotPlug())
		}
	}
	if !strings.HasPrefix(got, want) || want == "" && got != "" {
		c.Fatalf("its host is plugging in %q (%v), want %q", got, status.GetHotPlug(), want)
	}
}

func (c *cluster) plugs(want string) {
	c.Helper()
	c.plugging(want)
	c.plugEnds("web", plugged)
}

func (c *cluster) plugWaits(phrase string) {
	c.Helper()
	c.plugging("")
	if plug := c.state.VM("web").GetStatus().GetHotPlug(); !strings.Contains(plug.GetMessage(), phrase) {
		c.Fatalf("the hot-plug is %v, want %q", plug, phrase)
	}
}

// restartDue checks that web has no hot-plug left, and which of its fields wait for a restart.
func (c *cluster) restartDue(want ...string) {
	c.Helper()
	shown, _ := c.state.Present(c.state.VM("web")).(*droverv1.VirtualMachine)
	if status := shown.GetStatus(); status.GetHotPlug() != nil || !slices.Equal(status.GetRestartDue(), want) {
		c.Fatalf("it has the hot-plug %v and a restart due for %v, want one for %v", status.GetHotPlug(), status.GetRestartDue(), want)
	}
}

func (c *cluster) restartWeb() error {
	_, err := call(c, hotplug.Restart, &droverv1.RestartRequest{Vm: "web"})
	return err
}

func TestAGuestGrowsInPlaceWithItsRoomReservedFirst(t *testing.T) {
	c := withGrowingWeb(t, "8Gi", "8Gi")
	c.warns(growing(2, "2Gi", "interfaces: [{network: lan}]"), "")
	c.reserved("2Gi 0")
	_, err := c.migrate("web", "b")
	if err == nil {
		t.Error("it migrates during a hot-plug")
	}
	c.plugs("2 vCPUs")
	c.plugs("2Gi of memory")
	c.plugs("the interface")
	c.restartDue()
	c.move("web", "b")
	c.reserved("0 2Gi")
}

func TestAGuestMovesFirstIfItsHostHasNoRoom(t *testing.T) {
	c := withGrowingWeb(t, "2Gi", "4Gi")
	c.warns(growing(1, "3Gi"), "")
	c.plugWaits("it has 1Gi of memory free and the VM needs 2Gi more; it is migrating to b first")
	c.reserved("1Gi 3Gi")
	c.ends("web", false)
	c.doing("web>b")
	c.ends("web", true)
	c.plugs("3Gi of memory")
	c.restartDue()
	c.reserved("0 3Gi")
}

func TestAHotPlugGivesUpOnceItsMigrationsHaveFailed(t *testing.T) {
	c := withGrowingWeb(t, "2Gi", "4Gi")
	c.ok(c.apply(growing(1, "3Gi")))
	for i := 0; i < 20 && c.state.VM("web").GetStatus().GetMigration() != ""; i++ {
		c.ends("web", false)
	}
	c.told("its migrations have failed")
	c.restartDue("memory", "resources")
	c.reserved("1Gi 0")
}

func TestAHotPlugWaitsForRoom(t *testing.T) {
	c := withGrowingWeb(t, "4Gi", "1Gi")
	c.run("other", "3Gi", "", "a")
	c.ok(c.apply(growing(1, "2Gi")))
	c.plugWaits("it waits for room on any host")
	c.stop("other")
	c.sees("other", domainStopped)
	c.plugs("2Gi of memory")
	c.restartDue()
}

func TestAHotPlugKeepsToTheClustersEvictionStrategy(t *testing.T) {
	c := withGrowingWeb(t, "2Gi", "4Gi")
	c.configure("evictionPolicy: {evictionStrategy: Restart}")
	c.ok(c.apply(growing(1, "3Gi")))
	c.plugWaits("its eviction strategy allows no migration")
}

func TestAHotPlugLeavesTheRoomThatIsBeingMadeForAnother(t *testing.T) {
	c := withGrowingWeb(t, "4Gi")
	c.run("victim", "2Gi", low, "a")
	c.ok(c.apply(vm("boss", "3Gi", high)))
	c.doing("victim stops")
	c.ok(c.apply(growing(1, "2Gi")))
	c.plugWaits("room is being made on it for boss")
	c.sees("victim", domainStopped)
	c.is("boss", "Starting on a")
}

func TestAFailedHotPlugGivesItsRoomBackAndWaitsForARestart(t *testing.T) {
	c := withGrowingWeb(t, "4Gi")
	c.ok(c.apply(growing(1, "3Gi"), vm("other", "2Gi", "powerState: Stopped")))
	c.start("other")
	c.is("other", "Pending")
	c.plugEnds("web", notPlugged)
	c.is("other", "Starting on a")
	c.restartDue("memory", "resources")
	c.warns(growing(1, "3Gi"), "drover restart")
	c.restartDue("memory", "resources")
}

func TestAHotPlugOfUnknownOutcomeIsTriedAgain(t *testing.T) {
	c := withGrowingWeb(t, "4Gi")
	c.ok(c.apply(growing(1, "2Gi")))
	c.plugEnds("web", unanswered)
	c.reserved("2Gi")
	c.pass(3 * time.Minute)
	c.plugs("2Gi of memory")
	c.restartDue()

	c.ok(c.apply(growing(1, "3Gi")))
	for range 3 {
		c.plugging("3Gi of memory")
		c.plugEnds("web", unanswered)
	}
	c.told("cannot give it 3Gi of memory while it runs, as a has not answered")
	c.restartDue("memory", "resources")
	c.reserved("3Gi") // the guest may have it
	c.ok(c.apply(growing(2, "3Gi")))
	c.plugs("2 vCPUs")
	c.reserved("3Gi")

	c.finds("web", droverv1.ConditionType_CONDITION_TYPE_DEVICE_CHANGED)
	c.ok(c.apply(growing(2, "3Gi")))
	c.plugs("3Gi of memory")
	c.restartDue()
	if left := c.state.VM("web").GetStatus().GetMaybePlugged(); len(left) > 0 {
		t.Errorf("it may still have %v", left)
	}
}

func TestAHotPlugNeverGoesToAnOlderAgent(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("web", "1Gi", "", "a")
	c.refresh("b", func(h *droverv1.HostStatus) { h.Networks = append(h.Networks, "dmz") })
	c.downgrade("b")
	c.ok(c.apply(vm("web", "1Gi", "interfaces: [{network: dmz}]")))
	c.plugWaits("it waits for the agent of b to be upgraded")
	c.move("web", "b")
	c.told("whose agent is too old")
	c.restartDue("interfaces")
}

func TestAHotPlugIsCancelledOrWithdrawnExceptForWhatHasBegun(t *testing.T) {
	c := withGrowingWeb(t, "4Gi")
	c.ok(c.apply(growing(2, "2Gi")))
	c.ok(c.cancelWork("web"))
	c.plugs("2 vCPUs")
	c.restartDue("memory", "resources")

	c = withGrowingWeb(t, "2Gi")
	c.ok(c.apply(growing(1, "4Gi")))
	c.plugWaits("it waits for room")
	c.warns(growing(1, "1Gi"), "")
	c.restartDue()

	c = withGrowingWeb(t, "2Gi", "4Gi")
	c.ok(c.apply(growing(1, "4Gi")))
	c.ok(c.apply(growing(1, "1Gi")))
	c.ends("web", true)
	c.restartDue()
	c.reserved("0 1Gi")
}

func TestMoreVCPUsLeaveTheRequestForMemoryAlone(t *testing.T) {
	c := withGrowingWeb(t, "4Gi")
	c.ok(c.apply(growing(2, "3Gi")))
	c.plugs("2 vCPUs")
	c.plugEnds("web", notPlugged)
	c.reserved("1Gi")

	c.ok(c.apply(growing(3, "256Mi")))
	c.plugs("3 vCPUs")
	c.reserved("1Gi") // which the guest still has
}

func TestADedicatedGuestKeepsItsCPUsAsItGrows(t *testing.T) {
	c := twoNodes(t, 2)
	c.runSized("a", "web", 1, "1Gi", dedicated, inPages, roomy)
	c.runSized("a", "other", 1, "1Gi", dedicated)
	c.ok(c.apply(sized("web", 3, "2Gi", dedicated, inPages, roomy)))
	c.pinnedTo("web", "0[2 4 5]")
	c.plugs("3 vCPUs")
	c.plugs("2Gi of memory")

	c.ok(c.apply(sized("web", 4, "2Gi", dedicated, inPages, roomy)))
	c.plugWaits("its node 0 has 0 dedicated CPUs free (1 needed); it is migrating to b first")
	c.ends("web", true)
	c.pinnedTo("web", "0[2 3 4 5]")
	c.plugEnds("web", notPlugged)
	c.pinnedTo("web", "0[2 3 4]")
}

func TestAnotherFlavorIsPluggedIn(t *testing.T) {
	c := ranked(t, "8Gi")
	c.ok(c.apply(setting("Flavor", "s", "vcpus: 1, memory: 1Gi"), setting("Flavor", "m", "vcpus: 2, memory: 2Gi")))
	c.runManifest("web", setting("VirtualMachine", "web", "flavor: s, "+roomy), "a")
	c.warns(setting("VirtualMachine", "web", "flavor: m, "+roomy), "")
	c.plugs("2 vCPUs")
	c.plugs("2Gi of memory")
	c.restartDue()

	c.ok(c.apply(setting("Flavor", "m", "vcpus: 4, memory: 2Gi")))
	c.restartDue("vcpus")
}

func TestWhatCannotBeChangedLiveWaitsForARestart(t *testing.T) {
	for manifest, phrase := range map[string]string{
		sized("web", 9, "1Gi", "maxVcpus: 9"):    "it booted with room for 8 vCPUs",
		sized("web", 1, "9Gi", "maxMemory: 9Gi"): "it booted with room for 8Gi of memory",
		growing(1, "1100Mi"):                     "its memory grows in steps of 128Mi",
		growing(1, "512Mi"):                      "(memory and resources)",
		growing(1, "1Gi", "display: VNC"):        "(display)",
	} {
		c := withGrowingWeb(t, "16Gi")
		c.warns(manifest, phrase)
		c.plugging("")
		c.ok(c.restartWeb())
		c.sees("web", domainStopped)
		c.is("web", "Starting on a")
		c.restartDue()
	}
}

func TestAnUnchangedManifestDoesNothing(t *testing.T) {
	c := withGrowingWeb(t, "4Gi")
	withNIC := growing(1, "1Gi", "interfaces: [{network: lan}]")
	c.downgrade("a") // as the first release left it pending
	c.warns(withNIC, "drover restart")
	c.refresh("a", func(h *droverv1.HostStatus) { h.Level = 3 })
	version := c.state.VM("web").GetMetadata().GetResourceVersion()
	c.ok(c.apply(withNIC))
	if got := c.state.VM("web"); got.GetMetadata().GetResourceVersion() != version {
		t.Errorf("it has become %v", got)
	}
	c.ok(c.apply(growing(2, "1Gi", "interfaces: [{network: lan}]")))
	c.plugs("2 vCPUs")
	c.restartDue("interfaces")
}

func TestAPausedGuestIsChangedOnceItRuns(t *testing.T) {
	c := withGrowingWeb(t, "4Gi")
	c.finds("web", vmctl.Paused)
	c.ok(c.apply(growing(2, "1Gi")))
	c.plugWaits("Paused")
	c.finds("web")
	c.plugs("2 vCPUs")
}

func TestTheLimitsOnRatesAreChangedLive(t *testing.T) {
	c := withDisks(t, "disks: [{pool: shared, volume: v}], interfaces: [{network: lan}]")
	const limited = "disks: [{pool: shared, volume: v, limits: {iops: 9}}], interfaces: [{network: lan, limits: {inbound: 1Mi}}]"
	c.warns(vm("web", "1Gi", limited), "")
	c.plugs("the interface")
	c.plugs("new limits on shared/v")
	c.restartDue()
}

func TestARestartIsRefusedUnlessTheVMCouldStartAgain(t *testing.T) {
	c := twoNodes(t, 2)
	c.runSized("a", "web", 8, "4Gi", dedicated, inPages, "numa: {nodes: 2}")
	c.begin("web", "b")
	c.refused(c.restartWeb(), apierror.WrongPhase, "cannot restart web")
	c.ends("web", false)
	c.runSized("b", "other", 1, "1Gi", dedicated)

	c.ok(c.apply(sized("web", 8, "4Gi", dedicated)))
	c.refused(c.restartWeb(), apierror.NoFeasibleHost, "no host could start it again: the rule numa")
	c.ok(c.apply(sized("web", 8, "2Gi", dedicated, "numa: {nodes: 2}")))
	c.ok(c.restartWeb()) // only its own CPUs will do
	c.refused(c.restartWeb(), apierror.WrongPhase, "cannot restart web")
	c.sees("web", domainStopped)
	c.is("web", "Starting on a")
}

func TestAGuestWithATopologyGrowsByWholeSockets(t *testing.T) {
	const rest = "maxVcpus: 4, cpu: {topology: {sockets: 1, cores: 2, threads: 1}, dedicated: true}, hugePages: 2Mi, display: VNC, " +
		"tpm: true, boot: {firmware: UEFI, secureBoot: true}, disks: [{pool: shared, volume: v}]"
	c := twoNodes(t, 1)
	c.refresh("a", suitsWindows)
	c.runSized("a", "web", 2, "1Gi", rest)
	c.warns(sized("web", 4, "1Gi", rest), "")
	c.plugs("4 vCPUs")
	c.restartDue()
	c.pinnedTo("web", "0[2 3 4 5]")
	if topology := object.CPUTopology(c.state.Hardware(c.state.VM("web"))); topology.GetSockets() != 2 {
		t.Errorf("it has %v", topology)
	}
}
