package client

import (
	"context"

	"google.golang.org/grpc"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// SurveyMobility returns where each running VM could go, the least mobile first.
func (c *Client) SurveyMobility(ctx context.Context, request *droverv1.SurveyMobilityRequest) (survey []*droverv1.Mobility, _ error) {
	for part, err := range resume(ctx, c,
		func(ctx context.Context) (grpc.ServerStreamingClient[droverv1.SurveyMobilityResponse], error) {
			return c.Maintenance.SurveyMobility(ctx, request)
		},
		func(*droverv1.SurveyMobilityResponse) {},
	) {
		if err != nil {
			return nil, err
		}
		if part.GetFirst() {
			survey = nil
		}
		survey = append(survey, part.GetVms()...)
	}
	return survey, nil
}
