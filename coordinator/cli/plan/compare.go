package plan

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// comparison is the verdict on every pair together, and on each.
type comparison struct {
	verdict
	Pairs []pairVerdict `json:"pairs"`
	// Unjudged says what a yes does not cover.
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
		guests, hosts, err := a.compareOperands(ctx, args, p)
		if err != nil {
			return err
		}
		result := compare(guests, hosts)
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
			a.Notef("note: %s are not judged; on a cluster, drover explain judges them", env.BeyondCPU)
		}
		if err == nil && !result.Compatible {
			return env.ErrAnswerIsNo
		}
		return err
	})
	return command
}

func (a *app) compareOperands(ctx context.Context, args []string, p *env.Planning) (guests, hosts []*namedCPU, err error) {
	catalog, err := a.Catalog(p)
	if err != nil {
		return nil, nil, err
	}
	var s *state.State
	operand := func(arg string) ([]*namedCPU, error) {
		word, name, _ := strings.Cut(arg, "/")
		kind, named := env.LookUpKind(word)
		if _, err := os.Stat(arg); err == nil || !named || strings.HasSuffix(arg, ".xml") {
			return a.readCPUs([]string{arg}, catalog)
		}
		if s == nil {
			s, err = a.ClusterState(ctx, p)
			if err != nil {
				return nil, err
			}
		}
		return cpuInCluster(s, kind, name)
	}
	guests, err = operand(args[0])
	if err == nil {
		hosts, err = operand(args[1])
	}
	return guests, hosts, err
}

func cpuInCluster(s *state.State, kind droverv1.Kind, name string) ([]*namedCPU, error) {
	c := &namedCPU{name: name}
	switch o := s.Get(kind, name).(type) {
	case nil:
		return nil, s.NotFound(kind, name)
	case *droverv1.Host:
		c.offer, c.Host = true, s.Host(name).CPU
	case *droverv1.VirtualMachine:
		c.guest, c.CPU = true, scheduler.Of(s).FrozenCPU(o)
	}
	if c.Features.Empty() && c.Architecture.HasModels() {
		return nil, env.WrongCallf("the CPU of %s is not known; a VM has one only while it runs", env.Reference(kind, name))
	}
	return []*namedCPU{c}, nil
}

func compare(guests, hosts []*namedCPU) comparison {
	all := comparison{verdict: verdict{Compatible: true, Reasons: []string{}}, Unjudged: env.BeyondCPU}
	var allMissing cpu.Set
	for _, g := range guests {
		guest := g.asGuest()
		for _, host := range hosts {
			mismatch := cpu.Compare(&guest, &host.CPU)
			var missing cpu.Set
			if mismatch&cpu.MissingFeatures != 0 {
				missing = cpu.Lacking(&guest, &host.CPU)
			}
			reasons := append(g.hypervisorReasons(host), mismatch.Reasons(&guest, &host.CPU)...)
			for _, c := range []*namedCPU{g, host} {
				if !c.Described() && mismatch&cpu.OtherArchitecture == 0 {
					reasons = append(reasons, "the answer is unknown, as nothing describes the CPU of "+c.name+"; give virsh capabilities of the host")
				}
			}
			v := verdict{len(reasons) == 0, missing.Names(), reasons}
			all.Pairs = append(all.Pairs, pairVerdict{g.name, host.name, v})
			all.Compatible = all.Compatible && v.Compatible
			allMissing = allMissing.Plus(missing)
			for _, reason := range v.Reasons {
				if !slices.Contains(all.Reasons, reason) {
					all.Reasons = append(all.Reasons, reason)
				}
			}
		}
	}
	all.Missing = allMissing.Names()
	return all
}

func (c *namedCPU) hypervisorReasons(host *namedCPU) []string {
	reasons := []string{}
	if c.accelerator != 0 && host.accelerator != 0 && c.accelerator != host.accelerator {
		reasons = append(reasons, fmt.Sprintf("it runs guests under %s and the guest runs under %s",
			spelling.Of(host.accelerator), spelling.Of(c.accelerator)))
	}
	if c.guest && !host.mayHave(c.machine) {
		reasons = append(reasons, fmt.Sprintf("its newest machine type is %s and the guest's is %s", host.machine, c.machine))
	}
	return reasons
}

// asGuest takes a host for the guest that it would boot by default.
func (c *namedCPU) asGuest() cpu.CPU {
	if !c.offer {
		guest := c.CPU
		if guest.Mode != cpu.Passthrough {
			guest.Features = cpu.Needs(guest.Features)
		}
		return guest
	}
	request := cpu.Request{Mode: cpu.HostModel}
	if !c.Architecture.HasModels() {
		request.Mode = cpu.Passthrough
	}
	return request.Plan(&c.Host, nil, nil, 0)
}
