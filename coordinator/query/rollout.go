package query

import (
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The fields that WhatIf's errors about a rollout name.
const (
	UpgradeLikeField     = "upgradeLike"
	UpgradeSelectorField = "upgradeSelector"
)

// rollOut returns what would come of the upgrade that a request describes, and the state afterwards.
func rollOut(s *state.State, request *droverv1.WhatIfRequest) (*droverv1.Rollout, *state.State, error) {
	like := s.Host(request.GetUpgradeLike())
	switch {
	case request.GetUpgradeLike() == "":
		return nil, nil, invalidField(UpgradeSelectorField, "needs a host to upgrade like")
	case len(request.GetWithout())+len(request.GetAdd())+len(request.GetDropFeatures()) > 0:
		return nil, nil, invalidField(UpgradeLikeField, "does not go with hosts that are added or left out, or features that are dropped")
	case like == nil:
		return nil, nil, s.NotFound(state.KindHost, request.GetUpgradeLike())
	case like.StackID == state.StackOf(nil) && like.Status().GetMachineTypes() == nil:
		return nil, nil, invalidField(UpgradeLikeField, "nothing is known of the software of "+like.Name)
	}
	selected, err := hostFilter(request.GetUpgradeSelector())
	if err != nil {
		return nil, nil, invalidField(UpgradeSelectorField, apierror.Message(err))
	}
	var hosts []string
	for h := range s.Hosts() {
		if selected(h) {
			hosts = append(hosts, h.Name)
		}
	}
	if hosts == nil {
		return nil, nil, invalidField(UpgradeSelectorField, "it matches no host")
	}
	return planner.Rollout(s, like, hosts)
}
