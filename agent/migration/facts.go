package migration

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
)

// factsLifetime is long enough for the steps of one preparation, which would otherwise each wait for libvirt to describe the host.
const factsLifetime = 2 * time.Second

// recentFacts is what a target's libvirt has last said about its host.
type recentFacts struct {
	facts   *hypervisor.Facts
	askedAt time.Time
}

// askFacts returns facts that libvirt has given for this migration, a moment ago at most.
func (t *target) askFacts(ctx context.Context) (*hypervisor.Facts, error) {
	if t.recent.facts != nil && time.Since(t.recent.askedAt) < factsLifetime {
		return t.recent.facts, nil
	}
	askedAt := time.Now()
	facts, err := t.host.AskFacts(ctx)
	if err == nil {
		t.recent = recentFacts{facts, askedAt}
	}
	return facts, err
}

// askFactsEarly uses the time that the source takes to begin.
func (t *target) askFactsEarly() {
	if !t.prepared && !t.given.GetCold() {
		_, _ = t.askFacts(t.wanted) // after a failure, the check asks again
	}
}
