package cpu

import (
	"cmp"
	"errors"
	"slices"
)

// ErrMixed is returned for hosts that differ in architecture or vendor, which no guest can span.
var ErrMixed = errors.New("the hosts have CPUs of different architectures or vendors")

// Common returns the richest CPU that a guest can keep on all of the hosts, whatever their order.
// It has no invtsc. Its model comes from the hosts' own catalogs, and from fallback if they have
// none. Hosts whose features are unknown are passed over.
func Common(hosts []*Host, fallback *Catalog) (CPU, error) {
	common := CPU{Mode: Baseline}
	var kinds []*Host
	for _, h := range hosts {
		if differ(common.Architecture, h.Architecture) || differ(common.Vendor, h.Vendor) {
			return CPU{}, ErrMixed
		}
		common.Architecture = cmp.Or(common.Architecture, h.Architecture)
		common.Vendor = cmp.Or(common.Vendor, h.Vendor)
		if h.AddressBits != 0 {
			common.AddressBits = min(cmp.Or(common.AddressBits, h.AddressBits), h.AddressBits)
		}
		if h.Features.Empty() {
			continue
		}
		if kinds == nil {
			common.Features = h.Features.Minus(invariantTSC)
		}
		common.Features.bits.InPlaceIntersection(&h.Features.bits)
		if !slices.ContainsFunc(kinds, h.alike) {
			kinds = append(kinds, h)
		}
	}
	if kinds != nil {
		common.Model = closestModel(&common, kinds, fallback)
	}
	return common, nil
}

// alike reports whether two hosts allow the same models. A fleet has few that do not.
func (h *Host) alike(other *Host) bool { return h.Catalog == other.Catalog && h.Model == other.Model }

// closestModel returns the model that takes the fewest changes to turn into want, among those that
// every host knows and that are no newer than any host.
func closestModel(want *CPU, hosts []*Host, fallback *Catalog) string {
	// A model is newer than a host if it has a feature that the host's own generation never had.
	var ceiling Set
	var catalogs []*Catalog
	for i, h := range hosts {
		catalog := cmp.Or(h.Catalog, fallback)
		if !slices.Contains(catalogs, catalog) {
			catalogs = append(catalogs, catalog)
		}
		generation := want.Features
		if model := catalog.Model(h.Model); model != nil {
			generation = model.Features.Plus(want.Features.Common(retrofitted))
		}
		generation = generation.Plus(retired)
		if i > 0 {
			generation = generation.Common(ceiling)
		}
		ceiling = generation
	}

	// Versions of libvirt disagree on whether a model has vmx's sub-features, so those do not count.
	plain := &CPU{Vendor: want.Vendor, Features: withoutVMXDetails(want.Features)}
	best, bestCost := DefaultModel, -1
	for _, name := range catalogs[0].ModelNames() {
		cost, ok := modelCost(name, plain, ceiling, catalogs)
		if ok && (bestCost < 0 || cost < bestCost || cost == bestCost && len(name) < len(best)) {
			best, bestCost = name, cost
		}
	}
	return best
}

// modelCost takes the worst over the catalogs, as versions of libvirt define some models differently.
func modelCost(name string, want *CPU, ceiling Set, catalogs []*Catalog) (cost int, ok bool) {
	for _, catalog := range catalogs {
		model := catalog.Model(name)
		if model == nil || model.OnRequest || differ(model.Vendor, want.Vendor) || !ceiling.Contains(model.plain) {
			return 0, false
		}
		// To take a feature from a model misleads a guest more than to add one.
		cost = max(cost, want.Features.excess(model.plain)+2*model.plain.excess(want.Features))
	}
	return cost, true
}

// Express returns the changes to a model that give exactly want.
//
// QEMU's idea of a model can be richer than libvirt's, so it is not enough to disable what libvirt
// thinks the model has. Everything unwanted that the hosts could supply is disabled as well.
func Express(model *Model, want, hostFeatures Set) (require, disable Set) {
	return want.Minus(model.Features), model.Features.Plus(hostFeatures).Minus(want)
}
