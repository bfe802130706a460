package plan

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// comparison is the overall verdict, and the verdict on each pair of a guest and a host.
type comparison struct {
	verdict
	Pairs []pairVerdict `json:"pairs"`
	// Unjudged says what was not compared.
	Unjudged string `json:"unjudged"`
}

type verdict struct {
	Compatible bool     `json:"compatible"`
	Missing    []string `json:"missing"`
	Reasons    []string `json:"reasons"`
}

type pairVerdict struct {
	Guest string `json:"guest"`
	Host  string `json:"host"`
	verdict
}

func (a *app) compareCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "compare GUEST HOST",
		Short: "Say whether a running guest's CPU can live on a host; the exit status is 1 if not",
		Long: "Each is a file, as for baseline, or vm/NAME or host/NAME in the cluster. A host given as the\n" +
			"guest stands for a host-model guest that booted there.",
		Example: "  virsh dumpxml db-1 | drover cpu compare - new-server.xml\n  drover cpu compare vm/db-1 host/h2",
		Args:    cobra.ExactArgs(2),
	}
	o, p := env.OutputFlag(command), env.PlanningFlags(command)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		pairs, err := a.comparePairs(ctx, args[0], args[1], p)
		if err != nil {
			return err
		}
		result := comparisonOf(pairs)
		if o.Structured() {
			err = env.WriteResult(a.Env, o, result)
		} else {
			for _, pair := range result.Pairs {
				if pair.Compatible {
					a.Printf("%s can run on %s", pair.Guest, pair.Host)
				} else {
					a.Printf("%s cannot run on %s: %s", pair.Guest, pair.Host, strings.Join(pair.Reasons, "; "))
				}
			}
		}
		if !o.Structured() && result.Compatible {
			a.Notef("note: %s are not judged; on a cluster, drover explain judges them", beyondCPU)
		}
		if err == nil && !result.Compatible {
			return env.ErrAnswerIsNo
		}
		return err
	})
	return command
}

var compareQuery = env.Query[droverv1.CompareCPURequest, droverv1.CompareCPUResponse]{
	Remote: droverv1.PlanningServiceClient.CompareCPU,
	Local:  query.CompareCPU,
}

// comparePairs compares every guest of the first operand with every host of the second. A file may hold several.
func (a *app) comparePairs(ctx context.Context, guestArg, hostArg string, p *env.Planning) (pairs []pairVerdict, _ error) {
	if guest, host := ownerNamed(guestArg), ownerNamed(hostArg); guest != nil && host != nil {
		response, err := compareQuery.Ask(ctx, a.Env, p, &droverv1.CompareCPURequest{Guest: guest, Host: host})
		return []pairVerdict{pairOf(guest.GetName(), host.GetName(), response)}, err
	}
	guests, err := a.machinesOf(ctx, guestArg, p)
	if err != nil {
		return nil, err
	}
	hosts, err := a.machinesOf(ctx, hostArg, p)
	for _, guest := range guests {
		for _, host := range hosts {
			pairs = append(pairs, pairOf(guest.Name, host.Name, query.CompareMachines(guest, host)))
		}
	}
	return pairs, err
}

// ownerNamed returns the object that an operand such as vm/db names, or nil if the operand is a file.
func ownerNamed(arg string) *droverv1.CPUOwner {
	word, name, _ := strings.Cut(arg, "/")
	kind, isKind := env.LookUpKind(word)
	if _, err := os.Stat(arg); err == nil || !isKind || strings.HasSuffix(arg, ".xml") {
		return nil
	}
	return &droverv1.CPUOwner{Kind: kind, Name: name}
}

func (a *app) machinesOf(ctx context.Context, arg string, p *env.Planning) ([]*query.Machine, error) {
	owner := ownerNamed(arg)
	if owner == nil {
		catalog, err := a.Catalog(p)
		if err != nil {
			return nil, err
		}
		return a.readCPUs([]string{arg}, catalog)
	}
	s, err := a.ClusterState(ctx, p)
	if err != nil {
		return nil, err
	}
	machine, err := query.MachineIn(s, owner)
	if err != nil {
		return nil, err
	}
	return []*query.Machine{machine}, nil
}

func pairOf(guest, host string, response *droverv1.CompareCPUResponse) pairVerdict {
	return pairVerdict{guest, host, verdict{response.GetCompatible(), orEmpty(response.GetMissing()), orEmpty(response.GetReasons())}}
}

func comparisonOf(pairs []pairVerdict) comparison {
	all := comparison{verdict: verdict{Compatible: true, Reasons: []string{}}, Pairs: pairs, Unjudged: beyondCPU}
	var missing cpu.Set
	for _, pair := range pairs {
		all.Compatible = all.Compatible && pair.Compatible
		missing = missing.Plus(cpu.NewSet(pair.Missing...))
		for _, reason := range pair.Reasons {
			if !slices.Contains(all.Reasons, reason) {
				all.Reasons = append(all.Reasons, reason)
			}
		}
	}
	all.Missing = missing.Names()
	return all
}
