package e2e

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/input"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestTheDashboardInABrowser(t *testing.T) {
	const markup = `<img id="planted" src="x"><b>bold</b>`
	c := up(t, lab.Options{Coordinators: 1})
	address, stop := c.dashboard(pki.Operator)
	browser := c.browse(address)
	browser.await("#attention", "Nothing needs attention")

	vm := c.guestManifest("web", cpu.Baseline)
	vm.Metadata.Annotations["note"] = markup
	c.place(vm, "new")
	web := c.awaitGuest("web")
	db := firmwareOnly("db", false)
	db.Spec.Cpu = &droverv1.CPUSpec{Mode: cpu.HostModel}
	db.Spec.EvictionStrategy = droverv1.EvictionStrategy_EVICTION_STRATEGY_LIVE_MIGRATE_ONLY
	c.place(db, "new")

	c.part("the fleet is kept up to date, with what needs attention first", func(c cluster) {
		page := browser.on(c)
		page.await(".card", `new[\s\S]*db\s+web`)
		page.await("#attention", `1 VM stranded\s+db`)
		page.screenshot("fleet")
	})

	c.part("the map says what is missing", func(c cluster) {
		page := browser.on(c)
		page.press("nav a", "Mobility")
		page.await(".map tr", `host-model[\s\S]*db[\s\S]*✕[\s\S]*✕[\s\S]*survives`)
		page.await(".tradeoff", `− 1 host`)
		page.screenshot("mobility")
	})

	c.part("markup stays text", func(c cluster) {
		page := browser.on(c)
		c.failed(c.begin(nil, "drover", "label", "host", "old", "note="+markup)(), 2, "is not a label's value")
		page.press("nav a", "VMs")
		page.screenshot("vms")
		page.press("td a, th a", "^web$")
		page.await("#annotations", `<b>bold</b>`)
		if page.has("#planted") {
			c.Error("an annotation has become an element")
		}
		page.screenshot("vm")
	})

	c.part("a migration begins on the VM's page", func(c cluster) {
		page := browser.on(c)
		c.apply(`{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default},` +
			` spec: {evictionPolicy: {}, migration: {bandwidth: 24Mi}}}`)
		page.press("#on-old button", "Migrate here")
		page.await(".move figure", "memory remaining")
		page.await("#past tr", `web\s+new\s+old[\s\S]*Succeeded[\s\S]*\d (ms|s)`)
		page.screenshot("migrations")
		c.livesOn(web, "old")
		c.apply(`{apiVersion: drover/v1, kind: ClusterConfig, metadata: {name: default}, spec: {evictionPolicy: {}}}`)
	})

	c.part("a drain is planned, confirmed and watched", func(c cluster) {
		page := browser.on(c)
		page.press("#past a", "^old$")
		page.screenshot("host")
		page.press("#plan", "Plan a drain")
		page.await("form tr", `web[\s\S]*migrate`)
		page.screenshot("plan")
		c.livesOn(web, "old")
		page.press("#confirm", "drain old")
		page.await("#drain-old .title", "Succeeded")
		c.livesOn(web, c.vm("web").GetStatus().GetHost())
		if copies := c.copies("web", "old"); copies != "" {
			c.Errorf("virsh still shows %s", copies)
		}
	})

	c.part("one that is blocked can be cancelled", func(c cluster) {
		page := browser.on(c)
		page.press("nav a", "Fleet")
		page.press(".card a", "^new$")
		page.press("#plan", "Plan a drain")
		page.press("#confirm", "drain new")
		page.await("#drain-new .title", "Blocked")
		page.screenshot("drains")
		page.press("#drain-new button", "Cancel the drain")
		page.await("#drain-new .title", "Cancelled")
		c.runsOn("db", "new")
	})

	c.part("a stop needs consent, and an uncordon undoes it", func(c cluster) {
		page := browser.on(c)
		db.Spec.EvictionStrategy = droverv1.EvictionStrategy_EVICTION_STRATEGY_RESTART
		c.succeeded(c.tryApply(db))
		page.press("#drain-new a", "^new$")
		page.press("#plan", "Plan a drain")
		page.await("form tr", `db[\s\S]*stop`)
		page.screenshot("consent")
		page.typeKey("#confirm", "drain new", input.Enter)
		page.await("label:has(#consent:focus:invalid)", "this stops db")
		c.runsOn("db", "new")
		page.typeKey("#consent", ".*", input.Space)
		page.press("#confirm", "drain new")
		page.await("#drain-new .title", "Succeeded")
		c.shows("db", "", "new")
		page.press("#drain-new a", "^new$")
		page.press("#uncordon", "Uncordon")
		c.await("db", "Running")
		c.runsOn("db", "new")
		page.press("nav a", "Drains")
	})

	c.part("an outage is shown, and so is its end", func(c cluster) {
		page := browser.on(c)
		c.kill(lab.Coordinator("c1"))
		page.await("#outage", "No contact with the cluster since")
		page.await("#drain-old", "Succeeded")
		page.screenshot("outage")
		c.revive(lab.Coordinator("c1"))
		c.eventually("the warning has gone", func() bool { return !page.has("#outage") })
		stop()
		page.await("#detached:not([hidden])", "does not answer")
	})
}

