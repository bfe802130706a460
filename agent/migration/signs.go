package migration

import (
	"context"
	"time"

	"github.com/drover-kvm/drover/agent/hypervisor"
	"github.com/drover-kvm/drover/agent/survival"
	"github.com/drover-kvm/drover/agent/wait"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

const (
	agentInterval = 2 * time.Second
	// agentAnswerLifetime is how long an answer vouches for a guest's agent. A guest can hang or reboot during a long copy.
	agentAnswerLifetime = 2 * agentInterval
)

// followAgent asks the guest's agent now and then, until ctx ends or the guest turns out to have none. Nothing waits for it.
func (s *source) followAgent(ctx context.Context) {
	for {
		reply, err := s.hypervisor.AskAgent(ctx, s.uid)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil && reply == hypervisor.AgentAnswered:
			s.agentAnsweredAt.Store(new(time.Now()))
		case err == nil && reply == hypervisor.AgentAbsent:
			s.agentAnsweredAt.Store(nil)
			return
		}
		if !wait.Sleep(ctx, agentInterval) {
			return
		}
	}
}

// signs returns what the guest was doing just before its pause.
func (s *source) signs() *nodev1.GuestSigns {
	answered := s.agentAnsweredAt.Load()
	return &nodev1.GuestSigns{AgentAnswered: answered != nil && time.Since(*answered) < agentAnswerLifetime}
}

// expectGuest has the guest's events collected from now on, for the watch that follows its arrival.
func (t *target) expectGuest() {
	t.mu.Lock()
	call := t.finishCall
	t.mu.Unlock()
	t.config.Watches.Expect(survival.Arrival{
		Migration: t.given.GetId(), VM: t.uid, Name: t.given.GetVm().GetName(), Signs: call.GetSigns(), PostCopy: call.GetPostCopy(),
	})
}
