package sim_test

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/drover-kvm/drover/integration/sim"
)

var (
	seeds = flag.Uint64("seeds", 300, "how many seeds to play, from 1")
	seed  = flag.Uint64("seed", 0, "the one seed to play, with its story")
)

func TestNoHistoryRunsAGuestTwiceLosesItOrFailsToSettle(t *testing.T) {
	if *seed != 0 {
		result := sim.Run(*seed, "")
		t.Log("\n" + strings.Join(result.Story, "\n"))
		if result.Broken != "" {
			t.Fail()
		}
		return
	}
	var next, failures atomic.Uint64
	var mu sync.Mutex
	var players sync.WaitGroup
	seen := map[string]int{}
	for range runtime.GOMAXPROCS(0) {
		players.Go(func() {
			for n := next.Add(1); n <= *seeds && failures.Load() < 10; n = next.Add(1) {
				result := sim.Run(n, "")
				if result.Broken != "" {
					failures.Add(1)
					t.Errorf("%s\n\treplay it with: go test ./integration/sim -run NoHistory -v -seed %d", result.Broken, n)
				}
				mu.Lock()
				for what, count := range result.Seen {
					seen[what] += count
				}
				mu.Unlock()
			}
		})
	}
	players.Wait()

	// Seeds that never got anywhere would pass too.
	for _, what := range []string{
		"Migrated", "MigrationFailed", "MigrationUnresolved", "MigrationResolved",
		"Fenced", "FenceFailed", "FenceHeld", "FailingOver", "Found", "Recovered",
		"STAGE_FEEDING", "STAGE_LOST", "STAGE_WRITTEN_OFF", "restore", "ambiguous commit", "lost call", "late call", "repeated call",
		"roll call", "frozen leader", "WatchdogArmed", "WatchdogDisarmed", "reset", "late feed", "orderly stop", "fenced by its watchdog",
	} {
		if seen[what] == 0 && !t.Failed() {
			t.Errorf("no seed led to %q", what)
		}
	}
	var tally []string
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		tally = append(tally, fmt.Sprint(what, " ", seen[what]))
	}
	t.Log(strings.Join(tally, ", "))
}

func TestASeedReplays(t *testing.T) {
	for n := range uint64(10) {
		if !slices.Equal(sim.Run(n, "").Story, sim.Run(n, "").Story) {
			t.Errorf("seed %d has two stories", n)
		}
	}
}

func TestWithASafetyRuleOffAGuestRunsTwice(t *testing.T) {
	for _, sabotage := range []sim.Sabotage{sim.ErrorIsRefusal, sim.SilenceIsDeath, sim.NoMargin} {
		t.Run(string(sabotage), func(t *testing.T) {
			for n := range uint64(300) {
				if result := sim.Run(n, sabotage); strings.HasSuffix(result.Broken, "runs twice") {
					t.Logf("seed %d: %s", n, result.Broken)
					return
				}
			}
			t.Error("no seed has found that")
		})
	}
}
