package web

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	guestsPerPage  = 24
	shownTradeoffs = 6
)

type mobilityPage struct {
	Generations []*generation
	Guests      []*guestKind
	Pager       pager
	Baselines   []baseline
}

// guestKind is the VMs that have the same CPU, and whether that CPU runs on each generation.
type guestKind struct {
	CPU   cpu.CPU
	VMs   []string
	Cells []cell
	// Reach is the percentage of the hosts that have a CPU for them.
	Reach int
}

// cell is one square of the mobility map, with a few words to show and the full reasons.
type cell struct {
	Brief   string
	Reasons []string
	// Foreign is set if no change of the guest's CPU mode would help.
	Foreign bool
}

func (*Dashboard) mobilityPage(r *http.Request, p *view) (mobilityPage, error) {
	page := mobilityPage{Generations: slices.DeleteFunc(slices.Clone(p.generations().all), func(g *generation) bool {
		return g.CPU.Architecture == ""
	})}
	page.Guests, page.Pager = paged(r, p.guestKinds(), guestsPerPage)
	for _, guest := range page.Guests {
		suitable, all := 0, 0
		for _, g := range page.Generations {
			c := cellOf(&guest.CPU, &g.CPU.CPU)
			guest.Cells, all = append(guest.Cells, c), all+len(g.Hosts)
			if c.Reasons == nil {
				suitable += len(g.Hosts)
			}
		}
		guest.Reach = percent(suitable, all)
	}
	for rest := page.Generations; len(rest) > 0; {
		first := rest[0]
		otherVendor := func(g *generation) bool {
			return g.CPU.Vendor != first.CPU.Vendor || g.CPU.Architecture != first.CPU.Architecture
		}
		if b, ok := p.baselineOf(slices.DeleteFunc(slices.Clone(rest), otherVendor)); ok {
			page.Baselines = append(page.Baselines, b)
		}
		rest = slices.DeleteFunc(slices.Clone(rest), func(g *generation) bool { return !otherVendor(g) })
	}
	return page, nil
}

// guestKinds groups the running VMs by CPU. It compares pointers, since an export shares one CPU among VMs with equal ones.
func (p *view) guestKinds() (kinds []*guestKind) {
	p.fleetMu.Lock()
	defer p.fleetMu.Unlock()
	byCPU := map[*droverv1.CPU]*guestKind{}
	for vm := range p.VMs() {
		c := vm.GetStatus().GetCpu()
		if c == nil || vm.GetStatus().GetHost() == "" {
			continue
		}
		if byCPU[c] == nil {
			byCPU[c] = &guestKind{CPU: p.fleet.FrozenCPU(vm)}
			kinds = append(kinds, byCPU[c])
		}
		byCPU[c].VMs = append(byCPU[c].VMs, vm.GetMetadata().GetName())
	}
	slices.SortStableFunc(kinds, func(a, b *guestKind) int { return poorerFirst(&a.CPU, &b.CPU) })
	return kinds
}

func cellOf(guest, host *cpu.CPU) cell {
	mismatch := cpu.Compare(guest, host)
	c := cell{Reasons: mismatch.Reasons(guest, host)}
	switch {
	case mismatch&cpu.OtherArchitecture != 0:
		c.Brief, c.Foreign = "other architecture", true
	case mismatch&cpu.OtherVendor != 0:
		c.Brief, c.Foreign = "other vendor", true
	case mismatch&cpu.MissingFeatures != 0:
		c.Brief = spelling.Some(guest.Features.Minus(host.Features).Names(), 2)
	case mismatch&cpu.NarrowerAddresses != 0:
		c.Brief = "fewer address bits"
	case mismatch&cpu.OtherClock != 0:
		c.Brief = "other clock"
	case mismatch != 0:
		c.Brief = "not identical"
	}
	return c
}

// baseline is what the hosts of one vendor have in common, and what leaving some out would gain.
type baseline struct {
	Vendor    string
	CPU       cpu.CPU
	Hosts     int
	Tradeoffs []tradeoff
	// MostGain scales the bars.
	MostGain int
}

type tradeoff struct {
	Without []*generation
	Hosts   int
	Gain    []string
}

// baselineOf reports false if the generations have no baseline. Each generation stands in the query as one host.
func (p *view) baselineOf(generations []*generation) (b baseline, ok bool) {
	var machines []*query.Machine
	byLetter := map[string]*generation{}
	for _, g := range generations {
		machines = append(machines, &query.Machine{Name: g.Letter, IsHost: true, Host: *g.CPU})
		byLetter[g.Letter] = g
		b.Hosts += len(g.Hosts)
	}
	response, err := query.BaselineOf(machines, p.Fallback())
	if err != nil {
		return b, false
	}
	b.CPU = cpu.FromProto(response.GetCpu())
	b.Vendor = cmp.Or(b.CPU.Vendor, string(b.CPU.Architecture))
	for _, found := range response.GetTradeoffs() {
		t := tradeoff{Gain: found.GetGain()}
		for _, letter := range found.GetWithout() {
			t.Without = append(t.Without, byLetter[letter])
			t.Hosts += len(byLetter[letter].Hosts)
		}
		b.Tradeoffs = append(b.Tradeoffs, t)
		b.MostGain = max(b.MostGain, len(t.Gain))
	}
	slices.SortStableFunc(b.Tradeoffs, func(x, y tradeoff) int { return cmp.Compare(x.Hosts, y.Hosts) })
	b.Tradeoffs = b.Tradeoffs[:min(len(b.Tradeoffs), shownTradeoffs)]
	return b, true
}
