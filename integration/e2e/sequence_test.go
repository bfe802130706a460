package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
)

var (
	sequenceSeed  = flag.Uint64("sequence-seed", 1, "the seed of the random sequence of work on disks")
	sequenceSteps = flag.Int("sequence-steps", 0, "its length; default: 12, or 150 with -all-faults")
)

// sequence does random things to the disks of a guest that writes, and remembers what has been acknowledged.
type sequence struct {
	cluster
	*rand.Rand
	web *scribe
	// pools has those that the disk moves between.
	pools              []string
	snapshots, backups map[string]span
	mebibytes, step    int
}

func TestEveryFaultInARandomSequenceOfWorkOnDisks(t *testing.T) {
	c := up(t, lab.Options{Hosts: pair().Hosts, Coordinators: 1})
	c.runSequence(c.newScribe("web", lab.Pool, "qcow2"), 32, map[bool]int{false: 12, true: 150}[*allFaults], lab.Pool, lab.LocalPool)
}

func (c cluster) runSequence(web *scribe, mebibytes, steps int, pools ...string) {
	s := &sequence{c, rand.New(rand.NewPCG(*sequenceSeed, 0)), web, pools, map[string]span{}, map[string]span{}, mebibytes, 0}
	moves := []func(){
		s.takeSnapshot, s.takeSnapshot, s.deleteSnapshot, s.revertSnapshot, s.takeBackup, s.takeBackup, s.moveDisk, s.migrate, s.migrate,
		s.grow, s.clone, s.restart,
	}
	// Each round has every move once, so even a short sequence has them all.
	for ; s.step < cmp.Or(*sequenceSteps, steps); s.step++ {
		if s.step%len(moves) == 0 {
			s.Shuffle(len(moves), func(i, j int) { moves[i], moves[j] = moves[j], moves[i] })
		}
		moves[s.step%len(moves)]()
	}
	for name, during := range s.snapshots {
		c.copyIsFrom(during, "clone web copy --snapshot %s", name)
	}
	for name, during := range s.backups {
		c.copyIsFrom(during, "backup restore %s --as copy", name)
	}
	c.scribbling(web, func() { c.drover("snapshot delete web --all") })
	c.settled()
	if pool := c.vm("web").GetSpec().GetDisks()[0].GetPool(); pool != lab.Pool {
		c.scribbling(web, func() { c.drover("disk move web vda lab") })
	}
	c.onlyTheDiskIsLeft()
}

func (s *sequence) host() string { return s.vm("web").GetStatus().GetHost() }

// attempt runs a command while the guest writes, and now and then kills something meanwhile. Without a kill it has to succeed.
func (s *sequence) attempt(format string, args ...any) (during span, succeeded bool) {
	s.Helper()
	command, host := fmt.Sprintf(format, args...), s.host()
	victims := []lab.Target{lab.Agent(host), lab.Libvirtd(host), lab.Leader(), lab.WholeHost(host)}
	victim, delay, kills := victims[s.IntN(len(victims))], time.Duration(s.IntN(600))*time.Millisecond, s.IntN(3) == 0
	crashes := kills && victim == lab.WholeHost(host)
	if crashes && strings.HasPrefix(command, "migrate") {
		victim, crashes = lab.Agent(host), false // a guest that is lost in a hand-over may need a person
	} else if crashes {
		s.awaitWatches()
	}
	s.Logf("step %d: %s", s.step, command)
	var ended result
	during = s.scribbling(s.web, func() {
		running := s.begin(nil, "drover", strings.Fields(command)...)
		if kills {
			s.Logf("  killing %s after %s", victim, delay)
			time.Sleep(delay)
			s.kill(victim)
			s.revive(victim)
		}
		if kills && victim == lab.Libvirtd(host) && s.copies("web") == "" {
			s.Log("  libvirt has forgotten the guest, whose QEMU is ended as Drover asks")
			s.signalQEMU(host, "web", "KILL")
			crashes = true
		}
		ended = running()
		s.awaitWebIdle()
	})
	if !kills {
		s.succeeded(ended)
	} else if ended.status != 0 {
		s.Logf("  it says: %s", ended.stderr)
	}
	if crashes {
		s.rebooted(s.web)
		s.restart() // so that it does not wait ever longer to start it again
	}
	s.eventually("it has no migration", func() bool { return !s.migrating() })
	s.await("web", "Running")
	s.livesOn(s.web.boot, s.host())
	return during, ended.status == 0
}

