package query

import (
	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Waves plans a rolling maintenance. A host with the name of one of the coordinators is assumed to run it.
func Waves(s *state.State, request *droverv1.WavesRequest, coordinators []*droverv1.Member) (*droverv1.WavesResponse, error) {
	selection, err := rolling.Select(s, request.GetSpec())
	if err != nil {
		return nil, err
	}
	waves, err := rolling.Question(s, selection.Spec, selection.Hosts, coordinators).Plan(s)
	if err != nil {
		return nil, err
	}
	response := &droverv1.WavesResponse{AttachesTo: selection.AttachTo.GetMetadata().GetName()}
	if selection.Refusal != nil {
		response.Refusal = selection.Refusal.Error()
	}
	for _, wave := range waves {
		planned := &droverv1.Wave{Hosts: wave.Hosts, Plan: wave.Plan}
		for _, overlap := range wave.Overlaps {
			planned.Warnings = append(planned.Warnings, overlap.String())
		}
		response.Waves = append(response.Waves, planned)
	}
	return response, nil
}
