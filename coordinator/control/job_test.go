package control_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/control"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	jobctl "github.com/drover-kvm/drover/coordinator/control/job"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c *cluster) rebalance() (plan *droverv1.Plan, err error) {
	plan = planner.Rebalance(c.state, nil, nil)
	return plan, c.turn(func(t *txn.Turn) error {
		_, err := jobctl.Rebalance(t, new(droverv1.RebalanceRequest), plan)
		return err
	})
}

func TestARebalanceKeepsToBudgetsAndTriesEachMoveOnce(t *testing.T) {
	c := ranked(t, "4Gi", "4Gi")
	c.ok(c.apply(setting("DisruptionBudget", "db", "selector: {matchLabels: {app: db}}, maxUnavailable: 1")))
	for _, name := range []string{"w", "x", "y", "z"} {
		c.member(name, "")
	}
	_, err := c.rebalance()
	c.ok(err)
	c.doing("w>b")
	_, err = c.rebalance()
	c.refused(err, apierror.WrongPhase, "a rebalance is under way")
	c.ends("w", false)
	c.ends("x", true)
	c.job(state.KindRebalance, "cluster", "Failed", "w was not moved: its migration to b did not succeed")
	_, err = c.rebalance()
	c.ok(err)
	c.doing("y>b")
	if left := c.state.VM("x").GetStatus().GetRebalancedFrom(); fmt.Sprint(left) != "[a]" {
		t.Errorf("x has left %v", left)
	}
}

// crowd has VMs with all kinds of rules, on hosts that are nearly full.
func crowd(t *testing.T, r *rand.Rand) *cluster {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	c := ranked(t, "12Gi", pick("4Gi", "8Gi"), pick("3Gi", "6Gi"), "5Gi")
	for _, host := range []string{"a", "b", "c", "d"} {
		_, err := call(c, hostctl.Label, &droverv1.LabelRequest{Hosts: []string{host}, Set: map[string]string{"zone": pick("1", "2")}})
		c.ok(err)
	}
	c.ok(c.apply(setting("DisruptionBudget", "x", "selector: {matchLabels: {app: x}}, maxUnavailable: "+pick("0", "1", "9"))))
	var ruled []string
	for i := range 4 + r.IntN(6) {
		name, size := fmt.Sprint("vm", i), pick("1Gi", "2Gi", "3Gi")
		c.ok(c.apply(vm(name, size, "evictionStrategy: Restart"+pick("", onA))))
		term := "topologyKey: " + pick("zone", "kubernetes.io/hostname") + ", labelSelector: {matchLabels: {app: " + pick("x", "y") + "}}"
		required := ": {requiredDuringSchedulingIgnoredDuringExecution: [{" + term + "}]}},"
		rules := pick("", "", "", "affinity: {podAffinity"+required, "affinity: {podAntiAffinity"+required,
			"topologySpreadConstraints: [{maxSkew: 1, "+term+"}],")
		rules += " evictionStrategy: " + pick("LiveMigrate", "LiveMigrate", "Relocate", "Restart", "LiveMigrateOnly")
		if c.state.VM(name).GetStatus().GetHost() != "" {
			ruled = append(ruled, strings.Replace(vm(name, size, rules), "}, spec", ", labels: {app: "+pick("x", "y", "z")+"}}, spec", 1))
		} else {
			_, err := call(c, control.Delete, &droverv1.DeleteRequest{Kind: state.KindVM, Name: name})
			c.ok(err)
		}
	}
	c.cooperate()
	c.ok(c.apply(ruled...))
	return c
}

// What carries a plan out judges each step again, and must agree with the planner while nothing else changes.
func TestAnUndisturbedJobMakesTheMigrationsOfItsPlan(t *testing.T) {
	moves := 0
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		c := crowd(t, r)
		plan, err := c.rebalance()
		c.ok(err)
		c.cooperate()
		if seed%4 != 0 {
			c = crowd(t, r)
			response, err := call(c, planAndDrain, &droverv1.DrainRequest{Hosts: []string{"a", "b"}[:1+seed%4/3], Spec: allowStops})
			c.ok(err)
			plan = response.GetPlan()
			c.cooperate()
		}
		for _, step := range plan.GetSteps() {
			if step.GetAction() != droverv1.Action_ACTION_MIGRATE {
				continue
			}
			moves++
			if !c.migrated(step) {
				t.Fatalf("seed %d: it did not do %v\nof %v", seed, step, plan)
			}
		}
		for job := range c.state.ActiveJobs() {
			if phase := spelling.Of(job.GetStatus().GetPhase()); phase != "Blocked" {
				t.Fatalf("seed %d: %s is stuck: %v", seed, object.Describe(job), job)
			}
		}
		c.audit(c.state)
	}
	if moves < 100 {
		t.Errorf("there were only %d moves", moves)
	}
}

func (c *cluster) migrated(step *droverv1.Step) bool {
	for m := range state.All[*droverv1.Migration](c.state) {
		if m.GetSpec().GetVm() == step.GetVm() && m.GetStatus().GetTarget() == step.GetTarget() {
			return true
		}
	}
	return false
}
