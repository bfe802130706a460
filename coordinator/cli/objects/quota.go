package objects

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// limitFlags adds the flags for a group's quota and for what it may use. It returns the function that puts them into a spec.
func limitFlags(command *cobra.Command) func(*droverv1.VMGroupSpec) error {
	flags, allowed := command.Flags(), new(droverv1.GroupAllowance)
	amounts := flags.StringToString("quota", nil, "the most that its members may have together, as `vcpus=N,memory=SIZE,storage=SIZE`")
	flags.StringSliceVar(&allowed.Pools, "pools", nil, "the only `pools` that its members may use")
	flags.StringSliceVar(&allowed.Networks, "networks", nil, "the only `networks` that its members may use")
	flags.StringSliceVar(&allowed.Files, "files", nil, "what its tenants may use as a disc or a kernel, as `POOL/VOLUME,...`")
	highest := flags.Int32("max-priority", 0, "the highest `value` that a member's priority class may have")
	return func(spec *droverv1.VMGroupSpec) error {
		quota := new(droverv1.GroupAmounts)
		if err := env.ParseFields(quota, *amounts); err != nil {
			return env.WrongCallf("--quota: %w", err)
		}
		allowed.MaxPriority = env.IfGiven(command, "max-priority", highest)
		spec.Quota, spec.Allowed = env.UnlessEmpty(quota), env.UnlessEmpty(allowed)
		return nil
	}
}

// quotaColumns shows each amount that a group's quota limits as USED/LIMIT.
func quotaColumns(group *droverv1.VMGroup) row {
	quota, used := group.GetSpec().GetQuota(), group.GetStatus().GetUsed()
	r := row{{heading: "vCPUs"}, {heading: "Memory"}, {heading: "Storage"}}
	if quota != nil && quota.Vcpus != nil {
		r[0].value = fmt.Sprintf("%d/%d", used.GetVcpus(), quota.GetVcpus())
	}
	if quota.GetMemory() != "" {
		r[1].value = used.GetMemory() + "/" + quota.GetMemory()
	}
	if quota.GetStorage() != "" {
		r[2].value = used.GetStorage() + "/" + quota.GetStorage()
	}
	return r
}
