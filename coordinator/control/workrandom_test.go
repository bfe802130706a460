package control_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
)

// workStory has a user do things to web at random, while its hosts answer late and fail at random.
type workStory struct {
	*cluster
	random *rand.Rand
	// pools has the pool that each volume really is in, once it has been made.
	pools map[string]string
	steps []string
}

func (s *workStory) pick(words string) string {
	all := strings.Fields(words)
	return all[s.random.IntN(len(all))]
}

// userActs makes a request, which may well be refused.
func (s *workStory) userActs() (what string, err error) {
	volume, pool, name := s.pick("v w"), s.pick("shared vault"), s.pick("x y")
	size := fmt.Sprint(4+len(s.steps)/8, "Gi")
	what = s.pick("work work work apply apply cancel stop start start migrate backup")
	switch what {
	case "work":
		actions := []string{
			fmt.Sprintf("grow_disk {disk: %q size: %q}", volume, size), fmt.Sprintf("move_disk {disk: %q pool: %q}", volume, pool),
			fmt.Sprintf("create_snapshot {name: %q}", name), fmt.Sprintf("revert_snapshot {name: %q}", name),
			"delete_snapshot {all: true}", fmt.Sprintf("clone {name: %q}", name),
		}
		what = actions[s.random.IntN(len(actions))]
		return what, s.work(what)
	case "apply":
		what = fmt.Sprintf("disks: [{pool: %s, volume: v, size: %s}, {pool: %s, volume: w, size: %[2]s}]", pool, size, s.pick("shared vault"))
		return what, s.apply(vm("web", "1Gi", what))
	case "cancel":
		return what, s.cancelWork("web")
	case "migrate":
		_, err = s.migrate("web", "")
		return what, err
	case "backup":
		return what, s.beginBackup("", "vault")
	default:
		s.power("web", what == "start")
		return what, nil
	}
}

// hostsAct ends one thing that a host has been told to do, and returns "" if there is none.
func (s *workStory) hostsAct(well bool) string {
	status := s.state.VM("web").GetStatus()
	_, order := s.workOrder("web")
	switch action := order.GetOperation().GetAction(); {
	case status.GetMigration() != "":
		s.ends("web", well)
		return "the migration ends"
	case status.GetPhase() == vmctl.Stopping && (order == nil || s.random.IntN(2) == 0):
		s.sees("web", domainStopped)
		return "the guest stops"
	case status.GetPhase() == vmctl.Starting:
		s.sees("web", domainRunning)
		return "the guest boots"
	case order == nil:
		return ""
	case !well:
		s.workEnds("web", outcomeFailure, &nodev1.WorkResult{Interrupted: s.random.IntN(2) == 0})
		return "the work fails"
	case action.GetBackUp() != nil:
		s.writesBackup("web")
	case action.GetMoveDisk() != nil:
		s.pools[order.GetWork().GetDisks()[0].GetVolume()] = action.GetMoveDisk().GetPool()
		fallthrough
	default:
		s.workEnds("web", outcomeSuccess, nil)
	}
	return "the work succeeds"
}

// check fails unless the VM could boot by its stored spec at this moment, and its snapshots name the same volumes.
func (s *workStory) check(t *testing.T) {
	t.Helper()
	web := s.state.VM("web")
	want := []string{s.pools["v"] + "/v", s.pools["w"] + "/w"}
	lists := [][]string{vmctl.VolumesOf(web.GetSpec()), vmctl.VolumesOf(object.RunningSpec(web)), web.GetStatus().GetVolumes()}
	for _, snapshot := range web.GetStatus().GetStorage().GetSnapshots() {
		lists = append(lists, snapshot.GetVolumes())
	}
	if slices.ContainsFunc(lists, func(got []string) bool { return !slices.Equal(got, want) }) {
		t.Fatalf("it has the volumes %v on record, and really %v", lists, want)
	}
	if state.WorkOf(web) != nil && (web.GetStatus().GetMigration() != "" || web.GetStatus().GetPhase() == vmctl.Starting) {
		t.Fatalf("it boots or migrates during work: %v", web.GetStatus())
	}
}

func TestAVMsSpecNamesItsRealVolumesThroughAnyWork(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			c := withDisks(t, "disks: [{pool: shared, volume: v, size: 4Gi}, {pool: shared, volume: w, size: 4Gi}]")
			s := &workStory{cluster: c, random: rand.New(rand.NewPCG(seed, 0)), pools: map[string]string{"v": "shared", "w": "shared"}}
			t.Cleanup(func() { t.Log(strings.Join(s.steps, "\n")) })
			for range 80 {
				if s.random.IntN(2) == 0 {
					s.steps = append(s.steps, fmt.Sprintln(s.userActs()))
				} else {
					s.steps = append(s.steps, s.hostsAct(s.random.IntN(4) > 0))
					s.pass(time.Second)
				}
				s.check(t)
			}

			s.power("web", true)
			for range 20 {
				s.hostsAct(true)
				s.pass(time.Second)
				s.check(t)
			}
			s.pendingIs(0)
			for vm := range s.state.VMs() {
				s.has(vm.GetMetadata().GetName(), "")
			}
			if phase := s.state.VM("web").GetStatus().GetPhase(); phase != vmctl.Running {
				t.Errorf("it has come to rest as %s", phase)
			}
			if open := s.backupsIn(vmctl.BackupRunning); len(open) > 0 {
				t.Errorf("%v never end", open)
			}
			s.audit(s.state)
		})
	}
}