// hasSnapshots is true even of those whose creation was not acknowledged.
func (s *sequence) hasSnapshots() bool {
	return len(s.vm("web").GetStatus().GetStorage().GetSnapshots()) > 0
}

func (s *sequence) takeSnapshot() {
	if len(s.snapshots) > 5 {
		s.deleteSnapshot()
	}
	name := fmt.Sprint("s", s.step)
	if during, ok := s.attempt("snapshot create web %s", name); ok {
		s.snapshots[name] = during
	}
}

func (s *sequence) someSnapshot() string {
	if name := fmt.Sprint("first", s.step); len(s.snapshots) == 0 {
		s.snapshots[name] = s.snapshot(s.web, name)
	}
	return slices.Sorted(maps.Keys(s.snapshots))[s.IntN(len(s.snapshots))]
}

func (s *sequence) deleteSnapshot() {
	name := s.someSnapshot()
	delete(s.snapshots, name)
	s.attempt("snapshot delete web %s", name)
}

func (s *sequence) revertSnapshot() {
	name := s.someSnapshot()
	s.Logf("step %d: revert to %s", s.step, name)
	s.revert(s.web, name, s.snapshots[name])
}

func (s *sequence) takeBackup() {
	name := fmt.Sprint("b", s.step)
	if during, ok := s.attempt("backup create web --pool lab --name %s", name); ok {
		s.backups[name] = during
	}
}

func (s *sequence) moveDisk() {
	from := s.vm("web").GetSpec().GetDisks()[0].GetPool()
	to := s.pools[(slices.Index(s.pools, from)+1)%len(s.pools)]
	if (from == cephPool || to == cephPool) && s.hasSnapshots() { // which cannot enter Ceph or leave it
		for name, during := range s.snapshots {
			s.copyIsFrom(during, "clone web copy --snapshot %s", name)
		}
		clear(s.snapshots)
		s.drover("snapshot delete web --all")
	}
	s.attempt("disk move web vda %s", to)
}

func (s *sequence) migrate() { s.attempt("migrate web") }

func (s *sequence) grow() {
	s.mebibytes++
	if _, ok := s.attempt("disk grow web vda %dMi", s.mebibytes); ok {
		s.awaitDiskSize(s.web.Client, int64(s.mebibytes))
	}
}

func (s *sequence) clone() {
	if during, ok := s.attempt("clone web copy --pool lab"); ok {
		s.takeCopy(during, "the clone")
	}
	s.drover("delete vm copy --disks --ignore-not-found")
}

// restart may also work on the disk while the VM is stopped.
func (s *sequence) restart() {
	s.scribbling(s.web, func() {})
	s.Logf("step %d: restart", s.step)
	s.drover("stop web --wait")
	name := fmt.Sprint("cold", s.web.last)
	switch choice := s.IntN(4); {
	case choice == 0:
		s.drover("snapshot create web %s", name)
		s.snapshots[name] = s.web.now()
	case choice == 1:
		s.drover("backup create web --pool lab --name %s", name)
		s.backups[name] = s.web.now()
	case choice == 2 && len(s.snapshots) > 0:
		name = s.someSnapshot()
		s.drover("snapshot delete web %s", name)
		delete(s.snapshots, name)
	}
	s.drover("start web --wait")
	s.rebooted(s.web)
	s.findsOnItsDisk(s.web, s.web.now())
}
