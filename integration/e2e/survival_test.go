package e2e

import (
	"bytes"
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/guest"
	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// survivalOf waits for the watch that follows a migration, given the output of migrate -o json. It returns "OUTCOME: MESSAGE".
func (c cluster) survivalOf(migrated string) string {
	c.Helper()
	read := func(text string) *droverv1.Migration {
		documents, err := manifest.Read("migration", []byte(text))
		c.check(err)
		m, _ := documents[0].Object.(*droverv1.Migration)
		return m
	}
	name := read(migrated).GetMetadata().GetName()
	var seen *droverv1.Survival
	c.eventually("the guest has been watched", func() bool {
		seen = read(c.drover("get migration %s -o json", name)).GetStatus().GetSurvival()
		return seen.GetOutcome() != droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_WATCHING
	})
	c.Logf("the watch saw: %v", seen)
	return spelling.Of(seen.GetOutcome()) + ": " + seen.GetMessage()
}

// awaitWatches waits for the results of all watches, which are the last writes that migrations cause.
func (c cluster) awaitWatches() {
	c.Helper()
	c.eventually("the earlier moves have been watched", func() bool { return !strings.Contains(c.drover("get migrations"), "Watching") })
}

// virshNumber returns the number that follows a label in the output of virsh, or 0.
func (c cluster) virshNumber(host, label string, args ...string) int {
	c.Helper()
	match := regexp.MustCompile(label + `\s+(\d+)`).FindStringSubmatch(c.virsh(host, args...))
	if match == nil {
		return 0
	}
	n, err := strconv.Atoi(match[1])
	c.check(err)
	return n
}

func TestAGuestBeforeDuringAndAfterItsMove(t *testing.T) {
	c := upAlone(t, pair()) // a guest that is to panic has 1.5 s for that
	vm, err := c.lab.Guest("web", lab.WithLocalDisk())
	c.check(err)
	c.place(vm, "a")
	web := c.awaitGuest("web")

	c.part("memory that it frees goes back to its host", func(c cluster) {
		c.check(web.Churn(c.ctx(), 64<<20))
		residentKiB := func() int { return c.virshNumber("a", "rss", "dommemstat", "web") }
		peak := residentKiB()
		c.eventually("its QEMU has shrunk", func() bool {
			now := residentKiB()
			peak = max(peak, now)
			return now < peak-4<<10
		})
	})

	var migrated string
	c.part("the copy of its disk catches up, though it writes faster than the link", func(c cluster) {
		const size = 1 << 20
		c.check(c.lab.LimitLink(c.ctx(), 8*lab.Megabit))
		ctx := c.ctx()
		writing, stop := context.WithCancel(ctx)
		var writers sync.WaitGroup
		defer writers.Wait()
		defer stop()
		var written [2][]byte
		for i := range written {
			writers.Go(func() {
				for version := 0; writing.Err() == nil; version++ {
					written[i] = bytes.Repeat(content(i, version), size/blockSize)
					for web.WriteDisk(ctx, int64(i*size), written[i]) != nil && ctx.Err() == nil {
						c.Log("a write is made again")
					}
				}
			})
		}
		migration := c.begin(nil, "drover", "migrate", "web", "-o", "json")
		c.eventually("the disk is in step, and memory is being sent", func() bool {
			return c.virshNumber("a", "Iteration:", "domjobinfo", "web") > 0
		})
		stop()
		c.check(c.lab.LimitLink(c.ctx(), lab.Unlimited))
		migrated = c.succeeded(migration())
		writers.Wait()
		c.livesOn(web, "b")
		if disk, err := web.ReadDisk(c.ctx(), 0, 2*size); err != nil || !bytes.Equal(disk, bytes.Join(written[:], nil)) {
			c.Errorf("the disk does not hold the last writes: %v", err)
		}
	})

	c.part("it is seen to have survived", func(c cluster) {
		c.contains(c.survivalOf(migrated), "Survived: its kernel answers")
	})

	c.part("it is seen to have died, and is not started again", func(c cluster) {
		c.check(web.ReportPanics(c.ctx()))
		c.check(web.Doom(c.ctx(), guest.Panic))
		c.contains(c.survivalOf(c.try("migrate web -o json").stdout), "Died: its kernel panicked")
		c.await("web", "Failed")
		c.contains(c.drover("describe vm web"), "DiedAfterMigration")
		for _, result := range []string{"Survived", "Died"} {
			if got := c.metric("c1", `drover_migration_survivals_total{result="`+result+`"}`); got != 1 {
				c.Errorf("the metric counts %s %v times", result, got)
			}
		}
		if copies := c.copies("web"); strings.Contains(copies, "running") {
			c.Errorf("virsh shows %q", copies)
		}
	})
}
