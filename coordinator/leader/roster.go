package leader

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/state"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// callRoll tells every agent if the coordinators or the revoked hosts have changed.
func (t *Term) callRoll(committed *state.State) {
	roster := &nodev1.Roster{Coordinators: t.replica.APIAddresses(), RevokedHosts: map[string]*timestamppb.Timestamp{}}
	for p := range committed.Principals() {
		ended := p.GetExpiryTime() != nil && p.GetExpiryTime().AsTime().Before(time.Now())
		if p.GetRole() == droverv1.Role_ROLE_HOST && p.GetRevocationTime() != nil && !ended {
			roster.RevokedHosts[p.GetName()] = p.GetRevocationTime()
		}
	}
	if !proto.Equal(roster, t.roster.Load()) {
		t.roster.Store(roster)
		t.agents.revisit(committed, t.agents.connected())
	}
}
