package api

import (
	"context"
	"iter"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/api/paging"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type events struct {
	droverv1.UnsafeEventServiceServer
}

func (events) ListEvents(ctx context.Context, request *droverv1.ListEventsRequest) (*droverv1.ListEventsResponse, error) {
	return listEvents(ctx, (*state.State).Events, request, "")
}

func (events) ListAudit(ctx context.Context, request *droverv1.ListAuditRequest) (*droverv1.ListAuditResponse, error) {
	page, err := listEvents(ctx, (*state.State).Audit, request.GetFilter(), request.GetUser())
	return &droverv1.ListAuditResponse{Events: page.GetEvents(), NextPageToken: page.GetNextPageToken()}, err
}

func listEvents(
	ctx context.Context, after func(*state.State, uint64) iter.Seq[*droverv1.Event], request *droverv1.ListEventsRequest, user string,
) (*droverv1.ListEventsResponse, error) {
	token, err := paging.ParseToken(request.GetPageToken())
	if err != nil {
		return nil, err
	}
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	response := new(droverv1.ListEventsResponse)
	page, scope := paging.New(request.GetPageSize()), gate.ScopeOf(ctx, s)
	for event := range after(s, token.Number) {
		if !matchesFilter(request.GetKind(), event.GetKind()) || !matchesFilter(request.GetName(), event.GetName()) ||
			!matchesFilter(request.GetUid(), event.GetUid()) || !matchesFilter(user, event.GetUser()) || !scope.Has(event.GetGroup()) {
			continue
		}
		if scope.Limited() {
			event = tenancy.CensorEvent(event)
		}
		if !page.Take(event) {
			response.NextPageToken = token.String()
			break
		}
		response.Events = append(response.Events, event)
		token.Number = event.GetSequence()
	}
	return response, nil
}

func matchesFilter[T comparable](asked, actual T) bool {
	var all T
	return asked == all || asked == actual
}

// audit records what a call is about to do outside the state. If this fails, the caller must not go ahead.
func audit(ctx context.Context, term *leader.Term, method string, kind droverv1.Kind, name, what string) error {
	_, err := leader.Do(ctx, term, func(turn *txn.Turn) (*struct{}, error) { return nil, turn.Audit(method, kind, name, what) })
	return err
}
