package web

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/fvbommel/sortorder"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	zoneLabel    = "topology.kubernetes.io/zone"
	noZone       = "(no zone)"
	hostsPerPage = 48
	vmsPerCard   = 8
	shownZones   = 24
)

type fleetPage struct {
	// Assessed is unset until the leader has said what needs attention.
	Assessed    bool
	Alerts      []alert
	Total       tally
	Migrating   int
	Members     []*droverv1.Member
	Generations []*generation
	Zones       []*zone
	MoreZones   int

	Filter hostFilter
	Groups []cardGroup
	Pager  pager
}

// tally is the sum over some hosts.
type tally struct {
	Hosts, NotReady, Cordoned, VMs int
	used, allocatable              quantity.Resources
}

func (t *tally) add(h *state.Host, vms int) {
	t.Hosts, t.VMs = t.Hosts+1, t.VMs+vms
	if h.Reported() && h.Status().GetAllocatable() != nil {
		t.used = t.used.Plus(h.Used)
		t.allocatable = t.allocatable.Plus(h.Allocatable)
	}
	if !h.Ready() {
		t.NotReady++
	}
	if h.Object.GetSpec().GetUnschedulable() {
		t.Cordoned++
	}
}

// CPU and Memory are the percentages that are reserved.
func (t tally) CPU() int    { return percent(t.used.CPU, t.allocatable.CPU) }
func (t tally) Memory() int { return percent(t.used.Memory, t.allocatable.Memory) }

type zone struct {
	Name string
	tally
	counts map[*generation]int
	Mix    []share
}

// share is the part of a zone's bar that one generation takes.
type share struct {
	*generation
	Count              int
	From, Width, Label float64
}

type cardGroup struct {
	Zone  string
	Cards []card
}

// card is the summary of one host.
type card struct {
	*state.Host
	tally
	Generation *generation
	Badges     []badge
	Shown      []*droverv1.VirtualMachine
	More       int
}

func (p *view) cardOf(h *state.Host) card {
	vms := slices.SortedFunc(p.VMsOn(h.Name), byName)
	c := card{Host: h, Generation: p.generations().byHost[h.Name], Shown: vms[:min(len(vms), vmsPerCard)], More: max(len(vms)-vmsPerCard, 0)}
	c.add(h, len(vms))
	c.Badges = []badge{badgeOf(spelling.Of(h.Status().GetPhase()))}
	if c.Cordoned > 0 {
		c.Badges = append(c.Badges, badgeOf("Cordoned"))
	}
	if h.Fenced() {
		c.Badges = append(c.Badges, badgeOf("Fenced"))
	}
	return c
}

// Load returns the tally. A template needs it because the host and the tally both have a CPU.
func (c card) Load() tally { return c.tally }

func zoneOf(h *state.Host) string {
	name, _ := h.Label(zoneLabel)
	return cmp.Or(name, noZone)
}

func (d *Dashboard) fleetPage(r *http.Request, p *view) (page fleetPage, err error) {
	_, v := d.mirror.latest()
	page = fleetPage{Assessed: v.health != nil, Alerts: alertsOf(v), Members: v.members, Generations: p.generations().all}
	page.Migrating = len(slices.Collect(p.ActiveMigrations()))
	page.Filter, err = readHostFilter(r)
	if err != nil {
		return page, err
	}
	zones := map[string]*zone{}
	vms := map[string]int{}
	chosen := map[string][]*state.Host{}
	for vm := range p.VMs() {
		vms[vm.GetStatus().GetHost()]++
	}
	for h := range p.Hosts() {
		name, g := zoneOf(h), p.generations().byHost[h.Name]
		if zones[name] == nil {
			zones[name] = &zone{Name: name, counts: map[*generation]int{}}
		}
		zones[name].counts[g]++
		zones[name].add(h, vms[h.Name])
		page.Total.add(h, vms[h.Name])
		if page.Filter.matches(h, name, g) {
			chosen[name] = append(chosen[name], h)
		}
	}
	var hosts []*state.Host
	for _, name := range slices.SortedFunc(maps.Keys(zones), sortorder.NaturalCompare) {
		slices.SortFunc(chosen[name], func(a, b *state.Host) int { return sortorder.NaturalCompare(a.Name, b.Name) })
		hosts = append(hosts, chosen[name]...)
		page.Zones = append(page.Zones, zones[name].withMix(page.Generations))
	}
	page.Zones = page.Zones[:min(len(zones), shownZones)]
	page.MoreZones = max(len(zones)-shownZones, 0)
	hosts, page.Pager = paged(r, hosts, hostsPerPage)
	for _, h := range hosts {
		if n := len(page.Groups); n == 0 || page.Groups[n-1].Zone != zoneOf(h) {
			page.Groups = append(page.Groups, cardGroup{Zone: zoneOf(h)})
		}
		group := &page.Groups[len(page.Groups)-1]
		group.Cards = append(group.Cards, p.cardOf(h))
	}
	return page, nil
}

func (z *zone) withMix(all []*generation) *zone {
	from := 0.0
	for _, g := range all {
		if n := z.counts[g]; n > 0 {
			width := 100 * float64(n) / float64(z.Hosts)
			z.Mix = append(z.Mix, share{g, n, from, width, from + width/2})
			from += width
		}
	}
	return z
}

// hostFilter is the form above the hosts.
type hostFilter struct {
	Name, Zone, CPU, State, Labels string
	selector                       object.Selector
}

func readHostFilter(r *http.Request) (f hostFilter, err error) {
	query := r.URL.Query()
	f = hostFilter{
		Name:   strings.TrimSpace(query.Get("name")),
		Zone:   query.Get("zone"),
		CPU:    query.Get("cpu"),
		State:  query.Get("state"),
		Labels: query.Get("labels"),
	}
	f.selector, err = object.ParseSelector(state.KindHost, f.Labels, "")
	if err != nil {
		return f, apierror.New(apierror.Invalid, "%v", err)
	}
	return f, nil
}

func (f hostFilter) matches(h *state.Host, zone string, g *generation) bool {
	cordoned := h.Object.GetSpec().GetUnschedulable()
	return strings.Contains(h.Name, strings.ToLower(f.Name)) && cmp.Or(f.Zone, zone) == zone && cmp.Or(f.CPU, g.Letter) == g.Letter &&
		(f.State != "NotReady" || !h.Ready()) && (f.State != "Cordoned" || cordoned) && f.selector.MatchesLabelled(h.Object, h.Label)
}

type hostPage struct {
	Card   card
	Zone   string
	VMs    []*droverv1.VirtualMachine
	Pager  pager
	Events []*droverv1.Event
}

func (d *Dashboard) hostPage(r *http.Request, p *view) (page hostPage, _ error) {
	h := p.Host(r.PathValue("name"))
	if h == nil {
		return page, p.NotFound(state.KindHost, r.PathValue("name"))
	}
	page = hostPage{Card: p.cardOf(h), Zone: zoneOf(h), Events: d.eventsOf(r, h.Object)}
	page.VMs, page.Pager = paged(r, slices.SortedFunc(p.VMsOn(h.Name), byName), rowsPerPage)
	return page, nil
}
