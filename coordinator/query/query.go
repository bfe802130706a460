// Package query answers questions about a cluster: a state and a request go in, and the API's response comes out.
//
// The API, the dashboard and the CLI's --from all call it, so their answers cannot differ. It does no I/O and never
// changes the state. Some answers take seconds on a large cluster, so it is never called in the leader's turn.
package query

import (
	"slices"

	"google.golang.org/genproto/googleapis/rpc/errdetails"

	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/version"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// hostFilter parses a label selector for hosts. The empty selector chooses every host.
func hostFilter(byLabel string) (func(*state.Host) bool, error) {
	selector, err := object.ParseSelector(state.KindHost, byLabel, "")
	if err != nil {
		return nil, apierror.New(apierror.Invalid, "%v", err)
	}
	return func(h *state.Host) bool { return selector.MatchesLabelled(h.Object, h.Label) }, nil
}

// invalidField is the error for one field of a request. The CLI reads the attached detail to name its own flag instead.
func invalidField(field, description string) error {
	violation := &errdetails.BadRequest_FieldViolation{Field: field, Description: description}
	detail := &errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{violation}}
	return apierror.New(apierror.Invalid, "%s: %s", field, description).With(detail)
}

// KindsAt returns the kinds that a cluster with a feature level can store, each after those that it can refer to.
func KindsAt(level version.Level) []droverv1.Kind {
	return slices.DeleteFunc(state.Kinds(), func(kind droverv1.Kind) bool { return state.KindLevel(kind) > level })
}
