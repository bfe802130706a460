package client

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Get returns the object of type T with a name: client.Get[*droverv1.Host](ctx, c, "h1").
func Get[T object.Typed](ctx context.Context, c *Client, name string) (T, error) {
	var typed T
	response, err := c.Objects.Get(ctx, &droverv1.GetRequest{Kind: object.KindOf(typed), Name: name})
	typed, _ = object.Unwrap(response.GetObject()).(T)
	return typed, err
}

// All returns every object of type T.
func All[T object.Typed](ctx context.Context, c *Client) ([]T, error) {
	var none T
	objects, err := c.List(ctx, &droverv1.ListRequest{Kind: object.KindOf(none)})
	all := make([]T, len(objects))
	for i, typed := range objects {
		all[i], _ = typed.(T)
	}
	return all, err
}

// List returns the objects on every page of a listing.
func (c *Client) List(ctx context.Context, request *droverv1.ListRequest) ([]object.Typed, error) {
	var objects []object.Typed
	request = proto.CloneOf(request)
	for {
		page, err := c.Objects.List(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, o := range page.GetObjects() {
			objects = append(objects, object.Unwrap(o))
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return objects, nil
		}
	}
}

// ListEvents returns the events on every page of a listing.
func (c *Client) ListEvents(ctx context.Context, request *droverv1.ListEventsRequest) ([]*droverv1.Event, error) {
	request = proto.CloneOf(request)
	return allEvents(request, func() (eventPage, error) { return c.Events.ListEvents(ctx, request) })
}

// ListAudit returns the changes on every page of a listing.
func (c *Client) ListAudit(ctx context.Context, request *droverv1.ListAuditRequest) ([]*droverv1.Event, error) {
	request = proto.CloneOf(request)
	request.Filter = cmp.Or(request.GetFilter(), new(droverv1.ListEventsRequest))
	return allEvents(request.GetFilter(), func() (eventPage, error) { return c.Events.ListAudit(ctx, request) })
}

type eventPage interface {
	GetEvents() []*droverv1.Event
	GetNextPageToken() string
}

func allEvents(filter *droverv1.ListEventsRequest, ask func() (eventPage, error)) (events []*droverv1.Event, _ error) {
	for {
		page, err := ask()
		if err != nil {
			return nil, err
		}
		events = append(events, page.GetEvents()...)
		filter.PageToken = page.GetNextPageToken()
		if filter.GetPageToken() == "" {
			return events, nil
		}
	}
}
