package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-kvm/drover/integration/lab"
)

func TestADrainSendsOnlyTheDisksThatFit(t *testing.T) {
	c := up(t, pair())
	c.shrinkLocalPool("b", "30m")
	// A new agent measures its pools at once.
	c.kill(lab.Agent("b"))
	c.revive(lab.Agent("b"))
	for _, name := range []string{"one", "two"} {
		c.check(os.WriteFile(filepath.Join(c.lab.LocalPoolDir("a"), name+".raw"), bytes.Repeat([]byte("data"), 5<<20), 0o600))
		c.place(c.firmwareOnlyWith(name,
			"evictionStrategy: LiveMigrateOnly, disks: [{pool: %s, volume: %s.raw, size: 20Mi}]", lab.LocalPool, name), "a")
	}
	c.eventually("the plan knows how little room b has", func() bool {
		return strings.Contains(c.try("drain a --dry-run").stdout, "blocked")
	})

	c.failed(c.try("drain a"), 1, "its pool local has")
	c.runsOn("one", "b")
	c.runsOn("two", "a")
	c.holds("a:two.raw b:one.raw")
	// Without the reservation both would begin, and one would fail for lack of space.
	if migrations := strings.Fields(c.drover("get migrations -o name")); len(migrations) != 1 {
		c.Errorf("the drain began the migrations %v, want one", migrations)
	}
}
