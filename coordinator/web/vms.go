package web

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fvbommel/sortorder"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	rowsPerPage = 50
	shownEvents = 12
)

type vmsPage struct {
	Name, Phase, Labels string
	Phases              []string
	VMs                 []*droverv1.VirtualMachine
	Pager               pager
}

func (*Dashboard) vmsPage(r *http.Request, p *view) (vmsPage, error) {
	query := r.URL.Query()
	page := vmsPage{Name: strings.TrimSpace(query.Get("name")), Phase: query.Get("phase"), Labels: query.Get("labels")}
	selector, err := object.ParseSelector(state.KindVM, page.Labels, "")
	if err != nil {
		return page, apierror.New(apierror.Invalid, "%v", err)
	}
	for n := 1; n < len(droverv1.VirtualMachinePhase_name); n++ {
		page.Phases = append(page.Phases, spelling.Of(droverv1.VirtualMachinePhase(n)))
	}
	for vm := range p.VMs() {
		phase := spelling.Of(vm.GetStatus().GetPhase())
		if strings.Contains(vm.GetMetadata().GetName(), strings.ToLower(page.Name)) && cmp.Or(page.Phase, phase) == phase &&
			selector.Matches(vm) {
			page.VMs = append(page.VMs, vm)
		}
	}
	slices.SortFunc(page.VMs, byName)
	page.VMs, page.Pager = paged(r, page.VMs, rowsPerPage)
	return page, nil
}

// byName orders VMs as people count: db-1, db-2, db-10.
func byName(a, b *droverv1.VirtualMachine) int {
	return sortorder.NaturalCompare(a.GetMetadata().GetName(), b.GetMetadata().GetName())
}

type vmPage struct {
	*droverv1.VirtualMachine
	Hardware *droverv1.VirtualMachineSpec
	Events   []*droverv1.Event
	// Movable is set if the VM runs and is not migrating.
	Movable       bool
	Feasible, All int
	Name, Verdict string
	Hosts         []verdict
	Pager         pager
}

// verdict is one host's suitability for a VM. It has either a rank, from 1, or the reasons against it.
type verdict struct {
	Host       string
	Generation *generation
	Rank       int
	Scores     []*droverv1.Score
	Reasons    []*droverv1.Reason
}

func (d *Dashboard) vmPage(r *http.Request, p *view) (page vmPage, _ error) {
	vm := p.VM(r.PathValue("name"))
	if vm == nil {
		return page, p.NotFound(state.KindVM, r.PathValue("name"))
	}
	p.fleetMu.Lock()
	explanation := p.fleet.Explain(vm)
	p.fleetMu.Unlock()

	status, query := vm.GetStatus(), r.URL.Query()
	page = vmPage{
		VirtualMachine: vm, Hardware: p.Hardware(vm), Events: d.eventsOf(r, vm), Feasible: len(explanation.GetRatings()), All: p.HostCount(),
		Movable: status.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING && status.GetMigration() == "",
		Name:    strings.TrimSpace(query.Get("name")), Verdict: query.Get("verdict"),
	}
	add := func(v verdict, kind string) {
		v.Generation = p.generations().byHost[v.Host]
		if strings.Contains(v.Host, strings.ToLower(page.Name)) && cmp.Or(page.Verdict, kind) == kind {
			page.Hosts = append(page.Hosts, v)
		}
	}
	for i, rating := range explanation.GetRatings() {
		add(verdict{Host: rating.GetHost(), Rank: i + 1, Scores: rating.GetScores()}, "feasible")
	}
	for _, rejection := range explanation.GetRejected() {
		add(verdict{Host: rejection.GetHost(), Reasons: rejection.GetReasons()}, "rejected")
	}
	page.Hosts, page.Pager = paged(r, page.Hosts, rowsPerPage/2)
	return page, nil
}

// eventsOf returns an object's events, newest first. If they cannot be read, it returns one event that says so, and the page
// is still drawn.
func (d *Dashboard) eventsOf(r *http.Request, typed object.Typed) []*droverv1.Event {
	ctx, cancel := context.WithTimeout(r.Context(), time.Second)
	defer cancel()
	meta := typed.GetMetadata()
	events, err := d.client.ListEvents(ctx, &droverv1.ListEventsRequest{Kind: object.KindOf(typed), Name: meta.GetName(), Uid: meta.GetUid()})
	if err != nil {
		return []*droverv1.Event{{Type: droverv1.EventType_EVENT_TYPE_WARNING, Message: "The events cannot be read: " + apierror.Message(err)}}
	}
	slices.Reverse(events)
	return events[:min(len(events), shownEvents)]
}
