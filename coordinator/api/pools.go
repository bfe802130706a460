package api

import (
	"cmp"
	"context"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/quantity"
	"github.com/drover-kvm/drover/pkg/version"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// findVolumesTimeout is how long hosts have to look for the volumes of one request.
const findVolumesTimeout = 15 * time.Second

// findVolumes asks hosts about the disks whose size or pool a request changes.
func (r *router) findVolumes(ctx context.Context, request *droverv1.ApplyRequest) vmctl.Volumes {
	ctx, cancel := context.WithTimeout(ctx, findVolumesTimeout)
	defer cancel()
	s, found := r.replica.State(), vmctl.Volumes{}
	for _, o := range request.GetObjects() {
		for _, edit := range vmctl.DiskEdits(s, o.GetVirtualMachine()) {
			found[edit.Key()] = r.findVolume(ctx, s, edit)
		}
	}
	return found
}

func (r *router) findVolume(ctx context.Context, s *state.State, edit vmctl.DiskEdit) (volume vmctl.Volume) {
	what := "look for " + object.VolumeName(edit.Disk)
	for _, h := range edit.Hosts(s) {
		var answer *nodev1.FindVolumeResponse
		err := txn.CheckLevel(s, version.Conditions, what, h.Name)
		if err == nil {
			err = r.askAgent(s, h.Name, what, func(agent nodev1.AgentServiceClient) (err error) {
				answer, err = agent.FindVolume(ctx, &nodev1.FindVolumeRequest{Disk: edit.Disk})
				return err
			})
		}
		if answer.GetFound() {
			return vmctl.Volume{Pool: h.Pool(edit.Disk.GetPool()), Size: quantity.Bytes(answer.GetSize())}
		}
		volume.Err = cmp.Or(volume.Err, err)
	}
	return volume
}

func (h hosts) AcceptPool(ctx context.Context, request *droverv1.AcceptPoolRequest) (*droverv1.AcceptPoolResponse, error) {
	s, err := termOf(ctx).Read()
	if err != nil {
		return nil, err
	}
	what := "accept the pool " + request.GetPool()
	response := new(droverv1.AcceptPoolResponse)
	if err := txn.CheckLevel(s, version.Conditions, what, request.GetHost()); err != nil {
		return nil, err
	}
	if err := audit(ctx, termOf(ctx), "AcceptPool", state.KindHost, request.GetHost(), "asked to "+what); err != nil {
		return nil, err
	}
	return response, h.router.askAgent(s, request.GetHost(), what, func(agent nodev1.AgentServiceClient) error {
		answer, err := agent.RememberPool(ctx, &nodev1.RememberPoolRequest{Pool: request.GetPool()})
		response.Id = answer.GetId()
		return err
	})
}
