package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const shownTradeoffs = 5

func (a *app) cpuCommand() *cobra.Command {
	return env.Parent("cpu", "Work out baselines and compare CPUs", a.baselineCommand(), a.compareCommand())
}

type baselineResult struct {
	Architecture string   `json:"architecture,omitempty"`
	Vendor       string   `json:"vendor"`
	Model        string   `json:"model"`
	Features     []string `json:"features"`
	AddressBits  uint32   `json:"addressBits,omitempty"`
	XML          string   `json:"xml"`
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
			"XML, or several of those. With no file, the hosts are the cluster's.\n" +
			"Hosts of several vendors have no baseline. The command then fails, and prints that of each vendor.",
		Example: "  drover cpu baseline h1.xml h2.xml\n  drover cpu baseline -l topology.kubernetes.io/zone=rack1 -o xml",
	}
	o := env.OutputFlag(command, env.FormatXML)
	p := env.PlanningFlags(command)
	command.Flags().StringVarP(&selector, "selector", "l", "", "only the cluster's hosts with these labels")
	command.RunE = a.Runs(func(ctx context.Context, files []string) error {
		response, err := a.baseline(ctx, files, &droverv1.BaselineRequest{Selector: selector}, p)
		if apierror.Reason(err) == apierror.NoFeasibleHost {
			// If this fails too, the first error says why.
			each, _ := a.baseline(ctx, files, &droverv1.BaselineRequest{Selector: selector, ByVendor: true}, p)
			return errors.Join(err, a.writeVendors(o, each.GetVendors()))
		} else if err != nil {
			return err
		}
		for _, host := range response.GetUnreportedHosts() {
			a.Notef("warning: host %s has never reported its CPU, and is left out", host)
		}
		result := baselineResultOf(response)
		switch {
		case o.Structured():
			return env.WriteResult(a.Env, o, result)
		case o.Format == env.FormatXML:
			return a.Write([]byte(result.XML+"\n"), nil)
		}
		return a.writeBaseline(result)
	})
	return command
}

// writeVendors writes what hosts that have no common baseline have among those of their own vendor.
func (a *app) writeVendors(o *env.Output, vendors []*droverv1.BaselineResponse) (err error) {
	var results []*baselineResult
	for _, vendor := range vendors {
		results = append(results, baselineResultOf(vendor))
	}
	if o.Structured() && results != nil {
		return env.WriteResult(a.Env, o, map[string][]*baselineResult{"vendors": results})
	}
	for i, result := range results {
		if i > 0 {
			fmt.Fprintln(a.Stdout)
		}
		if o.Format == env.FormatXML {
			err = errors.Join(err, a.Write([]byte(result.XML+"\n"), nil))
		} else {
			err = errors.Join(err, a.writeBaseline(result))
		}
	}
	return err
}

var baselineQuery = env.Query[droverv1.BaselineRequest, droverv1.BaselineResponse]{
	Remote: droverv1.PlanningServiceClient.Baseline,
	Local:  query.Baseline,
}

// baseline is of the CPUs in some files or, with no file, of the cluster's hosts.
func (a *app) baseline(
	ctx context.Context, files []string, request *droverv1.BaselineRequest, p *env.Planning,
) (*droverv1.BaselineResponse, error) {
	if len(files) == 0 {
		return baselineQuery.Ask(ctx, a.Env, p, request)
	}
	if request.GetSelector() != "" || p.Offline() {
		return nil, env.WrongCallf("give files, or a cluster's hosts with --selector or --from, and not both")
	}
	catalog, err := a.Catalog(p)
	if err != nil {
		return nil, err
	}
	machines, err := a.readCPUs(files, catalog)
	if err != nil {
		return nil, err
	}
	if request.GetByVendor() {
		return query.BaselinesByVendor(machines, catalog)
	}
	return query.BaselineOf(machines, catalog)
}

func baselineResultOf(response *droverv1.BaselineResponse) *baselineResult {
	common, spec := response.GetCpu(), response.GetSpec()
	r := &baselineResult{
		Architecture: common.GetArchitecture(),
		Vendor:       common.GetVendor(),
		Model:        common.GetModel(),
		Features:     orEmpty(common.GetFeatures()),
		AddressBits:  common.GetAddressBits(),
		XML:          response.GetXml(),
		Tradeoffs:    []tradeoff{},
	}
	r.Spec.Mode = spelling.Of(spec.GetMode())
	r.Spec.Model = spec.GetModel()
	r.Spec.Features = orEmpty(spec.GetFeatures())
	r.Nova.Mode = "custom"
	r.Nova.Models = spec.GetModel()
	r.Nova.Flags = strings.Join(spec.GetFeatures(), ",")
	for _, host := range response.GetHosts() {
		r.Hosts = append(r.Hosts, hostLoss{host.GetName(), orEmpty(host.GetGivesUp())})
	}
	for _, t := range response.GetTradeoffs()[:min(len(response.GetTradeoffs()), shownTradeoffs)] {
		r.Tradeoffs = append(r.Tradeoffs, tradeoff{orEmpty(t.GetWithout()), orEmpty(t.GetGain())})
	}
	return r
}

// orEmpty makes a nil list appear in JSON as [], and not as null.
func orEmpty(list []string) []string { return append([]string{}, list...) }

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

	// Hosts that give up the same features share a line, since a fleet has few kinds of CPU.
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
		lines = append(lines, spelling.Some(env.InOrder(alike[loss]), env.ShownHosts)+": "+loss)
	}
	section("What each host gives up:", lines...)

	lines = nil
	for _, t := range r.Tradeoffs {
		which := "this host"
		if len(t.Without) > 1 {
			which = fmt.Sprintf("these %d hosts", len(t.Without))
		}
		hosts := spelling.Some(env.InOrder(t.Without), env.ShownHosts)
		lines = append(lines, fmt.Sprintf("without %s (%s): + %s", which, hosts, strings.Join(t.Gain, ", ")))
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
