package inprocess_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/integration/fleet"
	"github.com/drover-kvm/drover/integration/inprocess"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// halfAHost is a VM with half of a host's CPUs, which reserves next to none of them.
func halfAHost(spec *droverv1.VirtualMachineSpec) {
	spec.Vcpus, spec.Resources = fleet.CPUs/2, &droverv1.ResourceRequirements{Requests: &droverv1.Resources{Cpu: "100m"}}
}

// crowd boots three such VMs on one host, and makes them busy.
func crowd(c *cluster, h *host) {
	var guests []*vm
	for i := range 3 {
		guest := c.Boot(fmt.Sprint("busy", i), halfAHost)
		if guest.RunsOn() != h {
			guest.Migrate(h).AwaitPhase(succeeded)
		}
		guests = append(guests, guest)
	}
	for _, guest := range guests {
		guest.SetLoad(0.4 * fleet.CPUs)
	}
}

func balanceByUsage(c *cluster, interval *durationpb.Duration) {
	config := &droverv1.ClusterConfig{Metadata: &droverv1.ObjectMeta{Name: "default"}, Spec: &droverv1.ClusterConfigSpec{
		EvictionPolicy: new(droverv1.EvictionPolicy), RebalanceInterval: interval,
		Rebalance: &droverv1.RebalanceSpec{By: droverv1.RebalanceBy_REBALANCE_BY_USAGE}, UsageWindow: durationpb.New(5 * time.Minute),
	}}
	_, err := c.Admin.Objects.Apply(c.Context(), &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(config)}})
	c.Check(err)
}

func TestAStarvedHostIsRelievedOnceAndThenNothingIsWritten(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		crowd(c, c.Hosts[0])
		before := c.Events()["Migrated"]
		balanceByUsage(c, durationpb.New(time.Minute))
		c.Await("a guest has moved", func() bool { return c.Events()["Migrated"] > before })
		c.AwaitRest()
		time.Sleep(time.Minute)

		revision := c.Status().GetRevision()
		time.Sleep(20 * time.Minute)
		expect(c, "the revision", c.Status().GetRevision(), revision)
		expect(c, "the migrations", c.Events()["Migrated"], before+1)
	})
}

func TestANewLeaderMovesNothingUntilItHasEnoughSamples(t *testing.T) {
	inprocess.Run(t, threeCoordinators, func(c *cluster) {
		crowd(c, c.Hosts[0])
		balanceByUsage(c, nil)
		plan := func() *droverv1.Plan {
			response, err := c.Admin.Maintenance.Rebalance(c.Context(), &droverv1.RebalanceRequest{DryRun: true})
			c.Check(err)
			return response.GetPlan()
		}
		c.Await("the plan has a move", func() bool { return len(plan().GetSteps()) == 1 })

		c.Leader().Kill()
		time.Sleep(time.Minute)
		if early := plan(); len(early.GetSteps()) > 0 || !strings.Contains(fmt.Sprint(early.GetNotes()), "has yet to be measured") {
			c.Errorf("after a minute, the plan is %v", early)
		}
		time.Sleep(90 * time.Second)
		expect(c, "the steps", len(plan().GetSteps()), 1)
	})
}

func TestPlacementsAndDrainsAvoidAHotHost(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		hot := c.Hosts[0]
		crowd(c, hot)
		balanceByUsage(c, nil)
		time.Sleep(10 * time.Minute)
		// By their reservations, these would soon leave the hot host the emptiest.
		var last *vm
		for i := range 4 {
			last = c.Boot(fmt.Sprint("new", i), func(spec *droverv1.VirtualMachineSpec) { spec.Vcpus = 8 })
			expect(c, last.Name+" is on the hot host", last.RunsOn() == hot, false)
		}
		drain, err := c.Admin.Maintenance.Drain(c.Context(), &droverv1.DrainRequest{Hosts: []string{last.RunsOn().Name}})
		c.Check(err)
		expect(c, "the steps", len(drain.GetPlan().GetSteps()), 2)
		for _, step := range drain.GetPlan().GetSteps() {
			expect(c, step.GetVm()+" goes to the hot host", step.GetTarget() == hot.Name, false)
		}
	})
}
