package control_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/coordinator/control/backups"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// policy returns the manifest of a policy that backs up every VM on the hour. withPools leaves the clock at a minute past.
func policy(more string) string {
	return setting("BackupPolicy", "hourly", "selector: {}, schedule: '@hourly', pool: vault, "+more)
}

// policiesAfter lets time pass, and then plays the leader's round of the policies.
func (c *cluster) policiesAfter(d time.Duration) {
	c.Helper()
	c.pass(d)
	plan := backups.NewPlan(c.state, c.now)
	c.ok(c.turn(func(t *txn.Turn) error { return backups.Carry(t, plan) }))
	c.removeBackupFiles()
}

// backingUp checks which VMs have a backup under way.
func (c *cluster) backingUp(want string) {
	c.Helper()
	got := names(c.state.VMs(), func(vm *droverv1.VirtualMachine) bool { return state.WorkOf(vm) != nil })
	if strings.Join(got, " ") != want {
		c.Fatalf("at %s, %v are being backed up, want %q", c.now.Format(time.TimeOnly), got, want)
	}
}

func (c *cluster) overdue(want string) {
	c.Helper()
	if got := strings.Join(backups.Overdue(c.state, c.now), " "); got != want {
		c.Fatalf("at %s, %q is overdue, want %q", c.now.Format(time.TimeOnly), got, want)
	}
}

func (c *cluster) backupsIn(phase droverv1.BackupPhase) []string {
	return names(state.All[*droverv1.Backup](c.state), func(b *droverv1.Backup) bool { return b.GetStatus().GetPhase() == phase })
}

func TestAPolicyBacksUpOnceForAllTheTimesThatHavePassed(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.run("diskless", "1Gi", "", "b")
	c.ok(c.apply(policy("keep: 3")))
	c.policiesAfter(58 * time.Minute)
	c.backingUp("")
	for _, wait := range []time.Duration{time.Minute, 5 * time.Hour} {
		c.policiesAfter(wait)
		c.writesBackup("web")
		c.policiesAfter(time.Minute)
		c.backingUp("")
	}
	c.overdue("")
}

func TestAPolicySelectsVMsByLabel(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.run("db", "1Gi", drives("db"), "b")
	c.ok(c.apply(labelled("db", "1Gi", "db", drives("db")), strings.Replace(policy("keep: 1"), "{}", "{matchLabels: {app: db}}", 1)))
	c.policiesAfter(time.Hour)
	c.backingUp("db")
}

func TestAPolicyWaitsLongerAfterEachFailure(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.apply(policy("keep: 3")))
	c.policiesAfter(time.Hour)
	for _, wait := range []time.Duration{30 * time.Second, 4 * time.Minute, 32 * time.Minute, time.Hour, time.Hour} {
		c.workEnds("web", outcomeFailure, nil)
		c.policiesAfter(wait - time.Second)
		c.backingUp("")
		c.policiesAfter(time.Second)
		c.backingUp("web")
	}
	c.writesBackup("web")
	c.policiesAfter(time.Second)
	if failed := c.backupsIn(vmctl.BackupFailed); len(failed) > 0 {
		t.Errorf("%v are still on record after a success", failed)
	}
}

func TestABackupThatCannotBeginIsRecordedWithItsReason(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.apply(strings.Replace(policy("keep: 3"), "vault", "ceph", 1)))
	c.policiesAfter(time.Hour)
	c.policiesAfter(time.Second)
	failed := c.backupsIn(vmctl.BackupFailed)
	if len(failed) != 1 {
		t.Fatalf("%v have failed, want one", failed)
	}
	c.backupIs(failed[0], "Failed", "cannot hold backups")
}

func TestABackupIsOverdueAfterItsGraceEvenIfThePolicyIsSuspended(t *testing.T) {
	for more, wait := range map[string]time.Duration{"": 119 * time.Minute, ", grace: 600s": 69 * time.Minute} {
		c := withDisks(t, oneDisk)
		c.ok(c.apply(policy("keep: 1, suspend: true" + more)))
		c.policiesAfter(wait)
		c.overdue("")
		c.policiesAfter(time.Second)
		c.overdue("hourly/web")
		c.backingUp("")

		c.ok(c.apply(policy("keep: 1" + more)))
		c.policiesAfter(time.Second)
		c.overdue("hourly/web")
		c.writesBackup("web")
		c.overdue("")
	}
}

func TestAPolicyKeepsToItsLimitAndToOneBackupAHost(t *testing.T) {
	c := withPools(t)
	for _, name := range []string{"a1", "a2", "b1"} {
		c.run(name, "1Gi", drives(name), name[:1])
	}
	c.ok(c.apply(policy("keep: 1, maxConcurrent: 1")))
	for range 2 {
		c.policiesAfter(time.Hour)
		c.backingUp("a1")
	}
	c.ok(c.apply(policy("keep: 1")))
	c.policiesAfter(time.Second)
	c.backingUp("a1 b1")
	c.writesBackup("a1")
	c.policiesAfter(time.Second)
	c.backingUp("a2 b1") // a1 is due again, and has waited less
}

func TestAPolicyBeginsNoBackupOnAHostThatIsBeingDrained(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.run("db", "1Gi", drives("db"), "a")
	c.configure("evictionPolicy: {}, migrationLimits: {perSource: 1}")
	c.ok(c.apply(policy("keep: 1")))
	c.pass(time.Hour)
	c.drain(nil, "a")
	c.policiesAfter(time.Second)
	c.backingUp("")
	c.cooperate()
	c.policiesAfter(time.Second)
	c.backingUp("db")
}

func TestRetentionKeepsTheNewestBackupsWholeAndLittleElse(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, keep := rand.New(rand.NewPCG(seed, 0)), int(seed%4)+1
			c := withDisks(t, oneDisk)
			c.backUp("by-hand")
			c.ok(c.apply(policy(fmt.Sprint("keep: ", keep))))
			var whole []string
			for range 30 {
				c.policiesAfter(time.Hour)
				if _, order := c.workOrder("web"); random.IntN(4) == 0 {
					c.workEnds("web", outcomeFailure, nil)
				} else {
					whole = append(whole, order.GetWork().GetBackup().GetMetadata().GetName())
					c.writesBackup("web")
				}
				c.policiesAfter(0)
				for _, name := range slices.Concat([]string{"by-hand"}, whole[max(len(whole)-keep, 0):]) {
					chain := c.state.BackupChain(c.state.Backup(name))
					if len(chain) == 0 || chain[len(chain)-1].GetStatus().GetBase() != "" {
						t.Fatalf("%s cannot be restored from %v", name, chain)
					}
				}
				if kept := c.backupsIn(vmctl.BackupSucceeded); len(kept) > 2*keep {
					t.Fatalf("it has %v, to keep %d", kept, keep)
				}
			}
		})
	}
}

func TestADamagedBackupDoesNotCountAsKept(t *testing.T) {
	c := withDisks(t, oneDisk)
	c.ok(c.apply(policy("keep: 1")))
	for range 2 {
		c.policiesAfter(time.Hour)
		c.writesBackup("web")
	}
	both := c.backupsIn(vmctl.BackupSucceeded)
	c.verified(both[1], both[1], "a file is missing")
	c.policiesAfter(time.Second)
	c.backupIs(both[0], "Succeeded", "")
	c.backingUp("web")
}
