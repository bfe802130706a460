package control_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/access"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func team(name, spec string) string {
	return fmt.Sprintf("{apiVersion: drover/v1, kind: VMGroup, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// withTeams has the groups shop and bank. The tenant ada is limited to shop.
func withTeams(t *testing.T, shop string) *cluster {
	c := withPools(t)
	c.ok(c.apply(team("shop", shop), team("bank", "")))
	_, err := call(c, access.SetUserGroups, &droverv1.SetUserGroupsRequest{Name: "ada", Groups: []string{"shop"}})
	c.ok(err)
	return c
}

func (c *cluster) asAda(decide func(*txn.Turn) error) error {
	c.Helper()
	return c.turn(func(t *txn.Turn) error {
		t.As(pki.Identity{Role: pki.Tenant, Name: "ada"})
		defer t.As(pki.Identity{})
		return decide(t)
	})
}

func (c *cluster) adaApplies(manifests ...string) error {
	c.Helper()
	return c.asAda(func(t *txn.Turn) error { _, err := control.Apply(t, c.request(manifests...)); return err })
}

func (c *cluster) adaWorks(action string) error {
	c.Helper()
	request := &droverv1.OperateRequest{Vm: "web", Action: new(droverv1.OperationAction)}
	c.ok(prototext.Unmarshal([]byte(action), request.GetAction()))
	return c.asAda(func(t *txn.Turn) error { _, err := vmctl.Work(t, request, nil); return err })
}

// uses checks what counts against the quota of shop, as "VCPUS MEMORY STORAGE".
func (c *cluster) uses(want string) {
	c.Helper()
	used := tenancy.WithUsage(c.state, state.Setting[*droverv1.VMGroup](c.state, "shop")).GetStatus().GetUsed()
	if got := fmt.Sprintf("%d %s %s", used.GetVcpus(), used.GetMemory(), used.GetStorage()); got != want {
		c.Fatalf("shop uses %s, want %s", got, want)
	}
}

func stoppedMember(name, spec string) string {
	return fmt.Sprintf("{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: %s}, spec: {powerState: Stopped, %s}}", name, spec)
}

const smallest = "vcpus: 1, memory: 1Gi, "

func TestAQuotaHoldsWhoeverAsksAndHowever(t *testing.T) {
	c := withTeams(t, "quota: {vcpus: 4, memory: 8Gi, storage: 10Gi}")
	flavor := func(vcpus int) string {
		return fmt.Sprintf("{apiVersion: drover/v1, kind: Flavor, metadata: {name: f}, spec: {vcpus: %d, memory: 1Gi}}", vcpus)
	}
	c.run("web", "1Gi", "group: shop, "+oneDisk, "a")
	c.ok(c.apply(flavor(2), stoppedMember("flavoured", "group: shop, flavor: f")))
	c.ok(c.apply(stoppedMember("other", "group: bank, vcpus: 9, memory: 9Gi")))
	c.uses("3 2Gi 4Gi")

	for phrase, err := range map[string]error{
		"its vCPUs would go from 3 to 5, and it may have 4": c.adaApplies(stoppedMember("new", "vcpus: 2, memory: 1Gi")),
		"vCPUs would go from 3 to 5":                        c.adaApplies(stoppedMember("x", smallest), stoppedMember("y", smallest)),
		"vCPUs would go from 3 to 6":                        c.adaApplies(stoppedMember("x", smallest+"resources: {requests: {cpu: 2500m}}")),
		"vCPUs would go from 3 to 7":                        c.apply(flavor(6)),
		"memory would go from 2Gi to 11Gi":                  c.apply(stoppedMember("other", "group: shop, vcpus: 9, memory: 9Gi")),
		"storage would go from 4Gi to 11Gi":                 c.adaWorks(`grow_disk {disk: "vda" size: "11Gi"}`),
		"storage would go from 4Gi to 12Gi":                 c.adaApplies(vm("web", "1Gi", "disks: [{pool: shared, volume: v, size: 12Gi}]")),
		"storage would go from 4Gi to 13Gi":                 c.adaWorks(`attach_disk {pool: "shared" volume: "more" size: "9Gi"}`),
	} {
		c.refused(err, apierror.Quota, phrase)
	}
	c.uses("3 2Gi 4Gi")

	c.ok(c.adaWorks(growTo8))
	c.uses("3 2Gi 8Gi")
	c.workEnds("web", outcomeSuccess, nil)
	c.refused(c.adaWorks(`clone {name: "copy"}`), apierror.Quota, "storage would go from 8Gi to 16Gi")

	// A quota that is lowered stops nothing, and lets the group shrink.
	response, err := call(c, control.Apply, c.request(team("shop", "quota: {vcpus: 0}")))
	c.ok(err)
	if !strings.Contains(fmt.Sprint(response.GetResults()[0].GetWarnings()), "more vCPUs than its quota") {
		t.Errorf("the warnings are %v", response.GetResults()[0].GetWarnings())
	}
	c.ok(c.adaApplies(stoppedMember("flavoured", "vcpus: 1, memory: 20Gi")))
	c.uses("2 21Gi 8Gi")
}

func TestADiskCountsUntilItIsGoneWhateverItsManifestSays(t *testing.T) {
	c := withTeams(t, "quota: {storage: 100Gi}")
	c.run("web", "1Gi", "group: shop, "+oneDisk, "a")
	c.shutDown()
	c.ok(c.adaApplies(stoppedMember("web", smallest+"disks: [{pool: shared, volume: v}]")))
	c.uses("1 1Gi 4Gi")
	c.does(`move_disk {disk: "vda" pool: "vault"}`)
	c.uses("1 1Gi 4Gi")

	// A disk that was never made leaves nothing.
	c.ok(c.adaApplies(stoppedMember("web", smallest+"disks: [{pool: vault, volume: v}, {pool: shared, volume: w, size: 1Gi}]")))
	c.uses("1 1Gi 5Gi")
	c.ok(c.adaApplies(stoppedMember("web", smallest+"disks: [{pool: vault, volume: v}]")))
	c.uses("1 1Gi 4Gi")

	c.ok(c.adaWorks(`clone {name: "copy"}`))
	c.uses("2 2Gi 8Gi")
	c.workEnds("web", outcomeFailure, nil)
	c.uses("1 1Gi 4Gi")

	c.ok(c.remove(state.KindVM, "web"))
	c.uses("0 0 4Gi")
	c.run("web", "1Gi", "group: shop, disks: [{pool: vault, volume: v, size: 1Mi}]", "a")
	c.uses("1 1Gi 4Gi")
	c.shutDown()
	_, err := call(c, control.Delete, &droverv1.DeleteRequest{Kind: state.KindVM, Name: "web", DeleteDisks: true})
	c.ok(err)
	c.sees("web", domainStopped)
	c.uses("0 0 0")
}

func TestATenantCannotHaveAVolumeThatAnotherTeamHasOrHasLeft(t *testing.T) {
	for name, group := range map[string]string{"another group": "group: bank, ", "no group": ""} {
		t.Run(name, func(t *testing.T) {
			c := withTeams(t, "allowed: {files: [shared/k, shared/v]}")
			c.run("web", "1Gi", "group: shop, disks: [{pool: shared, volume: own, size: 1Gi}], cdroms: [{empty: true}]", "a")
			c.run("ledger", "1Gi", group+oneDisk, "a")
			refused := func() {
				t.Helper()
				for _, err := range []error{
					c.adaApplies(stoppedMember("new", smallest+oneDisk)),
					c.adaApplies(stoppedMember("new", smallest+"cdroms: [{pool: shared, volume: v}]")),
					c.adaApplies(stoppedMember("new", smallest+"boot: {kernel: {pool: shared, volume: k}, initrd: {pool: shared, volume: v}}")),
					c.adaApplies(stoppedMember("new", smallest+"tpm: true, tpmState: {pool: shared, volume: v}")),
					c.adaWorks(`attach_disk {pool: "shared" volume: "v"}`),
					c.adaWorks(`change_disc {pool: "shared" volume: "v"}`),
				} {
					c.refused(err, apierror.Forbidden, "the volume shared/v does not belong to your groups")
				}
			}
			refused()
			c.ok(c.remove(state.KindVM, "ledger"))
			c.sees("ledger", domainStopped)
			refused()

			// It is remembered in a snapshot too.
			var saved strings.Builder
			c.ok(c.state.WriteSnapshot(&saved))
			var err error
			c.state, err = state.ReadSnapshot(strings.NewReader(saved.String()))
			c.ok(err)
			refused()

			response, err := call(c, control.Apply, c.request(stoppedMember("heir", smallest+"group: shop, "+oneDisk)))
			c.ok(err)
			warnings := fmt.Sprint(response.GetResults()[0].GetWarnings())
			if strings.Contains(warnings, "left by the group bank") != (group != "") {
				t.Errorf("an operator who gives it to another group is told %s", warnings)
			}
		})
	}
}

func TestAGroupsMembersGetOnlyWhatItAllows(t *testing.T) {
	c := withTeams(t, "")
	c.ok(c.apply(priorityClass("silver", 10, false), priorityClass("gold", 100, false)))
	adaTries := func(spec string) error { return c.adaApplies(stoppedMember("new", smallest+spec)) }

	// With no lists a tenant gets no toleration, priority or file, and an operator keeps every right.
	c.refused(adaTries("tolerations: [{operator: Exists}]"), apierror.Forbidden, "may not tolerate every taint")
	c.refused(adaTries("priorityClassName: silver"), apierror.Forbidden, "at most 0")
	c.refused(adaTries("cdroms: [{pool: shared, volume: v}]"), apierror.Forbidden, "may not read the volume shared/v")
	c.refused(adaTries("pciDevices: ['10de:20b5']"), apierror.Forbidden, "only an admin")
	c.ok(c.apply(priorityClass("usual", 5, true)))
	c.refused(adaTries("priorityClassName: silver"), apierror.Forbidden, "at most 5")
	given := "priorityClassName: gold, tolerations: [{operator: Exists}], interfaces: [{network: wan}]"
	c.ok(c.apply(stoppedMember("old", smallest+"group: shop, "+given)))

	c.ok(c.apply(team("shop", "allowed: {pools: [shared], networks: [lan], maxPriority: 10, "+
		"tolerations: [{key: gpu, operator: Exists, effect: NoSchedule}, {key: rack, value: a}]}")))
	for spec, phrase := range map[string]string{
		"disks: [{pool: vault, volume: v, size: 1Gi}]": "may not use the pool vault; it may use shared",
		"interfaces: [{network: wan}]":                 "may not use the network wan; it may use lan",
		"priorityClassName: gold":                      "at most 10, and the class gold of VM new has 100",
		"priorityClassName: api-critical":              "at most 10",
		"tolerations: [{key: gpu, operator: Exists}]":  "the taint gpu",
		"tolerations: [{key: rack, operator: Exists}]": "the taint rack",
		"tolerations: [{key: rack, value: b}]":         "the taint rack=b",
	} {
		c.refused(adaTries(spec), apierror.Forbidden, phrase)
		c.refused(c.apply(stoppedMember("new", smallest+"group: shop, "+spec)), apierror.Forbidden, phrase)
	}
	c.ok(adaTries("priorityClassName: silver, tolerations: [{key: gpu, value: a100, effect: NoSchedule}, {key: rack, value: a}]"))
	c.ok(c.adaApplies(stoppedMember("old", "vcpus: 2, memory: 1Gi, "+given)))

	c.run("web", "1Gi", "group: shop, "+oneDisk, "a")
	backUp := func(t *txn.Turn) error {
		_, err := vmctl.CreateBackup(t, &droverv1.CreateBackupRequest{Vm: "web", Pool: "vault"}, "")
		return err
	}
	for _, err := range []error{
		c.adaWorks(`move_disk {disk: "vda" pool: "vault"}`), c.adaWorks(`clone {name: "copy" pool: "vault"}`), c.asAda(backUp),
	} {
		c.refused(err, apierror.Forbidden, "may not use the pool vault")
	}
	c.ok(c.turn(backUp))
}

func TestATenantsRulesBetweenVMsReachOnlyTheirGroup(t *testing.T) {
	c := withTeams(t, "")
	c.run("ledger", "1Gi", "group: bank", "a")
	c.run("vault", "1Gi", "group: bank", "b")
	alone := "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
		"[{labelSelector: {}, topologyKey: kubernetes.io/hostname}]}}"
	c.ok(c.adaApplies(vm("one", "1Gi", alone), vm("two", "1Gi", alone), vm("three", "1Gi", alone)))
	var hosts []string
	for member := range c.state.VMsIn("shop") {
		hosts = append(hosts, member.GetStatus().GetHost())
	}
	slices.Sort(hosts)
	if !slices.Equal(hosts, []string{"", "a", "b"}) {
		t.Errorf("the VMs of shop are on %q", hosts)
	}
	c.run("teller", "1Gi", "group: bank", "a")

	before := c.state.Revision()
	c.ok(c.adaApplies(vm("one", "1Gi", alone)))
	if c.state.Revision() != before {
		t.Error("the same manifest has changed the VM")
	}
}

func TestAnOldClientLeavesAGroupsLimitsAndAnOldClusterRefusesThem(t *testing.T) {
	c := withTeams(t, "quota: {vcpus: 1}")
	request := c.request(team("shop", "availabilityPolicy: HighlyAvailable"))
	request.Level = 0
	_, err := call(c, control.Apply, request)
	c.ok(err)
	c.refused(c.adaApplies(stoppedMember("big", "vcpus: 2, memory: 1Gi")), apierror.Quota, "it may have 1")
	c.refused(c.remove(state.KindGroup, "shop"), apierror.InUse, "user ada")

	old := firstRelease(t)
	old.ok(old.apply(team("shop", "")))
	old.refused(old.apply(team("shop", "quota: {vcpus: 1}")), apierror.WrongPhase, "cannot limit a group until the upgrade")
	_, err = call(old, access.SetUserGroups, &droverv1.SetUserGroupsRequest{Name: "ada", Groups: []string{"shop"}})
	old.refused(err, apierror.WrongPhase, "until the upgrade")
}

func TestWhatIsSaidOfATeamsVMNamesNoOtherTeams(t *testing.T) {
	c := withTeams(t, "")
	c.run("web", "1Gi", "group: shop", "a")
	c.run("ledger", "1Gi", "group: bank", "a")
	c.tries("ledger", "b", stacksFault)
	c.ok(c.apply(stoppedMember("idle", smallest+"group: bank, interfaces: [{network: lan, mac: '52:54:00:00:00:01'}]")))
	_, errRehearsed := c.migrate("web", "b")
	c.refused(errRehearsed, apierror.NoFeasibleHost, "the rehearsal a-b-")
	errMAC := c.adaApplies(stoppedMember("new", smallest+"interfaces: [{network: lan, mac: '52:54:00:00:00:01'}]"))
	c.refused(errMAC, apierror.InUse, "outside your groups")

	c.tries("ledger", "b", noFault)
	c.begin("ledger", "b")
	c.watched(c.endsUnwatched("ledger", true), migration.Died)
	_, errClosed := c.migrate("web", "b")
	c.refused(errClosed, apierror.NoFeasibleHost, "a guest did not survive one")
	if said := fmt.Sprint(errRehearsed, errMAC, errClosed); strings.Contains(said, "ledger") || strings.Contains(said, "idle") {
		t.Errorf("shop is told %s", said)
	}
}

func TestATenantIsNotToldWhoPreemptsWhom(t *testing.T) {
	c := ranked(t, "4Gi")
	c.ok(c.apply(team("shop", ""), team("bank", "priorityClassName: api-critical")))
	c.run("web", "3Gi", "group: shop", "a")
	c.ok(c.apply(vm("ledger", "3Gi", "group: bank")))
	c.told("web: ledger, of higher priority")
	c.told("stopping web")
	for own, other := range map[string]string{"web": "ledger", "ledger": "web"} {
		seen := fmt.Sprint(tenancy.CensorVM(c.state.VM(own)))
		for event := range c.state.Events(0) {
			if event.GetGroup() == c.state.VM(own).GetSpec().GetGroup() {
				seen += fmt.Sprint(tenancy.CensorEvent(event))
			}
		}
		if !strings.Contains(seen, "Preempt") || strings.Contains(seen, other) {
			t.Errorf("the tenants of %s see %s", own, seen)
		}
	}
}

func TestAnOperatorWhoTakesAVMFromItsTenantsIsTold(t *testing.T) {
	c := withTeams(t, "")
	c.ok(c.adaApplies(stoppedMember("web", smallest)))
	response, err := call(c, control.Apply, c.request(stoppedMember("web", smallest)))
	c.ok(err)
	if warnings := fmt.Sprint(response.GetResults()[0].GetWarnings()); !strings.Contains(warnings, "leaves the group shop") {
		t.Errorf("the warnings are %s", warnings)
	}
}

func TestATenantGetsNoFileByARestoreThatApplyWouldRefuse(t *testing.T) {
	c := withTeams(t, "")
	c.run("web", "1Gi", "group: shop, cdroms: [{pool: shared, volume: x}], "+oneDisk, "a")
	manifest := c.backUp("b")
	restore := func(as string) error {
		request := &droverv1.RestoreBackupRequest{Backup: "b", Name: as}
		return c.asAda(func(t *txn.Turn) error {
			_, err := vmctl.RestoreBackup(t.DryRun(true), request, manifest, nil)
			return err
		})
	}
	c.ok(restore("copy")) // web still has the disc that an operator gave it

	c.ok(c.remove(state.KindVM, "web"))
	c.sees("web", domainStopped)
	c.refused(restore("copy"), apierror.Forbidden, "may not read the volume shared/x")
	c.ok(c.apply(team("shop", "allowed: {files: [shared/x]}")))
	c.ok(restore("copy"))
	c.run("ledger", "1Gi", "group: bank, disks: [{pool: shared, volume: x, size: 1Gi}]", "a")
	c.refused(restore("copy"), apierror.Forbidden, "shared/x does not belong to your groups")
}

func TestATenantCannotWriteAFileThatAnotherTeamMayRead(t *testing.T) {
	c := withTeams(t, "allowed: {files: [shared/own]}")
	c.ok(c.apply(team("bank", "allowed: {files: [shared/x, vault/v]}")))
	c.run("web", "1Gi", "group: shop, "+oneDisk, "a")
	for _, err := range []error{
		c.adaApplies(stoppedMember("new", smallest+"disks: [{pool: shared, volume: x, size: 1Gi}]")),
		c.adaWorks(`attach_disk {pool: "shared" volume: "x" size: "1Gi"}`),
		c.adaWorks(`move_disk {disk: "vda" pool: "vault"}`),
	} {
		c.refused(err, apierror.Forbidden, "does not belong to your groups")
	}
	c.ok(c.adaWorks(`attach_disk {pool: "shared" volume: "own" size: "1Gi"}`))
}
