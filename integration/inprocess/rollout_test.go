package inprocess_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/integration/inprocess"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// rollout is a maintenance of one host at a time.
type rollout struct {
	*cluster
	name string
}

func beginRollout(c *cluster, spec *droverv1.MaintenanceSpec) rollout {
	spec.All, spec.MaxHosts, spec.Settle = true, 1, durationpb.New(time.Second)
	response, err := c.Admin.Maintenance.Maintain(c.Context(), &droverv1.MaintainRequest{Spec: spec})
	c.Check(err)
	return rollout{c, response.GetMaintenance().GetMetadata().GetName()}
}

// next waits until a host awaits its work and returns it, or until the maintenance has ended and returns nil.
func (r rollout) next() (due *host, status *droverv1.MaintenanceStatus) {
	r.Await("the maintenance awaits work or has ended", func() bool {
		run, err := client.Get[*droverv1.Maintenance](r.Context(), r.Admin, r.name)
		status = run.GetStatus()
		for _, name := range rolling.HostsIn(run, rolling.AwaitingWork) {
			due = r.Host(name)
		}
		return err == nil && (due != nil || object.Over(run))
	})
	return due, status
}

func (r rollout) done(h *host) {
	_, err := r.Admin.Maintenance.ReportWork(r.Context(), &droverv1.ReportWorkRequest{
		Maintenance: r.name, Host: h.Name, Event: droverv1.WorkEvent_WORK_EVENT_DONE,
	})
	r.Check(err)
}

func (r rollout) expectStopped(wave uint32, phrase string) {
	r.Helper()
	due, status := r.next()
	if due != nil || status.GetPhase() != droverv1.JobPhase_JOB_PHASE_FAILED || status.GetWave() != wave ||
		!strings.Contains(status.GetMessage(), phrase) {
		r.Fatalf("the maintenance is %v, want it to fail after wave %d with %q", status, wave, phrase)
	}
}

func TestAMaintenanceStopsBeforeItsUpgradeStrandsAGuest(t *testing.T) {
	inprocess.Run(t, threeCoordinators, func(c *cluster) {
		db := c.Boot("db")
		run := beginRollout(c, new(droverv1.MaintenanceSpec))
		first, _ := run.next()
		first.Upgrade("8.0.0", "aes")
		run.done(first)
		leader := c.Leader()
		leader.Kill()
		run.expectStopped(1, "like "+first.Name+" would strand db")
		leader.Start()

		answer, err := c.Admin.Planning.WhatIf(c.Context(), &droverv1.WhatIfRequest{UpgradeLike: first.Name})
		c.Check(err)
		expect(c, "what the upgrade took", strings.Join(answer.GetRollout().GetChange().GetLostFeatures(), ","), "aes")
		expect(c, "the guests at risk", len(answer.GetRollout().GetRisks()), 1)

		beginRollout(c, &droverv1.MaintenanceSpec{Resume: true}).expectStopped(0, "would strand db")
		second, _ := beginRollout(c, &droverv1.MaintenanceSpec{Resume: true, AllowStranding: true}).next()
		expect(c, "the maintenance goes on knowingly", second != nil && second != first, true)
		expect(c, "the boots of db", db.Boots(), 1)
	})
}

func TestAnUpgradeThatOnlyBringsWarningsGoesThrough(t *testing.T) {
	inprocess.Run(t, oneCoordinator, func(c *cluster) {
		db := c.Boot("db")
		run := beginRollout(c, new(droverv1.MaintenanceSpec))
		due, status := run.next()
		for ; due != nil; due, status = run.next() {
			expect(c, "the rollout has been checked", status.GetRolloutChecked(), status.GetWave() > 1)
			due.Upgrade("8.0.0")
			run.done(due)
		}
		expect(c, "the maintenance", status.GetPhase(), droverv1.JobPhase_JOB_PHASE_SUCCEEDED)
		expect(c, "the boots of db", db.Boots(), 1)
	})
}
