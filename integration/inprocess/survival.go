package inprocess

import (
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// SetFate decides what becomes of each guest that migrates to the host from now on.
func (h *Host) SetFate(fate model.Fate) { h.libvirt.SetFate(fate) }

// StartGuestAgent starts an agent inside the guest.
func (v *VM) StartGuestAgent() {
	for _, c := range v.Copies() {
		v.cluster.Host(c.Host).libvirt.StartAgent(c.UUID)
	}
}

// AwaitSurvival waits until the migration's record has an outcome of its watch, and returns the record. It fails at once if
// the watch ends in another.
func (m *Migration) AwaitSurvival(want droverv1.SurvivalOutcome) (seen *droverv1.Survival) {
	c := m.cluster
	c.Helper()
	c.Await("the survival of "+m.Name+" is "+spelling.Of(want), func() bool {
		seen = m.Status().GetSurvival()
		return seen.GetOutcome() == want || seen != nil && seen.GetOutcome() != droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_WATCHING
	})
	if seen.GetOutcome() != want {
		c.Fatalf("the survival of %s is %s (%s), want %s", m.Name, spelling.Of(seen.GetOutcome()), seen.GetMessage(), spelling.Of(want))
	}
	return seen
}
