package control_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/drover-kvm/drover/coordinator/backup"
	"github.com/drover-kvm/drover/coordinator/control/migration"
	"github.com/drover-kvm/drover/coordinator/control/restore"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// threeToDrain has the VMs x, y and z on a, and a drain of a that may stop them.
func threeToDrain(t *testing.T) *cluster {
	c := ranked(t, "8Gi", "8Gi")
	for _, name := range []string{"x", "y", "z"} {
		c.run(name, "1Gi", "", "a")
	}
	c.drain(allowStops, "a")
	return c
}

func (c *cluster) closedPairs() (names []string) {
	for pair := range state.All[*droverv1.ClosedPair](c.state) {
		names = append(names, pair.GetMetadata().GetName())
	}
	return names
}

func TestADrainWaitsUntilItsFirstGuestHasBeenWatched(t *testing.T) {
	for _, test := range []struct {
		outcome droverv1.SurvivalOutcome
		watched time.Duration
		next    string
	}{
		{migration.Survived, 2 * time.Second, "y>b, z>b"},
		{migration.SurvivalUnknown, 15 * time.Second, "y>b, z>b"}, // idle
		{migration.SurvivalUnknown, time.Second / 2, "y>b"},       // paused
	} {
		c := threeToDrain(t)
		c.doing("x>b")
		m := c.endsUnwatched("x", true)
		c.doing("")
		c.drainIs("Running", "x goes first")
		survival := &droverv1.Survival{Outcome: test.outcome, Watched: durationpb.New(test.watched)}
		c.report("b", &nodev1.Report{Watches: []*nodev1.WatchResult{{Id: m.GetMetadata().GetUid(), Survival: survival}}})
		c.doing(test.next)
	}
}

func TestADrainGoesOnIfNothingIsHeardOfTheWatch(t *testing.T) {
	c := threeToDrain(t)
	c.endsUnwatched("x", true)
	c.pass(2 * time.Minute)
	c.doing("y>b")
}

func twoHostsToDrain(t *testing.T) *cluster {
	c := ranked(t, "8Gi", "8Gi", "8Gi")
	c.run("x", "1Gi", "", "a")
	c.run("x2", "1Gi", "", "a")
	c.run("y", "1Gi", "", "b")
	c.drain(allowStops, "a", "b")
	return c
}

func TestDrainsShareTheirFirstGuest(t *testing.T) {
	c := twoHostsToDrain(t)
	c.doing("x>c")
	c.ends("x", true)
	c.doing("x2>c, y>c")

	c = twoHostsToDrain(t)
	c.watched(c.endsUnwatched("x", true), migration.Died)
	c.pass(time.Second)
	c.doing("")
	c.is("y", "Running on b")
}

func TestADrainWaitsForTheWatchOfOneThatHasEnded(t *testing.T) {
	for outcome, next := range map[droverv1.SurvivalOutcome]string{migration.Survived: "y>c, y2>c", migration.Died: ""} {
		c := ranked(t, "8Gi", "8Gi", "8Gi")
		c.run("x", "1Gi", "", "a")
		c.run("y", "1Gi", "", "b")
		c.run("y2", "1Gi", "", "b")
		c.drain(allowStops, "a", "b")
		c.pass(time.Second)
		m := c.endsUnwatched("x", true)
		c.drainIs("Succeeded", "1 VM moved")
		c.pass(time.Second)
		c.doing("")
		c.watched(m, outcome)
		c.pass(time.Second)
		c.doing(next)
	}
}

func TestADeathAbortsTheMigrationsOfOtherDrains(t *testing.T) {
	c := twoHostsToDrain(t)
	c.ends("x", true)
	c.watched(c.endsUnwatched("x2", true), migration.Died)
	m := c.endsUnwatched("y", false)
	if got := c.state.Migration(m.GetMetadata().GetName()).GetStatus().GetMessage(); !strings.Contains(got, "another guest did not survive") {
		t.Errorf("it ended with %q", got)
	}
	c.pass(time.Minute)
	c.is("y", "Running on b")
}

func TestResetsFarApartCloseNoPair(t *testing.T) {
	c := threeToDrain(t)
	c.watched(c.endsUnwatched("x", true), migration.WasReset)
	c.pass(2 * time.Hour)
	c.drain(nil, "a")
	c.watched(c.endsUnwatched("y", true), migration.WasReset)
	if closed := c.closedPairs(); closed != nil {
		t.Errorf("they have closed %v", closed)
	}
}

