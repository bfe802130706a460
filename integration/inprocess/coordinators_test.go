package inprocess_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/inprocess"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// With Raft's pipelining on, the replies that a deposed leader gets late can deadlock it, so that it never shuts down.
// That is a matter of chance, so the story has several rounds.
func TestALeaderThatWasBrieflyCutOffCanBeRestarted(t *testing.T) {
	inprocess.Run(t, inprocess.Options{Coordinators: 3, Hosts: 1}, func(c *cluster) {
		for round := range 8 {
			leader := c.Leader()
			c.Isolate(leader.Name)
			time.Sleep(250 * time.Millisecond) // it still leads, and its requests to the followers are piling up
			for i := range c.Coordinators {
				// The client takes the coordinators in turn, so one of these writes reaches the leader. None can be committed yet.
				_ = c.VM(fmt.Sprintf("vm-%d-%d", round, i)).Create(c.Within(20 * time.Millisecond))
			}
			time.Sleep(5 * time.Second)
			c.Heal()
			time.Sleep(time.Second)

			leader.Kill()
			leader.Start()
			c.Await("every coordinator is healthy", func() bool {
				list, err := c.Admin.Members.ListMembers(c.Context(), new(droverv1.ListMembersRequest))
				c.Check(err)
				return list.GetFailureTolerance() == 1
			})
		}
	})
}
