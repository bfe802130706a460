package query

import (
	"github.com/drover-kvm/drover/coordinator/control/job/rolling"
	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Waves plans a rolling maintenance. A host with the name of one of the coordinators is assumed to run it.
// read measures the guests of some plans for their times, and may be nil.
func Waves(
	s *state.State, request *droverv1.WavesRequest, coordinators []*droverv1.Member, read func(...*droverv1.Plan) forecast.Readings,
) (*droverv1.WavesResponse, error) {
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
	var plans []*droverv1.Plan
	for _, wave := range waves {
		plans = append(plans, wave.Plan)
		planned := &droverv1.Wave{Hosts: wave.Hosts, Plan: wave.Plan}
		for _, overlap := range wave.Overlaps {
			planned.Warnings = append(planned.Warnings, overlap.String())
		}
		response.Waves = append(response.Waves, planned)
	}
	var readings forecast.Readings
	if read != nil {
		readings = read(plans...)
	}
	forecast.Learn(s).TimeWaves(s, response, selection.Spec, readings)
	return response, nil
}
