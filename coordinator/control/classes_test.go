package control_test

import (
	"fmt"
	"testing"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func priorityClass(name string, value int, isDefault bool) string {
	return fmt.Sprintf("{apiVersion: drover/v1, kind: PriorityClass, metadata: {name: %s}, spec: {value: %d, globalDefault: %t}}",
		name, value, isDefault)
}

func TestTheDefaultClassRanksTheVMsThatNameNone(t *testing.T) {
	c := newCluster(t)
	c.ok(c.apply(priorityClass("batch", 10, false), priorityClass("usual", 100, true),
		vm("plain", "1Gi", ""), vm("low", "1Gi", "priorityClassName: batch")))
	ranks := func(plain int32) {
		t.Helper()
		if got, low := c.state.Class(c.state.VM("plain")).GetValue(), c.state.Class(c.state.VM("low")).GetValue(); got != plain || low != 10 {
			t.Errorf("the priorities are %d and %d, want %d and 10", got, low, plain)
		}
	}
	ranks(100)

	c.refused(c.apply(priorityClass("rival", 5, true)), apierror.Invalid, "the class usual is the default already")
	c.ok(c.apply(priorityClass("rival", 5, true), priorityClass("usual", 100, false)))
	ranks(5)

	// A client of the first release cannot see the field, so it does not clear it.
	request := c.request(priorityClass("rival", 6, false))
	request.Level = 0
	_, err := call(c, control.Apply, request)
	c.ok(err)
	ranks(6)

	_, err = call(c, control.Delete, &droverv1.DeleteRequest{Kind: state.KindClass, Name: "rival"})
	c.ok(err)
	ranks(0)
}

func TestTheDefaultClassDoesNotLiftAGroupAboveItsLimit(t *testing.T) {
	c := newCluster(t)
	for limit, want := range map[int]int32{99: 0, 100: 100} {
		c.ok(c.apply(priorityClass("usual", 100, true), vm("web", "1Gi", "group: shop"),
			fmt.Sprintf("{apiVersion: drover/v1, kind: VMGroup, metadata: {name: shop}, spec: {allowed: {maxPriority: %d}}}", limit)))
		if got := c.state.Class(c.state.VM("web")).GetValue(); got != want {
			t.Errorf("with a limit of %d, the priority is %d, want %d", limit, got, want)
		}
	}
}

func TestADefaultClassWaitsForTheUpgrade(t *testing.T) {
	if firstRelease(t).apply(priorityClass("usual", 100, true)) == nil {
		t.Error("the class was accepted, and the cluster cannot store that it is the default")
	}
}

func TestHyperShiftsClassesAreAnsweredWithDroversNames(t *testing.T) {
	c := newCluster(t)
	for theirs, ours := range map[string]string{
		"operator": "system-operator", "etcd": "system-datastore", "api-critical": "api-critical", "control-plane": "control-plane",
	} {
		c.refused(c.apply(vm("web", "1Gi", "priorityClassName: hypershift-"+theirs)), apierror.Invalid, "HyperShift's is "+ours)
		c.ok(c.apply(vm("web", "1Gi", "priorityClassName: "+ours)))
	}
}

// The request was made from a ClusterConfig that another client has changed since.
func TestAnEvictionPolicyAloneChangesNoOtherSetting(t *testing.T) {
	c := newCluster(t)
	request := c.request(`{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default, resourceVersion: 1},
		spec: {balance: Spread, evictionPolicy: {evictionStrategy: Restart}}}`)
	request.EvictionPolicyOnly = true
	c.ok(c.apply(`{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default, labels: {a: b}},
		spec: {balance: Pack, evictionPolicy: {maxMigrationAttemptsPerVM: 5}}}`))
	_, err := call(c, control.Apply, request)
	c.ok(err)
	config := c.state.Config()
	policy := config.GetSpec().GetEvictionPolicy()
	if config.GetSpec().GetBalance() != droverv1.Balance_BALANCE_PACK || config.GetMetadata().GetLabels()["a"] != "b" ||
		policy.GetEvictionStrategy() != droverv1.EvictionStrategy_EVICTION_STRATEGY_RESTART || policy.GetMaxMigrationAttemptsPerVm() != 3 {
		t.Errorf("got %v", config)
	}
}
