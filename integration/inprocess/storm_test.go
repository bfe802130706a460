package inprocess_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/inprocess"
	"github.com/drover-kvm/drover/integration/model"
	"github.com/drover-kvm/drover/pkg/client"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const defaultSeeds = 40

var seeds = flag.Uint64("seeds", defaultSeeds, "how many storms to play, with the seeds from 1")

// A seed fixes the random choices of a storm, and not the order in which goroutines run. So a failure may need
// -count to come back, and its log is printed whole.
func TestStorm(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	played, events := uint64(0), map[string]int{}
	t.Cleanup(func() {
		t.Log(events)
		// Storms that never got anywhere would pass too. Rarer events than these have stories of their own.
		for _, reason := range []string{
			"Migrated", "MigrationFailed", "MigrationUnresolved", "Fenced", "FailingOver", "Followed", "Conflict", "Saved", "Paused", "Unresponsive",
		} {
			if played >= defaultSeeds && events[reason] == 0 {
				t.Errorf("no storm led to the event %s", reason)
			}
		}
	})
	for seed := uint64(1); seed <= *seeds; seed++ {
		options := oneCoordinator
		if seed%4 == 0 {
			options = threeCoordinators
		}
		options.Watchdogs = seed%5 == 0
		subtest(t, fmt.Sprint(seed), options, func(c *cluster) {
			s := &storm{cluster: c, random: rand.New(rand.NewPCG(seed, 0)), disturbed: map[*host]bool{}}
			s.rage()
			s.settle()
			seen := c.Events()
			mu.Lock()
			defer mu.Unlock()
			played++
			for reason, count := range seen {
				events[reason] += count
			}
		})
	}
}

// storm has users ask for anything at any time, while things break and are repaired.
type storm struct {
	*cluster
	random *rand.Rand
	guests []*guest
	// disturbed has the hosts that may be cut off from the leader, or may become so without a further step.
	disturbed map[*host]bool
	snapshots [][]byte
	restored  bool
}

// guest is a VM, and what has been done to it through virsh.
type guest struct {
	*vm
	local bool
	// movedTo is the last host that virsh has put it on.
	movedTo *host
	// image holds it since it was saved, at the generation savedAt.
	image   *model.Image
	savedAt uint64
}

func (s *storm) chance(percent int) bool { return s.random.IntN(100) < percent }

func pick[T any](s *storm, from []T) T { return from[s.random.IntN(len(from))] }

// briefly is the context of every call in a storm. The call may fail, and may take effect all the same.
func (s *storm) briefly() context.Context { return s.Within(2 * time.Second) }

func (s *storm) rage() {
	const steps = 120
	for range 3 {
		s.create()
	}
	// Each seed has its own few kinds of fault, as all at once would leave little to break.
	rarely := func(func()) bool { return s.chance(50) }
	faults := slices.DeleteFunc(s.faults(), rarely)
	interference := slices.DeleteFunc(s.interference(), rarely)
	for range steps {
		pause := time.Second
		if s.chance(4) {
			pause = time.Minute // long enough for a fence
		}
		time.Sleep(time.Duration(s.random.Int64N(int64(pause))))
		if s.restored {
			s.NoteSurveys(s.briefly())
		}
		switch n := s.random.IntN(100); {
		case n < 15 && len(faults) > 0:
			pick(s, faults)()
		case n < 25 && len(interference) > 0:
			pick(s, interference)()
		case n < 45:
			s.repair()
		default:
			s.use()
		}
	}
}

func (s *storm) create() {
	g := &guest{vm: s.VM(fmt.Sprint("vm", len(s.guests))), local: s.chance(30)}
	var traits []inprocess.Trait
	if g.local {
		traits = append(traits, inprocess.LocalDisk)
	}
	if s.chance(60) {
		traits = append(traits, inprocess.HighlyAvailable)
	}
	s.guests = append(s.guests, g)
	_ = g.Create(s.briefly(), traits...)
}

// use makes one call. Being refused is as good an answer as any.
func (s *storm) use() {
	g, h, ctx := pick(s, s.guests), pick(s, s.Hosts), s.briefly()
	var err error
	switch n := s.random.IntN(100); {
	case n < 3:
		s.create()
	case n < 9:
		s.Tell("a user asks to rehearse a move of %s", g)
		_, err = s.Admin.Rehearsals.Rehearse(ctx, &droverv1.RehearseRequest{Vm: g.Name})
	case n < 55:
		postCopy := s.chance(25)
		g.SetBusy(postCopy)
		s.Tell("a user asks to migrate %s", g)
		_, err = s.Admin.VMs.Migrate(ctx, &droverv1.MigrateRequest{Vm: g.Name, Settings: &droverv1.MigrationSettings{AllowPostCopy: &postCopy}})
	case n < 59:
		_, err = s.Admin.Migrations.Cancel(ctx, &droverv1.CancelRequest{Migration: s.stored(g).GetStatus().GetMigration()})
	case n < 62:
		err = g.Stop(ctx)
	case n < 63:
		err = g.Delete(ctx)
	case n < 77:
		err = g.Start(ctx)
	case n < 81:
		err = g.Pause(ctx)
	case n < 87 && g.RunsOn() == nil:
		err = g.Resume(ctx)
	case n < 92:
		err = g.Reboot(ctx)
	case n < 94:
		err = h.Drain(ctx, s.chance(30))
	case n < 98:
		_, err = s.Admin.Hosts.Uncordon(ctx, &droverv1.UncordonRequest{Host: h.Name})
	default:
		s.disturb(h)
		_, err = s.Admin.Hosts.Fence(ctx, &droverv1.FenceRequest{Host: h.Name})
	}
	if err != nil {
		s.Tell("the call fails: %v", err)
	}
}

// stored returns nil if there is no such VM, or no answer.
func (s *storm) stored(g *guest) *droverv1.VirtualMachine {
	stored, _ := client.Get[*droverv1.VirtualMachine](s.briefly(), s.Admin, g.Name)
	return stored
}