func TestADrainShutsNothingDownBecauseOfAVerdict(t *testing.T) {
	const nearDB = "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
		"[{labelSelector: {matchLabels: {app: db}}, topologyKey: kubernetes.io/hostname}]}}"
	for name, setUp := range map[string]func(*cluster){
		"its own, if it may relocate": func(c *cluster) {
			c.run("x", "1Gi", "evictionStrategy: Relocate", "a")
			c.tries("x", "b", linkFault)
			c.tries("x", "c", linkFault)
		},
		"on a move that makes room": func(c *cluster) {
			c.run("x", "4Gi", "", "a")
			c.run("y", "2Gi", "", "b")
			c.tries("y", "c", linkFault)
		},
		"on its companion": func(c *cluster) {
			c.ok(c.apply(db("d", "")))
			c.sees("d", nodev1.DomainState_DOMAIN_STATE_RUNNING)
			c.run("x", "1Gi", nearDB, "a")
			c.tries("d", "b", linkFault)
			c.tries("d", "c", linkFault)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := ranked(t, "8Gi", "4Gi", "3Gi")
			setUp(c)
			c.drain(allowStops, "a")
			c.drainIs("Blocked", "it is not stopped for that")
			c.is("x", "Running on a")
		})
	}
}

func TestAGuestThatDiesHaltsTheDrainAndClosesThePair(t *testing.T) {
	c := threeToDrain(t)
	c.watched(c.endsUnwatched("x", true), migration.Died)
	c.drainIs("Failed", "x did not survive its migration to b")
	c.doing("")
	_, err := c.migrate("y", "b")
	c.refused(err, apierror.NoFeasibleHost, "drover reopen "+c.closedPairs()[0])

	// Neither a new drain nor a taint stops a guest for it, and it bars no boot.
	c.pass(time.Second)
	c.drain(allowStops, "a")
	c.drainIs("Blocked", "it is not stopped for that")
	c.ok(c.apply(`{apiVersion: drover/v1, kind: Host, metadata: {name: a},
		spec: {unschedulable: true, taints: [{key: k, effect: NoExecute}]}}`))
	c.pass(time.Second)
	c.doing("")
	c.is("y", "Running on a")
	c.ok(c.apply(vm("fresh", "1Gi", "")))
	c.is("fresh", "Starting on b")

	_, err = call(c, migration.Reopen, &droverv1.ReopenRequest{Pair: c.closedPairs()[0]})
	c.ok(err)
	c.review()
	c.cooperate()
	c.drainIs("Succeeded", "3 VMs moved")
}

func TestALaterDeathAbortsTheMigrationsUnderWay(t *testing.T) {
	c := threeToDrain(t)
	c.ends("x", true)
	c.watched(c.endsUnwatched("y", true), migration.Died)
	if m := c.state.Migration(c.state.VM("z").GetStatus().GetMigration()); m.GetStatus().GetAbort() == 0 {
		t.Errorf("it goes on: %v", m)
	}
	c.ends("z", false)
	c.drainIs("Failed", "y did not survive")
}

func TestOneResetHaltsADrainAndASecondClosesThePair(t *testing.T) {
	c := threeToDrain(t)
	c.watched(c.endsUnwatched("x", true), migration.WasReset)
	c.drainIs("Failed", "if the guest only rebooted, ask again")
	if closed := c.closedPairs(); closed != nil {
		t.Fatalf("one reset has closed %v", closed)
	}
	c.pass(time.Second)
	c.drain(nil, "a")
	c.doing("y>b")
	c.watched(c.endsUnwatched("y", true), migration.WasReset)
	if c.closedPairs() == nil {
		t.Error("two resets in a row have closed no pair")
	}
}

func TestAClosedPairIsSavedAndOutlastsARestore(t *testing.T) {
	c := threeToDrain(t)
	before := c.save()
	c.watched(c.endsUnwatched("x", true), migration.Died)
	var saved bytes.Buffer
	c.ok(backup.Write(&saved, c.save()))
	file, err := backup.Read(&saved)
	c.ok(err)
	if name := c.closedPairs()[0]; file.State.Get(state.KindClosedPair, name) == nil {
		t.Errorf("the file lacks the pair %s", name)
	}
	c.state, err = restore.Restore(before, c.state, "test", c.now, [32]byte{})
	c.ok(err)
	if c.closedPairs() == nil {
		t.Error("restoring an earlier snapshot has reopened the pair")
	}
}
