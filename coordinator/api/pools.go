package api

import (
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

const (
	// findVolumesTimeout is how long hosts have to look for the volumes of one request.
	findVolumesTimeout = 15 * time.Second
	// hintTimeout is how long they have for questions that only lead to a warning or to another name, and maxHints how many of
	// those one request asks.
	hintTimeout = 2 * time.Second
	maxHints    = 16
)

// findVolumes asks hosts about the disks whose size or pool a request changes, and about some that it gives to VMs.
func (r *router) findVolumes(ctx context.Context, request *droverv1.ApplyRequest) vmctl.Volumes {
	ctx, cancel := context.WithTimeout(ctx, findVolumesTimeout)
	defer cancel()
	hinting, cancelHints := context.WithTimeout(ctx, hintTimeout)
	defer cancelHints()
	s, found, hints := r.replica.State(), vmctl.Volumes{}, 0
	for _, o := range request.GetObjects() {
		for _, edit := range vmctl.DiskEdits(s, o.GetVirtualMachine()) {
			if !edit.Given {
				found[edit.Key()] = r.findVolume(ctx, s, edit)
			} else if hints < maxHints {
				found[edit.Key()], hints = r.findVolume(hinting, s, edit), hints+1
			}
		}
	}
	return found
}

func (r *router) findVolume(ctx context.Context, s *state.State, edit vmctl.DiskEdit) vmctl.Volume {
	for _, h := range edit.Hosts(s) {
		// If a host does not answer, the work itself finds out what is there.
		if answer, _ := r.askForVolume(ctx, s, h, edit.Disk); answer.GetFound() {
			return vmctl.Volume{Pool: h.Pool(edit.Disk.GetPool()), Size: quantity.Bytes(answer.GetSize()), LooksQCOW2: answer.GetLooksQcow2()}
		}
	}
	return vmctl.Volume{}
}

func (r *router) askForVolume(
	ctx context.Context, s *state.State, h *state.Host, disk *droverv1.Disk,
) (answer *nodev1.FindVolumeResponse, err error) {
	what := "look for " + object.VolumeName(disk)
	if err := txn.CheckLevel(s, version.Conditions, what, h.Name); err != nil {
		return nil, err
	}
	err = r.askAgent(s, h.Name, what, func(agent nodev1.AgentServiceClient) (err error) {
		answer, err = agent.FindVolume(ctx, &nodev1.FindVolumeRequest{Disk: disk})
		return err
	})
	return answer, err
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
