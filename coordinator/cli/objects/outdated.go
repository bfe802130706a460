package objects

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// extrasPatience keeps a listing from waiting behind slow questions to the leader.
const extrasPatience = 5 * time.Second

// outdated returns, by name, the running VMs among some objects that have fallen behind. A listing can do without, so there is no error.
func (a *app) outdated(ctx context.Context, objects ...object.Typed) map[string]*droverv1.Outdated {
	request := new(droverv1.ListOutdatedRequest)
	for _, typed := range objects {
		if vm, ok := typed.(*droverv1.VirtualMachine); ok && vm.GetStatus().GetHost() != "" {
			request.Vms = append(request.Vms, vm.GetMetadata().GetName())
		}
	}
	if len(request.GetVms()) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, extrasPatience)
	defer cancel()
	response, err := a.Client.Planning.ListOutdated(ctx, request)
	if err != nil && status.Code(err) != codes.Unimplemented {
		a.Notef("warning: cannot tell which VMs are outdated: %s", apierror.Message(err))
	}
	behind := map[string]*droverv1.Outdated{}
	for _, group := range response.GetGroups() {
		for _, name := range group.GetVms() {
			behind[name] = group.GetOutdated()
		}
	}
	return behind
}

// briefOutdated is one word for a column.
func briefOutdated(o *droverv1.Outdated) string {
	var parts []string
	for _, part := range []struct {
		holds bool
		word  string
	}{
		{len(o.GetSecurityFeatures()) > 0, "security"},
		{len(o.GetFeatures()) > 0, "+" + strings.ReplaceAll(spelling.Count(len(o.GetFeatures()), "feature"), " ", "-")},
		{o.GetDeprecatedMachineType() != "", "deprecated"},
		{o.GetMachineType() != "", o.GetMachineType()},
		{o.GetFirmware() != "", "firmware"},
	} {
		if part.holds {
			parts = append(parts, part.word)
		}
	}
	return strings.Join(parts, ",")
}
