package api

import (
	"slices"

	"github.com/drover-kvm/drover/coordinator/api/paging"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/query"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// SurveyMobility works on a committed state, and so holds up no turn.
func (m maintenance) SurveyMobility(request *droverv1.SurveyMobilityRequest, out droverv1.MaintenanceService_SurveyMobilityServer) error {
	return routeStream(m.router, request, out, func(term *leader.Term, send func(*droverv1.SurveyMobilityResponse) error) error {
		s, err := term.Read()
		if err != nil {
			return err
		}
		survey, err := query.Mobility(s, request)
		if err != nil {
			return err
		}
		if err := send(&droverv1.SurveyMobilityResponse{First: true}); err != nil {
			return err
		}
		for part := range slices.Chunk(survey, paging.MaxSize) {
			if err := send(&droverv1.SurveyMobilityResponse{Vms: part}); err != nil {
				return err
			}
		}
		return nil
	})
}
