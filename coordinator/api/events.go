package api

import (
	"context"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type events struct {
	droverv1.UnsafeEventServiceServer
}

func (events) ListEvents(ctx context.Context, request *droverv1.ListEventsRequest) (*droverv1.ListEventsResponse, error) {
	token, err := parseToken(request.GetPageToken())
	if err != nil {
		return nil, err
	}
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	response, page := new(droverv1.ListEventsResponse), newPage(request.GetPageSize())
	for event := range s.Events(token.number) {
		if !selects(request.GetKind(), event.GetKind()) || !selects(request.GetName(), event.GetName()) || !selects(request.GetUid(), event.GetUid()) {
			continue
		}
		if !page.take(event) {
			response.NextPageToken = token.String()
			break
		}
		response.Events, token.number = append(response.Events, event), event.GetSequence()
	}
	return response, nil
}

func selects[T comparable](asked, actual T) bool {
	var all T
	return asked == all || asked == actual
}
