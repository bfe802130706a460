package inprocess_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/agent/converge"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/integration/inprocess"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestEveryMigrationKeepsAForecastWithAReading(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		web := c.Boot("web")
		time.Sleep(2 * time.Second)
		source := web.RunsOn()
		plan, err := c.Admin.Maintenance.Drain(c.Context(), &droverv1.DrainRequest{Hosts: []string{source.Name}, DryRun: true})
		c.Check(err)
		expect(c, "the drain has a time", plan.GetPlan().GetDuration().AsDuration() > 0, true)
		c.Check(source.Drain(c.Context(), false))
		c.Await("web has left", func() bool { return web.Stored().GetStatus().GetHost() != source.Name })
		c.AwaitRest()
		migrations, err := client.All[*droverv1.Migration](c.Context(), c.Admin)
		c.Check(err)
		e := migrations[0].GetStatus().GetEstimate()
		if e.GetReading().GetUsedBytes() == 0 || e.GetDuration() == nil || e.GetDowntimeRange() == nil {
			c.Fatalf("the drain's migration keeps the forecast %v", e)
		}
	})
}

func TestTheMoveOfAStoppedVMIsForecastFromItsDisks(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db", inprocess.LocalDisk)
		c.Check(db.Stop(c.Context()))
		db.AwaitPhase(stopped)
		response, err := c.Admin.VMs.Migrate(c.Context(), &droverv1.MigrateRequest{Vm: "db", DryRun: true})
		c.Check(err)
		e := response.GetMigration().GetStatus().GetEstimate()
		if _, measured := e.GetReading().GetDiskBytes()[inprocess.LocalPool]; !measured || e.GetDuration() == nil || e.GetDowntime() != nil {
			c.Fatalf("the forecast is %v", e)
		}
	})
}

func TestEveryCallerRefusesAMoveThatWouldPauseAGuestTooLong(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db", func(spec *droverv1.VirtualMachineSpec) { spec.MaxPause = durationpb.New(300 * time.Millisecond) })
		source := db.RunsOn()
		c.Await("db has been read", func() bool { return db.Stored().GetStatus().GetReading() != nil })
		revision := c.Status().GetRevision()
		time.Sleep(15 * time.Minute)
		expect(c, "the revision after many equal readings", c.Status().GetRevision(), revision)

		db.SetBusy(true)
		var why string
		c.Await("explain rejects every host", func() bool {
			answer, err := c.Admin.VMs.Explain(c.Context(), &droverv1.ExplainRequest{Vm: "db"})
			for _, rejection := range answer.GetExplanation().GetRejected() {
				if rejection.GetHost() != source.Name {
					why = rejection.GetReasons()[0].GetMessage()
				}
			}
			return err == nil && answer.GetExplanation().GetFeasible() == nil
		})
		expect(c, "the reason has the limit: "+why, strings.Contains(why, "it bears 300ms"), true)
		for _, dryRun := range []bool{true, false} {
			_, err := c.Admin.VMs.Migrate(c.Context(), &droverv1.MigrateRequest{Vm: "db", DryRun: dryRun})
			expect(c, "migrate gives that reason", apierror.Reason(err) == apierror.NoFeasibleHost && strings.Contains(err.Error(), why), true)
		}
		drain, err := c.Admin.Maintenance.Drain(c.Context(), &droverv1.DrainRequest{Hosts: []string{source.Name}, DryRun: true})
		c.Check(err)
		step := drain.GetPlan().GetSteps()[0]
		expect(c, "a drain's action", step.GetAction(), droverv1.Action_ACTION_BLOCKED)
		expect(c, "it gives that reason", strings.Contains(step.GetReason(), why), true)

		// A request does not have to wait for the next reading.
		db.SetBusy(false)
		response, err := c.Admin.VMs.Migrate(c.Context(), &droverv1.MigrateRequest{Vm: "db"})
		c.Check(err)
		expect(c, "the downtime allowed", response.GetMigration().GetStatus().GetSettings().GetMaxDowntime().AsDuration(), 173*time.Millisecond)
		c.AwaitRest()
		expectUndisturbed(c, db, c.Host(response.GetMigration().GetStatus().GetTarget()))
	})
}

// A coordinator may not import the agent, so package forecast repeats how that steers. This has the real Pilot steer a guest that always
// has the same amount left, and compares how and when the copying ends.
func TestTheForecastSteersAsTheAgentDoes(t *testing.T) {
	const (
		rate, memory = 112 << 20, 1 << 30 // the link that is assumed
		tick         = 10 * time.Millisecond
	)
	for _, c := range []struct {
		hot      uint64
		postCopy bool
	}{{2 << 20, false}, {20 << 20, false}, {50 << 20, false}, {70 << 20, false}, {70 << 20, true}, {600 << 20, true}} {
		settings := &droverv1.MigrationSettings{
			MaxDowntime: durationpb.New(500 * time.Millisecond), AllowPostCopy: &c.postCopy,
			StallTimeout: durationpb.New(time.Minute), CompletionTimeout: durationpb.New(time.Hour),
		}
		pilot, sample := converge.NewPilot(settings), converge.Sample{Memory: converge.Bytes{Total: memory, Remaining: memory}, Pass: 1}
		var ending droverv1.Ending
		var now, allowed time.Duration
		for ending == 0 {
			now += tick
			sample.Memory.Sent += rate / 100
			sample.Memory.Remaining -= min(rate/100, sample.Memory.Remaining)
			fits := uint64(rate * allowed.Seconds())
			if sample.Memory.Remaining <= fits {
				sample.Memory.Remaining = c.hot
				sample.Pass++
			}
			var order converge.Order
			if now%(200*time.Millisecond) == 0 {
				// The Pilot judges a pass by its first sample. Giving it the size of the pass keeps the timing of samples out of the test.
				seen := sample
				seen.Memory.Remaining = max(seen.Memory.Remaining, c.hot)
				pilot.Observe(seen, now)
				order = pilot.Steer()
			}
			allowed = max(allowed, order.Downtime)
			switch {
			case sample.Pass > 1 && c.hot <= fits:
				ending = forecast.Converges
			case order.PostCopy:
				ending = forecast.PostCopy
			case order.GiveUp != "":
				ending = forecast.Stuck
			}
		}
		reading := &droverv1.Reading{UsedBytes: new(uint64(memory)), Written: []*droverv1.Written{
			{Within: durationpb.New(time.Millisecond), Bytes: c.hot}, {Within: durationpb.New(time.Second), Bytes: c.hot},
		}}
		e := forecast.Learn(state.New()).Estimate(forecast.Move{
			Source: &state.Host{Name: "a"}, Target: &state.Host{Name: "b"}, Memory: memory, Settings: settings, Reading: reading,
		})
		const besideCopying = 1.24
		took := besideCopying + now.Seconds() + float64(c.hot)/rate
		if e.GetEnding() != ending || ending != forecast.Stuck && math.Abs(e.GetDuration().AsDuration().Seconds()/took-1) > 0.1 {
			t.Errorf("%+v: the agent gives %s after %.1f s, and the forecast %s after %s", c, ending, took, e.GetEnding(), e.GetDuration())
		}
	}
}
