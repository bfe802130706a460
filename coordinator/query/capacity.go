package query

import (
	"fmt"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/quantity"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Capacity sums what the selected hosts have and what is reserved on them.
func Capacity(s *state.State, request *droverv1.CapacityRequest) (*droverv1.CapacityResponse, error) {
	chosen, err := hostFilter(request.GetSelector())
	if err != nil {
		return nil, err
	}
	response := new(droverv1.CapacityResponse)
	for _, sum := range planner.SumCapacity(s, request.GetByLabel(), chosen) {
		group := &droverv1.CapacityGroup{
			Infra:  sum.Infra,
			Hosts:  uint32(sum.Hosts),
			Open:   uint32(sum.Open),
			Vms:    uint32(sum.VMs),
			Cpu:    useOf(sum.Allocatable.CPU, sum.Reserved.CPU, sum.Free.CPU),
			Memory: useOf(sum.Allocatable.Memory, sum.Reserved.Memory, sum.Free.Memory),
		}
		if sum.Labelled {
			group.Value = &sum.Value
		}
		response.Groups = append(response.Groups, group)
	}
	return response, nil
}

type amount interface {
	quantity.Bytes | quantity.MilliCPU
	fmt.Stringer
}

func useOf[T amount](allocatable, reserved, free T) *droverv1.CapacityUse {
	// A described host may have VMs and no allocatable amount, so the ratio is capped.
	ratio := float64(min(reserved, 10*allocatable)) / float64(max(allocatable, 1))
	return &droverv1.CapacityUse{
		Allocatable: allocatable.String(),
		Reserved:    reserved.String(),
		Percent:     uint32(100*ratio + 0.5),
		Free:        free.String(),
	}
}
