package query

import (
	"strings"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Resilience tries the failure of each selected host, or of each group of hosts that share a label's value.
func Resilience(s *state.State, request *droverv1.ResilienceRequest) (*droverv1.ResilienceResponse, error) {
	chosen, err := hostFilter(request.GetSelector())
	if err != nil {
		return nil, err
	}
	losses := planner.Resilience(s, request.GetByLabel(), chosen)
	if len(losses) == 0 {
		return nil, noHostToLose(request)
	}
	response := &droverv1.ResilienceResponse{Resilient: true}
	for _, loss := range losses {
		result := &droverv1.HostLoss{Domain: loss.Domain, Hosts: loss.Hosts, Vms: uint32(loss.VMs), Restart: loss.Restart}
		for _, stranded := range loss.Stranded {
			result.Stranded = append(result.Stranded, &droverv1.StrandedVM{Vm: stranded.VM, Reason: stranded.Reason})
		}
		response.Losses = append(response.Losses, result)
		if loss.Restart != droverv1.Evacuation_EVACUATION_FULL {
			response.Resilient = false
		}
	}
	return response, nil
}

// noHostToLose is an error, so that a mistyped label is not taken for a resilient cluster.
func noHostToLose(request *droverv1.ResilienceRequest) error {
	if labels := strings.Trim(request.GetByLabel()+","+request.GetSelector(), ","); labels != "" {
		return apierror.New(apierror.NotFound, "there is no host to lose; none has the labels %q", labels)
	}
	return apierror.New(apierror.NotFound, "there is no host to lose: the cluster has none")
}
