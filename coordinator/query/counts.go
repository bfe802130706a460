package query

import (
	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/scheduler/disruption"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// WithCounts returns a host or a budget of s with what its VMs add up to, so that a client need not list them. Any other
// object is returned as it is.
func WithCounts(s *state.State, typed object.Typed) object.Typed {
	switch o := typed.(type) {
	case *droverv1.Host:
		h, status := s.Host(o.GetMetadata().GetName()), proto.CloneOf(o.GetStatus())
		status.Vms, status.Reserved = new(uint32), h.Used.Proto()
		for range s.VMsOn(h.Name) {
			*status.Vms++
		}
		return &droverv1.Host{Metadata: o.GetMetadata(), Spec: o.GetSpec(), Status: status}
	case *droverv1.DisruptionBudget:
		return &droverv1.DisruptionBudget{Metadata: o.GetMetadata(), Spec: o.GetSpec(), Status: disruption.StatusOf(s, o)}
	default:
		return typed
	}
}
