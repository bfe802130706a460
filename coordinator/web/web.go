// Package web is the dashboard of drover ui.
//
// It runs on the user's machine and calls the API with their certificate, so it can do nothing that they
// cannot. Pages are drawn from a mirror of the cluster, by templates that escape all that they are given.
// A script of a few lines draws a page again when the mirror changes; all else works without it.
package web

import (
	"bytes"
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
)

//go:embed templates static
var files embed.FS

// Dashboard serves one user.
type Dashboard struct {
	client *client.Client
	user   pki.Identity
	token  string
	mirror *mirror
	pages  *template.Template
}

// New returns a dashboard with a token of its own.
func New(c *client.Client, user pki.Identity) *Dashboard {
	d := &Dashboard{client: c, user: user, token: rand.Text(), mirror: newMirror(c)}
	d.pages = template.Must(template.New("").Funcs(d.functions()).ParseFS(files, "templates/*.html"))
	return d
}

// URL returns the address of the first page.
func (d *Dashboard) URL(listener net.Listener) string {
	return "http://" + listener.Addr().String() + d.link("/")
}

// Serve answers until ctx ends.
func (d *Dashboard) Serve(ctx context.Context, listener net.Listener) error {
	group, ctx := errgroup.WithContext(ctx)
	server := &http.Server{Handler: d.guard(d.routes()), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error { d.mirror.run(ctx); return nil })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}

func (d *Dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", show(d, "Fleet", "fleet", d.fleetPage))
	mux.Handle("GET /hosts/{name}", show(d, "Fleet", "host", d.hostPage))
	mux.Handle("GET /hosts/{name}/drain", show(d, "Drains", "plan", d.planPage))
	mux.Handle("GET /vms", show(d, "VMs", "vms", d.vmsPage))
	mux.Handle("GET /vms/{name}", show(d, "VMs", "vm", d.vmPage))
	mux.Handle("GET /mobility", show(d, "Mobility", "mobility", d.mobilityPage))
	mux.Handle("GET /migrations", show(d, "Migrations", "migrations", d.migrationsPage))
	mux.Handle("GET /drains", show(d, "Drains", "drains", d.drainsPage))
	mux.Handle("POST /vms/{name}/migrate", d.act(d.migrate))
	mux.Handle("POST /migrations/{name}/cancel", d.act(d.cancelMigration))
	mux.Handle("POST /hosts/{name}/drain", d.act(d.drain))
	mux.Handle("POST /hosts/{name}/uncordon", d.act(d.uncordon))
	mux.Handle("POST /drains/{name}/cancel", d.act(d.cancelDrain))
	mux.Handle("POST /maintenances/{name}/cancel", d.act(d.cancelMaintenance))
	mux.Handle("GET /static/", http.FileServerFS(files))
	mux.HandleFunc("GET /live", d.live)
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		d.fail(w, r, apierror.New(apierror.NotFound, "there is no page %s", r.URL.Path))
	})
	return mux
}

// frame is the data for the layout that all pages share.
type frame struct {
	// Page names the template, Section its entry in the navigation, and Subject the object that it is about.
	Page, Section, Subject string
	User                   pki.Identity
	// Outage says why the mirror may be out of date, and Since when it was last known to be current.
	Outage error
	Since  time.Time
	// Still is set on a page that must not refresh, because it answers one request.
	Still bool
	Body  template.HTML
}

// show serves the named template, with the data that build makes from the latest view.
func show[Page any](d *Dashboard, section, name string, build func(*http.Request, *view) (Page, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p, err := d.mirror.await(r.Context())
		var page Page
		if err == nil {
			page, err = build(r, p)
		}
		if err != nil {
			d.fail(w, r, err)
			return
		}
		render(d, w, http.StatusOK, frame{Page: name, Section: section, Subject: r.PathValue("name"), Still: name == "plan"}, page)
	})
}

func render[Page any](d *Dashboard, w http.ResponseWriter, code int, f frame, page Page) {
	var body, whole bytes.Buffer
	err := d.pages.ExecuteTemplate(&body, f.Page+".html", page)
	f.User, f.Body = d.user, template.HTML(body.String())
	f.Since, f.Outage = d.mirror.contact()
	err = errors.Join(err, d.pages.ExecuteTemplate(&whole, "frame.html", f))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	_, _ = whole.WriteTo(w) // it fails only if the browser has gone
}

type failure struct{ Title, Message string }

func (d *Dashboard) fail(w http.ResponseWriter, r *http.Request, err error) {
	code, title := http.StatusConflict, "The cluster has refused that"
	switch status.Code(err) {
	case codes.NotFound:
		code, title = http.StatusNotFound, "Not found"
	case codes.InvalidArgument:
		code, title = http.StatusBadRequest, "That cannot be understood"
	case codes.PermissionDenied:
		code, title = http.StatusForbidden, "Not allowed"
	case codes.Unavailable, codes.DeadlineExceeded:
		code = http.StatusServiceUnavailable
		title = "The cluster does not answer"
	default:
	}
	render(d, w, code, frame{Page: "failure", Still: r.Method == http.MethodPost}, failure{title, apierror.Message(err)})
}

// live sends an event now, and another whenever the mirror has changed.
func (d *Dashboard) live(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for {
		changed := d.mirror.next()
		if _, err := fmt.Fprint(w, "retry: 1000\ndata: changed\n\n"); err != nil || http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}
