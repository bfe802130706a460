package objects

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"

	"github.com/drover-kvm/drover/coordinator/scheduler/tolerance"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	zoneLabel = "topology.kubernetes.io/zone"
	// shownTaints is how many taints a listing has. drover describe has all.
	shownTaints = 2
)

// hostUse returns the columns that say where a host is, and how full.
func hostUse(host *droverv1.Host) row {
	var taints []string
	for _, taint := range host.GetSpec().GetTaints() {
		taints = append(taints, tolerance.FormatTaint(taint))
	}
	if more := len(taints) - shownTaints; more > 0 {
		taints = append(taints[:shownTaints], fmt.Sprint("+", more))
	}
	status := cmp.Or(host.GetStatus(), new(droverv1.HostStatus))
	return row{
		{"Zone", host.GetMetadata().GetLabels()[zoneLabel]},
		{"Taints", strings.Join(taints, ",")},
		{"VMs", count(status.Vms)},
		{"Reserved", shares(status.GetReserved(), status.GetAllocatable())},
	}
}

// count returns "" for a number that the coordinator has not given.
func count(n *uint32) string {
	if n == nil {
		return ""
	}
	return fmt.Sprint(*n)
}

// shares returns the parts of some CPU and memory, as in "25%/50%", or "" if they are not known.
func shares(part, whole *droverv1.Resources) string {
	p, w := quantity.Read(part, quantity.Resources{}), quantity.Read(whole, quantity.Resources{})
	if part == nil || w.CPU == 0 || w.Memory == 0 {
		return ""
	}
	return fmt.Sprintf("%.0f%%/%.0f%%", 100*float64(p.CPU)/float64(w.CPU), 100*float64(p.Memory)/float64(w.Memory))
}

// mostNamedHosts is how many hosts are asked about by name. For more, it is cheaper to ask about all.
const mostNamedHosts = 100

// measuredLoad returns by name what some hosts really use. A listing can do without, so there is no error.
func (a *app) measuredLoad(ctx context.Context, hosts []object.Typed) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, extrasPatience)
	defer cancel()
	request := new(droverv1.TopHostsRequest)
	if len(hosts) <= mostNamedHosts {
		request.Names = env.NamesOf(hosts)
	}
	response, _ := a.Client.Usage.TopHosts(ctx, request)
	loads := map[string]string{}
	for _, host := range response.GetItems() {
		if host.GetTime() != nil {
			loads[host.GetName()] = shares(&droverv1.Resources{Cpu: host.GetCpu(), Memory: host.GetMemory()}, host.GetCapacity())
		}
	}
	return loads
}
