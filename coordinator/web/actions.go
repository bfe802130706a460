package web

import (
	"context"
	"net/http"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// mayAct decides only which buttons are drawn. The cluster enforces the role.
func (d *Dashboard) mayAct() bool { return d.user.Role == pki.Operator || d.user.Role == pki.Admin }

// action makes one call about the object that the path names, and returns the page to show next.
type action func(ctx context.Context, name string, r *http.Request) (page string, err error)

func (d *Dashboard) act(do action) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := r.ParseForm(); err != nil {
			d.fail(w, r, apierror.New(apierror.Invalid, "the form: %v", err))
			return
		}
		page, err := do(r.Context(), r.PathValue("name"), r)
		if err != nil {
			d.fail(w, r, err)
			return
		}
		http.Redirect(w, r, d.link(page), http.StatusSeeOther)
	})
}

func (d *Dashboard) migrate(ctx context.Context, vm string, r *http.Request) (string, error) {
	_, err := d.client.VMs.Migrate(ctx, &droverv1.MigrateRequest{Vm: vm, Target: r.PostForm.Get("target")})
	return "/migrations", err
}

func (d *Dashboard) cancelMigration(ctx context.Context, name string, _ *http.Request) (string, error) {
	_, err := d.client.Migrations.Cancel(ctx, &droverv1.CancelRequest{Migration: name})
	return "/migrations", err
}

// drain allows only the stops that the user has seen in the plan.
func (d *Dashboard) drain(ctx context.Context, host string, r *http.Request) (string, error) {
	_, err := d.client.Maintenance.Drain(ctx, &droverv1.DrainRequest{
		Hosts: []string{host}, Spec: &droverv1.DrainSpec{ConfirmedStops: r.PostForm["stop"]},
	})
	return "/drains", err
}

func (d *Dashboard) cancelDrain(ctx context.Context, host string, _ *http.Request) (string, error) {
	_, err := d.client.Maintenance.CancelJob(ctx, &droverv1.CancelJobRequest{Job: &droverv1.CancelJobRequest_Drain{Drain: host}})
	return "/drains", err
}

func (d *Dashboard) cancelMaintenance(ctx context.Context, name string, _ *http.Request) (string, error) {
	_, err := d.client.Maintenance.CancelJob(ctx, &droverv1.CancelJobRequest{Job: &droverv1.CancelJobRequest_Maintenance{Maintenance: name}})
	return "/drains", err
}

func (d *Dashboard) uncordon(ctx context.Context, host string, _ *http.Request) (string, error) {
	_, err := d.client.Hosts.Uncordon(ctx, &droverv1.UncordonRequest{Host: host})
	return "/hosts/" + host, err
}
