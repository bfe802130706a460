package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"libvirt.org/go/libvirtxml"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/cpu/cpuxml"
	"github.com/drover-kvm/drover/pkg/spelling"
)

const shownTradeoffs = 5

func (a *app) cpuCommand() *cobra.Command {
	return env.Parent("cpu", "Work out baselines and compare CPUs", a.baselineCommand(), a.compareCommand())
}

type baselineResult struct {
	Architecture cpu.Architecture `json:"architecture,omitempty"`
	Vendor       string           `json:"vendor"`
	Model        string           `json:"model"`
	Features     []string         `json:"features"`
	AddressBits  uint32           `json:"addressBits,omitempty"`
	XML          string           `json:"xml"`
	Spec         struct {
		Mode     string   `json:"mode"`
		Model    string   `json:"model"`
		Features []string `json:"features"`
	} `json:"spec"`
	Nova struct {
		Mode   string `json:"cpu_mode"`
		Models string `json:"cpu_models"`
		Flags  string `json:"cpu_model_extra_flags"`
	} `json:"nova"`
	Hosts     []hostLoss `json:"hosts"`
	Tradeoffs []tradeoff `json:"tradeoffs"`
}

type hostLoss struct {
	Name    string   `json:"name"`
	GivesUp []string `json:"givesUp"`
}

type tradeoff struct {
	Without []string `json:"without"`
	Gain    []string `json:"gain"`
}

func (a *app) baselineCommand() *cobra.Command {
	var selector string
	command := &cobra.Command{
		Use:   "baseline [FILE...]",
		Short: "Find the richest CPU that a guest can keep on all of some hosts",
		Long: "A file holds the output of virsh domcapabilities or capabilities, a <cpu> element, a domain's\n" +
			"XML, or several of those. With no file, the hosts are the cluster's.",
		Example: "  drover cpu baseline h1.xml h2.xml\n  drover cpu baseline -l topology.kubernetes.io/zone=rack1 -o xml",
	}
	o := env.OutputFlag(command, env.FormatXML)
	p := env.PlanningFlags(command)
	command.Flags().StringVarP(&selector, "selector", "l", "", "only the cluster's hosts with these labels")
	command.RunE = a.Runs(func(ctx context.Context, files []string) error {
		catalog, err := a.Catalog(p)
		if err != nil {
			return err
		}
		hosts, err := a.baselineHosts(ctx, files, selector, p, catalog)
		if err != nil {
			return err
		}
		result, err := baselineOf(hosts, catalog)
		switch {
		case err != nil:
			return err
		case o.Structured():
			return env.WriteResult(a.Env, o, result)
		case o.Format == env.FormatXML:
			return a.Write([]byte(result.XML+"\n"), nil)
		}
		return a.writeBaseline(result)
	})
	return command
}

func (a *app) baselineHosts(
	ctx context.Context, files []string, byLabel string, p *env.Planning, catalog *cpu.Catalog,
) ([]*namedCPU, error) {
	if len(files) > 0 {
		if byLabel != "" || p.Offline() {
			return nil, env.WrongCallf("give files, or a cluster's hosts with --selector or --from, and not both")
		}
		return a.readCPUs(files, catalog)
	}
	chosen, err := env.HostFilter(byLabel)
	if err != nil {
		return nil, err
	}
	s, err := a.ClusterState(ctx, p)
	if err != nil {
		return nil, err
	}
	var hosts []*namedCPU
	for h := range s.Hosts() {
		switch {
		case !chosen(h):
		case h.CPU.Features.Empty() && h.CPU.Architecture.HasModels():
			a.Notef("warning: host %s has never reported its CPU, and is left out", h.Name)
		default:
			hosts = append(hosts, &namedCPU{name: h.Name, offer: true, Host: h.CPU})
		}
	}
	if len(hosts) == 0 {
		return nil, errors.New("no host with a known CPU is selected; widen --selector, or give files of virsh domcapabilities")
	}
	return hosts, nil
}

