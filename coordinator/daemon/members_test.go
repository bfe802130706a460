package daemon_test

import (
	"os"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/coordinator/daemon"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (c *cluster) refused(err error, phrase string) {
	c.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		c.Fatalf("got %v, want %q", err, phrase)
	}
}

func (c *cluster) add(m *member) error {
	_, err := c.admin().Members.AddMember(c.ctx(), &droverv1.AddMemberRequest{Name: m.name(), RaftAddress: m.config.Raft.Advertise})
	return err
}

func (c *cluster) remove(m *member) error {
	_, err := c.admin().Members.RemoveMember(c.ctx(), &droverv1.RemoveMemberRequest{Name: m.name()})
	return err
}

func (c *cluster) tolerates(n int32) {
	c.Helper()
	admin := c.admin()
	c.eventually("the members are healthy", func() bool {
		return must(admin.Members.ListMembers(c.ctx(), new(droverv1.ListMembersRequest))).GetFailureTolerance() == n
	})
}

func (c *cluster) has(admin *client.Client, name string) {
	c.Helper()
	if _, err := client.Get[*droverv1.VirtualMachine](c.ctx(), admin, name); err != nil {
		c.Fatal(err)
	}
}

func TestEveryCoordinatorIsReplacedWithoutLosingAnything(t *testing.T) {
	c := newCluster(t, 1)
	first := c.members[0]
	must(c.admin().Objects.Apply(c.ctx(), applyOf("web", "a")))
	c.refused(c.remove(first), "the only coordinator")

	second, third := c.newMember("c2"), c.newMember("c3")
	c.takeDown(second)
	c.refused(c.add(second), "it does not answer")
	c.start(second)
	c.start(third)
	_, err := c.admin().Members.AddMember(c.ctx(), &droverv1.AddMemberRequest{Name: "c3", RaftAddress: second.config.Raft.Advertise})
	c.refused(err, "is c2")
	for _, m := range []*member{second, third, third} {
		must(0, c.add(m))
	}
	c.tolerates(1)

	must(c.admin().Members.TransferLeadership(c.ctx(), &droverv1.TransferLeadershipRequest{Name: "c2"}))
	if leader, _ := c.roles(); leader != second {
		t.Errorf("%s leads", leader.name())
	}
	must(c.admin().Members.TransferLeadership(c.ctx(), &droverv1.TransferLeadershipRequest{Name: "c1"}))

	c.takeDown(third)
	c.tolerates(0)
	c.refused(c.remove(second), "would have to be healthy")
	_, err = c.admin().Members.TransferLeadership(c.ctx(), &droverv1.TransferLeadershipRequest{Name: "c3"})
	c.refused(err, "c3 cannot lead: it does not answer")
	c.start(third)
	c.tolerates(1)

	must(0, c.remove(first))
	c.takeDown(first)
	c.has(c.admin(second, third), "web")
}

func TestAMemberThatHasLostItsLogDoesNotVoteAgain(t *testing.T) {
	c := newCluster(t, 3)
	must(c.admin().Objects.Apply(c.ctx(), applyOf("web", "a")))
	c.tolerates(1)
	_, followers := c.roles()
	lost := followers[0]
	c.takeDown(lost)
	must(0, os.RemoveAll(lost.config.DataDir))
	c.refused(c.fails(lost), "has had a log")

	lost.config.InitialMembers = nil
	c.start(lost)
	c.refused(c.add(lost), "has lost its log")
	must(0, c.remove(lost))
	must(0, c.add(lost))
	c.tolerates(1)
}

func TestAClusterOfItsOwnIsNotTakenIn(t *testing.T) {
	c := newCluster(t, 1)
	other := c.newMember("c2")
	other.config.InitialMembers = []*droverv1.Member{{Name: "c2", RaftAddress: other.config.Raft.Advertise}}
	c.start(other)
	must(c.admin(other).Cluster.GetStatus(c.ctx(), new(droverv1.GetStatusRequest)))
	c.members = c.members[:1]
	c.refused(c.add(other), "it has a log already")
}

func TestOneSurvivorIsRecoveredAndTheOldMajorityCannotOverwriteIt(t *testing.T) {
	c := newCluster(t, 3)
	must(c.admin().Objects.Apply(c.ctx(), applyOf("web", "a")))
	survivor, others := c.roles()
	_, err := daemon.Recover(survivor.config)
	c.refused(err, "is in use")
	for _, m := range c.members {
		c.takeDown(m)
	}
	if left := must(daemon.Recover(survivor.config)); len(left) != 2 {
		t.Errorf("it leaves %v behind", left)
	}
	c.start(survivor)
	alone := c.admin(survivor)
	c.has(alone, "web")
	_, err = alone.Objects.Apply(c.ctx(), applyOf("db", "a"))
	c.refused(err, "drover cluster snapshot confirm")
	must(alone.Snapshots.Confirm(c.ctx(), new(droverv1.ConfirmRequest)))

	for _, m := range others {
		c.start(m)
	}
	must(c.admin(others...).Objects.Apply(c.ctx(), applyOf("of-the-old-cluster", "a")))
	must(alone.Objects.Apply(c.ctx(), applyOf("db", "a")))
	if members := must(alone.Cluster.GetStatus(c.ctx(), new(droverv1.GetStatusRequest))).GetMembers(); len(members) != 1 {
		t.Errorf("its members are %v", members)
	}

	for _, m := range others {
		c.takeDown(m)
	}
	for _, m := range others {
		must(0, os.RemoveAll(m.config.DataDir))
		m.config.InitialMembers = nil
		c.start(m)
		must(0, c.add(m))
	}
	c.tolerates(1)
	c.takeDown(survivor)
	c.has(c.admin(others...), "db")
}
