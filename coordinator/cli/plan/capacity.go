package plan

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/query"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type capacityResult struct {
	Label  string        `json:"label,omitempty"`
	Groups []capacitySum `json:"groups"`
}

type capacitySum struct {
	// Value is null for hosts without the label.
	Value  *string    `json:"value"`
	Infra  bool       `json:"infra"`
	Hosts  uint32     `json:"hosts"`
	Open   uint32     `json:"open"`
	VMs    uint32     `json:"vms"`
	CPU    useOfHosts `json:"cpu"`
	Memory useOfHosts `json:"memory"`
}

type useOfHosts struct {
	Allocatable string `json:"allocatable"`
	Reserved    string `json:"reserved"`
	Percent     uint32 `json:"percent"`
	Free        string `json:"free"`
}

func useOf(use *droverv1.CapacityUse) useOfHosts {
	return useOfHosts{use.GetAllocatable(), use.GetReserved(), use.GetPercent(), use.GetFree()}
}

var capacityQuery = env.Query[droverv1.CapacityRequest, droverv1.CapacityResponse]{
	Remote: droverv1.PlanningServiceClient.Capacity,
	Local:  query.Capacity,
}

func (u useOfHosts) String() string {
	return fmt.Sprintf("%s/%s (%d%%)", u.Reserved, u.Allocatable, u.Percent)
}

func (a *app) capacityCommand() *cobra.Command {
	var by, byLabel string
	command := &cobra.Command{
		Use:   "capacity [--by LABEL]",
		Short: "Sum what hosts have and what VMs reserve, by any label",
		Long: "Hosts labelled " + planner.InfraLabel + " are counted apart. What is free is on the\n" +
			"open hosts: those that are ready and not cordoned.",
		Example: "  drover capacity --by topology.kubernetes.io/zone",
		Args:    cobra.NoArgs,
	}
	o, p := env.OutputFlag(command), env.PlanningFlags(command)
	command.Flags().StringVar(&by, "by", "", "the `label` to sum by")
	command.Flags().StringVarP(&byLabel, "selector", "l", "", "only hosts with these labels")
	command.RunE = a.Runs(func(ctx context.Context, _ []string) error {
		response, err := capacityQuery.Ask(ctx, a.Env, p, &droverv1.CapacityRequest{ByLabel: by, Selector: byLabel})
		if err != nil {
			return err
		}
		result := capacityResult{Label: by, Groups: []capacitySum{}}
		for _, group := range response.GetGroups() {
			result.Groups = append(result.Groups, capacitySum{
				Value: group.Value, Infra: group.GetInfra(), Hosts: group.GetHosts(), Open: group.GetOpen(), VMs: group.GetVms(),
				CPU: useOf(group.GetCpu()), Memory: useOf(group.GetMemory()),
			})
		}
		if o.Structured() {
			return env.WriteResult(a.Env, o, result)
		}
		return a.writeCapacity(result)
	})
	return command
}

func (a *app) writeCapacity(result capacityResult) error {
	t := env.NewTable(result.Label, "ROLE", "HOSTS", "OPEN", "VMS", "CPU", "FREE-CPU", "MEMORY", "FREE-MEMORY")
	for _, sum := range result.Groups {
		value, role := "(none)", "worker"
		if sum.Value != nil {
			value = *sum.Value
		}
		if sum.Infra {
			role = "infra"
		}
		t.Add(value, role, fmt.Sprint(sum.Hosts), fmt.Sprint(sum.Open), fmt.Sprint(sum.VMs), sum.CPU.String(), sum.CPU.Free,
			sum.Memory.String(), sum.Memory.Free)
	}
	t.SortBy(0)
	if result.Label == "" {
		for i := range t.Rows {
			t.Rows[i] = t.Rows[i][1:]
		}
	}
	return t.Write(a.Stdout)
}