func (c cluster) apply(manifest string) {
	c.Helper()
	c.succeeded(c.begin([]byte(manifest), "drover", "apply", "-f", "-")())
}

// ask makes a request of a dashboard as its own pages would. alter may change the request first.
func (c cluster) ask(dashboard, method, path string, alter func(*http.Request)) (status int, body string) {
	c.Helper()
	base, err := url.Parse(dashboard)
	c.check(err)
	path, query, _ := strings.Cut(path, "?")
	base.Path, base.RawQuery = path, base.RawQuery+"&"+query
	request, err := http.NewRequestWithContext(c.ctx(), method, base.String(), nil)
	c.check(err)
	request.Header.Set("Origin", "http://"+base.Host)
	if alter != nil {
		alter(request)
	}
	response, err := new(http.Transport).RoundTrip(request)
	c.check(err)
	text, err := io.ReadAll(response.Body)
	c.check(err)
	c.check(response.Body.Close())
	return response.StatusCode, string(text)
}

func TestWhoMayUseTheDashboard(t *testing.T) {
	c := up(t, lab.Options{Simulated: 60, Coordinators: 1})
	c.apply(`{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: web}, spec: {vcpus: 1, memory: 1Gi}}`)
	c.apply(`{apiVersion: drover/v1, kind: VirtualMachine, metadata: {name: giant}, spec: {vcpus: 1, memory: 9Ti}}`)
	c.await("web", "Running")
	operator, _ := c.dashboard(pki.Operator)
	viewer, _ := c.dashboard(pki.Viewer)
	host := c.vm("web").GetStatus().GetHost()

	for name, alter := range map[string]func(*http.Request){
		"no token":         func(r *http.Request) { r.URL.RawQuery = "" },
		"another's token":  func(r *http.Request) { _, r.URL.RawQuery, _ = strings.Cut(viewer, "?") },
		"a rebound name":   func(r *http.Request) { r.Host = "example.test"; r.Header.Set("Origin", "http://example.test") },
		"another site":     func(r *http.Request) { r.Header.Set("Origin", "http://127.0.0.1:1") },
		"a form's nowhere": func(r *http.Request) { r.Header.Set("Origin", "null") },
	} {
		for method, path := range map[string]string{http.MethodGet: "/", http.MethodPost: "/hosts/" + host + "/drain"} {
			if status, body := c.ask(operator, method, path, alter); status != http.StatusForbidden || strings.Contains(body, "<html") {
				c.Errorf("%s %s with %s: got %d and %q", method, path, name, status, body)
			}
		}
	}
	if status, _ := c.ask(viewer, http.MethodPost, "/hosts/"+host+"/drain", nil); status != http.StatusForbidden {
		c.Errorf("a viewer's drain got %d", status)
	}
	if drains := c.drover("get drains -o name"); drains != "" {
		c.Errorf("a refused request has begun %s", drains)
	}

	for _, page := range []struct {
		path   string
		status int
		says   string
		acts   bool
	}{
		{"/", http.StatusOK, "1 to 48 of 60", false},
		{"/?page=9", http.StatusOK, "49 to 60 of 60", false},
		{"/?name=nosuch", http.StatusOK, "No host matches", false},
		{"/?labels=<b>", http.StatusBadRequest, "&lt;b&gt;", false},
		{"/hosts/" + host, http.StatusOK, ">web<", true},
		{"/vms?phase=Pending", http.StatusOK, ">giant<", false},
		{"/vms/web", http.StatusOK, "choice 1", true},
		{"/vms/web", http.StatusOK, "<title>web · VMs · Drover<", true},
		{"/vms/giant", http.StatusOK, "0 of 60 hosts", false},
		{"/vms/wbe", http.StatusNotFound, "did you mean web", false},
		{"/mobility", http.StatusOK, "other vendor", false},
		{"/migrations", http.StatusOK, "None is under way", false},
		{"/drains", http.StatusOK, "No host has been drained", false},
	} {
		for dashboard, acts := range map[string]bool{operator: page.acts, viewer: false} {
			status, body := c.ask(dashboard, http.MethodGet, page.path, nil)
			offers := strings.Contains(body, `method="post"`) || strings.Contains(body, "/drain?")
			if status != page.status || !strings.Contains(body, page.says) || offers != acts {
				c.Errorf("%s: got %d, with actions %t; want %d, %t and %q in:\n%s", page.path, status, offers, page.status, acts, page.says, body)
			}
		}
	}
	c.failed(c.try("ui --listen 0.0.0.0:0"), 2, "loopback")
}