func baselineOf(named []*namedCPU, fallback *cpu.Catalog) (*baselineResult, error) {
	named = slices.SortedStableFunc(slices.Values(named), func(a, b *namedCPU) int { return cmp.Compare(a.name, b.name) })
	hosts := make([]*cpu.Host, len(named))
	for i, h := range named {
		hosts[i] = &h.Host
	}
	common, err := cpu.Common(hosts, fallback)
	if err != nil {
		return nil, fmt.Errorf("%w, and no guest can migrate between those: %s; take a baseline of each group", err, makes(named))
	}
	if !common.Architecture.HasModels() {
		return nil, fmt.Errorf("there is no baseline on %s, where a guest can only have host-passthrough and move between identical hosts",
			common.Architecture)
	}
	model := cmp.Or(hosts[0].Catalog, fallback).Model(common.Model)
	if model == nil {
		return nil, errors.New("the CPU map has no model that these hosts can give")
	}
	offered := cpu.Offered(hosts)
	require, disable := cpu.Express(model, common.Features, offered)
	disable = disable.Minus(unsafeToName(hosts, model))

	r := &baselineResult{
		Architecture: common.Architecture, Vendor: common.Vendor, Model: common.Model, Features: common.Features.Names(),
		AddressBits: common.AddressBits, Tradeoffs: []tradeoff{},
	}
	element := cpuxml.Custom(common.Model, require, disable)
	element.Vendor = common.Vendor
	if common.AddressBits != 0 {
		element.MaxPhysAddr = &libvirtxml.DomainCPUMaxPhysAddr{Mode: "emulate", Bits: uint(common.AddressBits)}
	}
	r.XML, err = element.Marshal()
	if err != nil {
		return nil, err
	}
	r.Spec.Mode = spelling.Of(cpu.Custom)
	r.Spec.Model = common.Model
	r.Spec.Features = append(signed("+", require), signed("-", disable)...)
	r.Nova.Mode = "custom"
	r.Nova.Models = common.Model
	r.Nova.Flags = strings.Join(r.Spec.Features, ",")
	for _, h := range named {
		r.Hosts = append(r.Hosts, hostLoss{h.name, h.Features.Common(offered).Minus(common.Features).Names()})
	}
	tradeoffs := cpu.Tradeoffs(hosts, common.Features)
	for _, t := range tradeoffs[:min(len(tradeoffs), shownTradeoffs)] {
		without := make([]string, len(t.Without))
		for i, position := range t.Without {
			without[i] = named[position].name
		}
		r.Tradeoffs = append(r.Tradeoffs, tradeoff{without, t.Gain.Names()})
	}
	return r, nil
}

// unsafeToName returns the features that the libvirt of one of the hosts may refuse even to turn off. It keeps
// those that the model has always had, as a libvirt that knows the model knows them too.
func unsafeToName(hosts []*cpu.Host, model *cpu.Model) (unsafe cpu.Set) {
	for _, h := range hosts {
		unsafe = unsafe.Plus(cpu.Recent().Minus(h.Names()))
	}
	return unsafe.Minus(model.Features.Minus(model.Added))
}

func signed(sign string, features cpu.Set) []string {
	names := features.Names()
	for i := range names {
		names[i] = sign + names[i]
	}
	return names
}

// makes names the hosts of each architecture and vendor.
func makes(hosts []*namedCPU) string {
	groups := map[string][]string{}
	for _, h := range hosts {
		name := strings.TrimSpace(h.Vendor + " " + string(h.Architecture))
		groups[name] = append(groups[name], h.name)
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		parts = append(parts, fmt.Sprintf("%s (%s)", name, spelling.Some(groups[name], 20)))
	}
	return spelling.List(parts, "and")
}

func (a *app) writeBaseline(r *baselineResult) error {
	section := func(title string, lines ...string) {
		fmt.Fprintln(a.Stdout)
		a.Printf("%s", title)
		for _, line := range lines {
			a.Printf("  %s", line)
		}
	}
	a.Printf("The baseline of %s is %s, with %s.",
		spelling.Count(len(r.Hosts), "host"), strings.TrimSpace(r.Vendor+" "+r.Model), spelling.Count(len(r.Features), "feature"))
	section("Features:", env.Wrap(r.Features)...)

	// Hosts that give up the same go on one line, as a fleet has few kinds of CPU.
	alike := map[string][]string{}
	var losses, lines []string
	for _, h := range r.Hosts {
		loss := cmp.Or(strings.Join(h.GivesUp, ", "), "nothing")
		if alike[loss] == nil {
			losses = append(losses, loss)
		}
		alike[loss] = append(alike[loss], h.Name)
	}
	for _, loss := range losses {
		lines = append(lines, spelling.Some(alike[loss], env.ShownHosts)+": "+loss)
	}
	section("What each host gives up:", lines...)

	lines = nil
	for _, t := range r.Tradeoffs {
		which := "this host"
		if len(t.Without) > 1 {
			which = fmt.Sprintf("these %d hosts", len(t.Without))
		}
		lines = append(lines, fmt.Sprintf("without %s (%s): + %s", which, spelling.Some(t.Without, env.ShownHosts), strings.Join(t.Gain, ", ")))
	}
	if len(lines) > 0 {
		section("What holds the fleet back:", lines...)
	}
	section("For Drover, where mode baseline works this out at each boot:",
		"cpu:", "  mode: "+r.Spec.Mode, "  model: "+r.Spec.Model, "  features: ["+strings.Join(r.Spec.Features, ", ")+"]")
	section("For Nova:", "[libvirt]", "cpu_mode = "+r.Nova.Mode, "cpu_models = "+r.Nova.Models, "cpu_model_extra_flags = "+r.Nova.Flags)
	section("For libvirt:", strings.Split(r.XML, "\n")...)
	return nil
}
