package api

import (
	"time"

	"github.com/drover-kvm/drover/coordinator/api/gate"
	"github.com/drover-kvm/drover/coordinator/api/roles"
	"github.com/drover-kvm/drover/coordinator/leader"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/coordinator/tenancy"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/pki"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// bookmarkInterval is how often a watcher is told the latest revision, so that it can resume even if its objects never change.
const bookmarkInterval = 5 * time.Second

type watch struct {
	kind     droverv1.Kind
	selector object.Selector
	user     pki.Identity
	send     func(*droverv1.WatchResponse) error
	// seen is the last revision that has been examined, and sent the last one that the client has been told.
	seen, sent uint64
}

func (o *objects) Watch(request *droverv1.WatchRequest, out droverv1.ObjectService_WatchServer) error {
	return routeStream(o.router, request, out, func(term *leader.Term, send func(*droverv1.WatchResponse) error) error {
		selector, err := object.ParseSelector(request.GetKind(), request.GetLabelSelector(), request.GetFieldSelector())
		if err != nil {
			return apierror.New(apierror.Invalid, "%v", err)
		}
		s, err := readFor(out.Context(), term, request)
		if err != nil {
			return err
		}
		w := &watch{kind: request.GetKind(), selector: selector, send: send, seen: request.GetAfterRevision()}
		w.user = gate.CallerOf(out.Context()).Identity
		if w.seen == 0 {
			if err := w.list(s); err != nil {
				return err
			}
		}
		bookmarks := time.NewTicker(bookmarkInterval)
		defer bookmarks.Stop()
		for {
			changes, more, err := o.router.replica.ChangesAfter(w.seen)
			if err == nil {
				err = w.deliver(o.router.replica.State(), changes)
			}
			if err != nil {
				return err
			}
			select {
			case <-more:
			case <-bookmarks.C:
				if err := w.bookmark(); err != nil {
					return err
				}
			case <-term.Over():
				return leader.ErrOver
			case <-out.Context().Done():
				return out.Context().Err()
			}
		}
	})
}

// list sends the current objects. They carry no revision, so a client that loses the stream half way begins again.
func (w *watch) list(s *state.State) error {
	for typed := range s.List(w.kind, "") {
		if typed := w.selected(s, typed); typed != nil {
			if err := w.send(&droverv1.WatchResponse{Type: droverv1.ChangeType_CHANGE_TYPE_ADDED, Object: object.Wrap(typed)}); err != nil {
				return err
			}
		}
	}
	w.seen = s.Revision()
	return w.bookmark()
}

// selected returns an object as the watcher sees it, or nil if they do not. So a VM that leaves a tenant's groups is deleted to them.
func (w *watch) selected(s *state.State, typed object.Typed) object.Typed {
	if !tenancy.ScopeOf(s, w.user).Sees(s, typed) {
		return nil
	}
	if typed := roles.Censor(w.user.Role, s.Present(typed)); w.selector.Matches(typed) {
		return typed
	}
	return nil
}

func (w *watch) bookmark() error {
	if w.sent == w.seen {
		return nil
	}
	w.sent = w.seen
	return w.send(&droverv1.WatchResponse{Type: droverv1.ChangeType_CHANGE_TYPE_BOOKMARK, Revision: w.seen})
}

func (w *watch) deliver(s *state.State, changes []state.Change) error {
	for _, change := range changes {
		w.seen = change.Revision
		if change.Kind != w.kind {
			continue
		}
		before, after := w.selected(s, change.Before), w.selected(s, change.After)
		matched, matches := before != nil, after != nil
		response := &droverv1.WatchResponse{Revision: change.Revision}
		switch {
		case matched && matches:
			response.Type = droverv1.ChangeType_CHANGE_TYPE_MODIFIED
			response.Object = object.Wrap(after)
		case matches:
			response.Type = droverv1.ChangeType_CHANGE_TYPE_ADDED
			response.Object = object.Wrap(after)
		case matched:
			response.Type = droverv1.ChangeType_CHANGE_TYPE_DELETED
			response.Object = object.Wrap(before)
		default:
			continue
		}
		if err := w.send(response); err != nil {
			return err
		}
		w.sent = w.seen
	}
	return nil
}
