package query

import (
	"fmt"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/cpu"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// CompareCPU says whether the CPU of one VM or host of a cluster can run on another host.
func CompareCPU(s *state.State, request *droverv1.CompareCPURequest) (*droverv1.CompareCPUResponse, error) {
	guest, err := MachineIn(s, request.GetGuest())
	if err != nil {
		return nil, err
	}
	host, err := MachineIn(s, request.GetHost())
	if err != nil {
		return nil, err
	}
	return CompareMachines(guest, host), nil
}

// CompareMachines says whether a guest's CPU can run on a host.
func CompareMachines(guest, host *Machine) *droverv1.CompareCPUResponse {
	needs := guest.asGuest()
	mismatch := cpu.Compare(&needs, &host.CPU)
	response := &droverv1.CompareCPUResponse{Reasons: append(hypervisorReasons(guest, host), mismatch.Reasons(&needs, &host.CPU)...)}
	if mismatch&cpu.MissingFeatures != 0 {
		response.Missing = cpu.Lacking(&needs, &host.CPU).Names()
	}
	for _, m := range []*Machine{guest, host} {
		if !m.Described() && mismatch&cpu.OtherArchitecture == 0 {
			response.Reasons = append(response.Reasons,
				"the answer is unknown, as nothing describes the CPU of "+m.Name+"; give virsh capabilities of the host")
		}
	}
	response.Compatible = len(response.GetReasons()) == 0
	return response
}

func hypervisorReasons(guest, host *Machine) (reasons []string) {
	if guest.Accelerator != 0 && host.Accelerator != 0 && guest.Accelerator != host.Accelerator {
		reasons = append(reasons,
			fmt.Sprintf("it runs guests under %s and the guest runs under %s", spelling.Of(host.Accelerator), spelling.Of(guest.Accelerator)))
	}
	if guest.IsGuest && !mayHaveMachineType(host.MachineType, guest.MachineType) {
		reasons = append(reasons, fmt.Sprintf("its newest machine type is %s and the guest's is %s", host.MachineType, guest.MachineType))
	}
	return reasons
}

// asGuest returns the CPU that a guest needs. For a host, that is the CPU of a guest booted there with the default mode.
func (m *Machine) asGuest() cpu.CPU {
	if !m.IsHost {
		guest := m.CPU
		if guest.Mode != cpu.Passthrough {
			guest.Features = cpu.Needs(guest.Features)
		}
		return guest
	}
	request := cpu.Request{Mode: cpu.HostModel}
	if !m.Architecture.HasModels() {
		request.Mode = cpu.Passthrough
	}
	return request.Plan(&m.Host, nil, nil, 0)
}
