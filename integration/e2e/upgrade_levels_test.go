package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/drover-kvm/drover/integration/lab"
)

// oldNames returns the names of the coordinators and hosts that still run the release, sorted.
func (u *rollout) oldNames() []string {
	var names []string
	for target := range u.daemons() {
		if !u.upgraded[target] {
			names = append(names, target.Name())
		}
	}
	slices.Sort(names)
	return names
}

// upgradeConcern reads the output of drover status, and returns the coordinators and hosts that
// follow UpgradeIncomplete, sorted.
func (u *rollout) upgradeConcern(status string) (names []string, found bool) {
	known := slices.Concat(u.lab.Coordinators(), u.lab.Hosts())
	for line := range strings.Lines(status) {
		_, rest, ok := strings.Cut(line, "UpgradeIncomplete")
		found = found || ok
		for _, word := range strings.FieldsFunc(rest, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
			if slices.Contains(known, word) {
				names = append(names, word)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), found
}

func (u *rollout) checkUpgradeStatus() {
	old := u.oldNames()
	var status string
	defer func() {
		if u.Failed() {
			u.Logf("the old programs are %v, and the last status was:\n%s", old, status)
		}
	}()
	// The leader takes a moment to learn of an upgrade, but must never call one complete too early.
	u.eventually("status agrees with the programs that run", func() bool {
		status = u.drover("status")
		names, incomplete := u.upgradeConcern(status)
		if len(old) == 0 {
			return !incomplete
		}
		if !incomplete {
			u.Fatal("status does not say UpgradeIncomplete")
		}
		// An old leader does not know the others' levels.
		return !u.upgraded[lab.Coordinator(u.leader())] || slices.Equal(names, old)
	})
}

func (u *rollout) checkPause() {
	hasOldCoordinator := slices.ContainsFunc(u.lab.Coordinators(), func(name string) bool { return !u.upgraded[lab.Coordinator(name)] })
	// Host a comes first. Once its VM has paused, a refusal on b can only be caused by b's agent.
	for _, host := range u.lab.Hosts() {
		if hasOldCoordinator || !u.upgraded[lab.Agent(host)] {
			u.failed(u.try("pause %s", firmwareVM(host)), 1, "upgrade")
		} else {
			u.pauseAndResume(host)
		}
	}
	u.checkGuests()
}

func (u *rollout) pauseAndResume(host string) {
	name, other := firmwareVM(host), otherOfPair(host)
	u.eventually("the leader allows a pause", func() bool {
		r := u.try("pause %s", name)
		if r.status != 0 {
			u.failed(r, 1, "upgrade")
		}
		return r.status == 0 || u.Failed()
	})
	u.eventually("virsh shows "+name+" paused", func() bool { return u.copies(name) == host+":paused" })
	if !u.upgraded[lab.Agent(other)] {
		// The old agent would resume the guest on arrival.
		u.failed(u.try("migrate %s --to %s", name, other), 1, "upgrade")
		u.shows(name, host+":paused")
	}
	u.drover("resume %s", name)
	u.eventually("virsh shows "+name+" running", func() bool { return u.copies(name) == host+":running" })
	u.eventually(name+" could migrate again", func() bool { return u.try("migrate %s --to %s --dry-run", name, other).status == 0 })
}

// checkDowngradeStops puts a coordinator back on the release, which cannot read what the cluster now stores.
func (u *rollout) checkDowngradeStops(name string) {
	const refusal = "upgrade this drover-coordinator"
	target := lab.Coordinator(name)
	log := func() string {
		text, err := os.ReadFile(filepath.Join(u.lab.Dir(), "logs", "coordinator-"+name+".log"))
		u.check(err)
		return string(text)
	}
	if strings.Contains(log(), refusal) {
		u.Fatalf("%s was sent what it could not read before it was upgraded", name)
	}
	// The release calls itself healthy once it knows a leader, which can be before it replays the
	// entry that stops it. So Upgrade may or may not see it end.
	if err := u.lab.Upgrade(u.ctx(), target, u.release); err != nil {
		u.contains(err.Error(), "ended with")
	}
	u.eventually(name+" has stopped", func() bool {
		_, err := u.lab.PID(u.ctx(), target)
		return err != nil
	})
	u.contains(log(), refusal)
}
