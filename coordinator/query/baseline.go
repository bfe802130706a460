package query

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Baseline finds the richest CPU that a guest can keep on all of the selected hosts.
func Baseline(s *state.State, request *droverv1.BaselineRequest) (*droverv1.BaselineResponse, error) {
	chosen, err := hostFilter(request.GetSelector())
	if err != nil {
		return nil, err
	}
	var machines []*Machine
	var unreported []string
	for h := range s.Hosts() {
		switch m := (&Machine{Name: h.Name, IsHost: true, Host: h.CPU}); {
		case !chosen(h):
		case m.hasKnownCPU():
			machines = append(machines, m)
		default:
			unreported = append(unreported, h.Name)
		}
	}
	if len(machines) == 0 {
		return nil, apierror.New(apierror.NotFound,
			"no host with a known CPU is selected; widen --selector, or give files of virsh domcapabilities")
	}
	of := BaselineOf
	if request.GetByVendor() {
		of = BaselinesByVendor
	}
	response, err := of(machines, s.Fallback())
	if err != nil {
		return nil, err
	}
	response.UnreportedHosts = unreported
	return response, nil
}

// BaselinesByVendor leaves out the vendors whose machines have no baseline.
func BaselinesByVendor(machines []*Machine, fallback *cpu.Catalog) (*droverv1.BaselineResponse, error) {
	response, groups := new(droverv1.BaselineResponse), byVendor(machines)
	for _, vendor := range slices.Sorted(maps.Keys(groups)) {
		if baseline, err := BaselineOf(groups[vendor], fallback); err == nil {
			response.Vendors = append(response.Vendors, baseline)
		}
	}
	return response, nil
}

// BaselineOf is Baseline for one or more machines. fallback has the CPU models of those that have no catalog.
func BaselineOf(machines []*Machine, fallback *cpu.Catalog) (*droverv1.BaselineResponse, error) {
	machines = slices.SortedStableFunc(slices.Values(machines), func(a, b *Machine) int { return cmp.Compare(a.Name, b.Name) })
	hosts := make([]*cpu.Host, len(machines))
	for i, m := range machines {
		hosts[i] = &m.Host
	}
	common, err := cpu.Common(hosts, fallback)
	if err != nil {
		return nil, apierror.New(apierror.NoFeasibleHost,
			"%v, and no guest can migrate between those: %s; take a baseline of each group", err, describeVendors(machines))
	}
	if !common.Architecture.HasModels() {
		return nil, apierror.New(apierror.NoFeasibleHost,
			"there is no baseline on %s, where a guest can only have host-passthrough and move between identical hosts", common.Architecture)
	}
	model := cmp.Or(hosts[0].Catalog, fallback).Model(common.Model)
	if model == nil {
		return nil, apierror.New(apierror.NoFeasibleHost, "the CPU map has no model that these hosts can give")
	}
	offered := cpu.Offered(hosts)
	require, disable := cpu.Express(model, common.Features, offered)
	disable = disable.Minus(unsafeToName(hosts, model))

	element := cpuxml.Custom(common.Model, require, disable)
	element.Vendor = common.Vendor
	if common.AddressBits != 0 {
		element.MaxPhysAddr = &libvirtxml.DomainCPUMaxPhysAddr{Mode: "emulate", Bits: uint(common.AddressBits)}
	}
	xml, err := element.Marshal()
	if err != nil {
		return nil, err
	}
	response := &droverv1.BaselineResponse{
		Cpu:  common.Proto(),
		Spec: &droverv1.CPUSpec{Mode: cpu.Custom, Model: common.Model, Features: append(prefixed("+", require), prefixed("-", disable)...)},
		Xml:  xml,
	}
	for _, m := range machines {
		lost := m.Features.Common(offered).Minus(common.Features)
		response.Hosts = append(response.Hosts, &droverv1.BaselineHost{Name: m.Name, GivesUp: lost.Names()})
	}
	for _, found := range cpu.Tradeoffs(hosts, common.Features) {
		tradeoff := &droverv1.BaselineTradeoff{Gain: found.Gain.Names()}
		for _, i := range found.Without {
			tradeoff.Without = append(tradeoff.Without, machines[i].Name)
		}
		response.Tradeoffs = append(response.Tradeoffs, tradeoff)
	}
	return response, nil
}

// unsafeToName returns the features that some host's libvirt may not know, and would refuse even to disable.
// Features that the model has always had are safe: a libvirt that knows the model knows them too.
func unsafeToName(hosts []*cpu.Host, model *cpu.Model) (unsafe cpu.Set) {
	for _, h := range hosts {
		unsafe = unsafe.Plus(cpu.Recent().Minus(h.Names()))
	}
	return unsafe.Minus(model.Features.Minus(model.Added))
}

func prefixed(sign string, features cpu.Set) []string {
	names := features.Names()
	for i := range names {
		names[i] = sign + names[i]
	}
	return names
}

// byVendor groups machines by their vendor and architecture.
func byVendor(machines []*Machine) map[string][]*Machine {
	groups := map[string][]*Machine{}
	for _, m := range machines {
		vendor := strings.TrimSpace(m.Vendor + " " + string(m.Architecture))
		groups[vendor] = append(groups[vendor], m)
	}
	return groups
}

func describeVendors(machines []*Machine) string {
	groups := byVendor(machines)
	var parts []string
	for _, vendor := range slices.Sorted(maps.Keys(groups)) {
		var names []string
		for _, m := range groups[vendor] {
			names = append(names, m.Name)
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", vendor, spelling.Some(names, 20)))
	}
	return spelling.List(parts, "and")
}
