package leader

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/state"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	// spreadPerHost is a few times what a handshake and a first report take of a coordinator's CPU.
	spreadPerHost = 3 * time.Millisecond
	mostSpread    = 15 * time.Second
	// The spread grows in steps of this many hosts, as each is told to all of them. A smaller fleet has none.
	spreadStep = 500
)

// updateRoster sends the roster to every agent if it has changed. It also applies their reports again, since a higher
// feature level stores more of them.
func (t *Term) updateRoster(committed *state.State) {
	roster := &nodev1.Roster{
		Coordinators: t.replica.APIAddresses(), RevokedHosts: map[string]*timestamppb.Timestamp{}, Files: committed.WantedFiles(),
	}
	roster.Level = uint32(committed.Level())
	roster.RedialSpread = durationpb.New(min(time.Duration(committed.HostCount()/spreadStep*spreadStep)*spreadPerHost, mostSpread))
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

// filesChanged reports whether hosts should be looking for other files than the roster says. That cannot wait for
// a tick, as a VM may be migrated the moment that it runs.
func (t *Term) filesChanged(committed *state.State) bool {
	return !slices.EqualFunc(committed.WantedFiles(), t.roster.Load().GetFiles(), func(a, b *droverv1.File) bool { return proto.Equal(a, b) })
}
