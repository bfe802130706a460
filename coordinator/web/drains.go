package web

import (
	"net/http"
	"slices"

	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type planPage struct {
	Host, Verdict string
	*droverv1.Plan
	// Stops has the VMs that it would shut down.
	Stops []string
}

// planPage asks the leader for the plan, so that it is the one that a drain would begin with.
func (d *Dashboard) planPage(r *http.Request, _ *view) (planPage, error) {
	page := planPage{Host: r.PathValue("name")}
	response, err := d.client.Maintenance.Drain(r.Context(), &droverv1.DrainRequest{Hosts: []string{page.Host}, DryRun: true})
	page.Plan = response.GetPlan()
	page.Verdict = planner.Verdict(response.GetPlan().GetEvacuation())
	for _, step := range response.GetPlan().GetSteps() {
		if object.Stops(step) {
			page.Stops = append(page.Stops, step.GetVm())
		}
	}
	return page, err
}

type drainsPage struct {
	// Maintenances are those under way.
	Maintenances []*droverv1.Maintenance
	Drains       []drain
	Pager        pager
}

type drain struct {
	*droverv1.Drain
	Done               int
	Ended, Unconfirmed bool
}

func (*Dashboard) drainsPage(r *http.Request, p *view) (page drainsPage, _ error) {
	page.Maintenances = slices.Collect(rolling.Active(p.State))
	var ended []drain
	for _, job := range p.drains {
		d := drain{Drain: job, Ended: object.JobEnded(job)}
		for _, step := range object.Steps(job) {
			if step.GetPhase() == droverv1.StepPhase_STEP_PHASE_DONE {
				d.Done++
			}
			d.Unconfirmed = d.Unconfirmed || step.GetPhase() == droverv1.StepPhase_STEP_PHASE_UNCONFIRMED
		}
		if d.Ended {
			ended = append(ended, d)
		} else {
			page.Drains = append(page.Drains, d)
		}
	}
	page.Drains, page.Pager = paged(r, slices.Concat(page.Drains, ended), rowsPerPage/5)
	return page, nil
}
