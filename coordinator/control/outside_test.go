package control_test

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/control"
	"github.com/drover-kvm/drover/coordinator/control/adoption"
	hostctl "github.com/drover-kvm/drover/coordinator/control/host"
	"github.com/drover-kvm/drover/coordinator/control/txn"
	vmctl "github.com/drover-kvm/drover/coordinator/control/vm"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	isPaused      = droverv1.ConditionType_CONDITION_TYPE_PAUSED
	hasIOError    = droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_IO_ERROR
	isBeingDumped = droverv1.ConditionType_CONDITION_TYPE_PAUSED_BY_LIBVIRT
	hasLeft       = droverv1.ConditionType_CONDITION_TYPE_LEFT
	isSaved       = droverv1.ConditionType_CONDITION_TYPE_SAVED

	domainHeldUp = nodev1.DomainState_DOMAIN_STATE_HELD_UP
	onShared     = ha + ", disks: [{pool: shared, volume: v}]"
)

// observes has a VM's host report an observation of it, with some conditions.
func (c *cluster) observes(name string, seen *nodev1.Observation, conditions ...droverv1.ConditionType) {
	c.Helper()
	vm := c.state.VM(name)
	seen.Uid = vm.GetMetadata().GetUid()
	seen.Generation = vm.GetStatus().GetHostGeneration()
	seen.State = cmp.Or(seen.GetState(), domainRunning)
	for _, t := range conditions {
		seen.Conditions = append(seen.Conditions, &droverv1.Condition{Type: t, Message: "it is " + spelling.Of(t)})
	}
	c.report(vm.GetStatus().GetHost(), &nodev1.Report{Vms: []*nodev1.Observation{seen}})
}

func (c *cluster) finds(name string, conditions ...droverv1.ConditionType) {
	c.Helper()
	c.observes(name, new(nodev1.Observation), conditions...)
}

// has checks a VM's conditions.
func (c *cluster) has(name, want string) {
	c.Helper()
	var got []string
	for _, condition := range c.state.VM(name).GetStatus().GetConditions() {
		got = append(got, spelling.Of(condition.GetType()))
	}
	if strings.Join(got, " ") != want {
		c.Fatalf("%s has the conditions %v, want %q", name, got, want)
	}
}

// harbours has a host report that it runs a VM which it was not given.
func (c *cluster) harbours(host, name string) {
	c.Helper()
	vm := c.state.VM(name)
	meta := &droverv1.ObjectMeta{Name: name, Uid: vm.GetMetadata().GetUid()}
	c.report(host, &nodev1.Report{Strays: []*nodev1.Stray{{
		Domain: &droverv1.StrayDomain{Name: name, Uuid: meta.GetUid(), State: droverv1.StrayState_STRAY_STATE_ACTIVE},
		Vm: &droverv1.VirtualMachine{
			Metadata: meta, Spec: vm.GetSpec(), Status: &droverv1.VirtualMachineStatus{Pools: c.facts[host].GetPools()},
		},
	}}})
}

func TestAGuestThatVirshHasMovedIsFollowedEvenToAFullHost(t *testing.T) {
	c := ranked(t, "8Gi", "1Gi")
	c.run("web", "2Gi", onShared, "a")
	c.harbours("b", "web")
	c.is("web", "Running on a")
	c.has("web", "Conflict")

	c.slowRoll = true
	c.observes("web", &nodev1.Observation{State: domainHeldUp}, hasLeft)
	c.harbours("b", "web")
	c.is("web", "Unknown on a")

	c.callRoll()
	c.harbours("b", "web")
	c.is("web", "Running on b")
	c.has("web", "")
	c.reserved("0 2Gi")
}

func TestAGuestIsNotFollowedIfThatCouldBeWrong(t *testing.T) {
	for why, spoil := range map[string]func(*cluster){
		"it runs on c":                  func(c *cluster) { c.harbours("c", "web") },
		"its pool shared is not the st": func(c *cluster) { c.facts["b"].Pools = []*droverv1.Pool{{Name: "shared", Id: "2"}} },
	} {
		t.Run(why, func(t *testing.T) {
			c := ranked(t, "8Gi", "8Gi", "8Gi")
			c.run("web", "1Gi", onShared, "a")
			spoil(c)
			c.observes("web", &nodev1.Observation{State: domainHeldUp}, hasLeft)
			c.harbours("b", "web")
			c.power("web", false)
			c.observes("web", &nodev1.Observation{State: domainStopped}, hasLeft)
			c.pass(time.Hour)
			c.is("web", "Unknown on a")
			message := object.Condition(c.state.VM("web"), droverv1.ConditionType_CONDITION_TYPE_CONFLICT).GetMessage()
			if !strings.Contains(message, why) {
				t.Errorf("the conflict says %q", message)
			}
			c.drain(nil, "b")
			c.job(state.KindDrain, "b", "Blocked", "b runs the domain web")
		})
	}
}

func TestASavedGuestIsNeverStartedUnasked(t *testing.T) {
	c := settledCluster(t, "a", "b")
	c.run("web", "1Gi", onShared, "a")
	c.observes("web", &nodev1.Observation{State: domainHeldUp}, isSaved)
	_, err := call(c, vmctl.Start, &droverv1.StartRequest{Vm: "web"})
	c.refused(err, apierror.WrongPhase, "it is Saved")

	c.finds("web")
	c.is("web", "Running on a")

	c.observes("web", &nodev1.Observation{State: domainHeldUp}, isSaved)
	c.silence("a")
	c.pass(time.Hour)
	c.fenceIs("a", "")
	_, err = call(c, hostctl.Fence, &droverv1.FenceRequest{Host: "a", ConfirmOff: true})
	c.ok(err)
	c.pass(time.Hour)
	c.is("web", "Failed")
}

func TestAGuestThatHasVanishedIsLookedForBeforeItIsStarted(t *testing.T) {
	c := settledCluster(t, "a", "b", "c")
	c.run("web", "1Gi", onShared, "a")
	c.slowRoll = true
	c.sees("web", domainFailed)
	c.pass(time.Hour)
	c.is("web", "Pending")

	c.harbours("c", "web")
	c.callRoll()
	c.is("web", "Pending")
	c.harbours("c", "web")
	c.is("web", "Running on c")
}

func TestAStartWaitsForAConflictToEnd(t *testing.T) {
	c := settledCluster(t, "a", "b")
	c.run("web", "1Gi", onShared, "a")
	defined := &droverv1.StrayDomain{
		Name: "web", Uuid: c.state.VM("web").GetMetadata().GetUid(), State: droverv1.StrayState_STRAY_STATE_DEFINED,
	}
	c.report("b", &nodev1.Report{Strays: []*nodev1.Stray{{Domain: defined}}})
	c.sees("web", domainFailed)
	c.silence("b")
	c.pass(time.Hour)
	c.is("web", "Pending")
	c.told("virsh undefine")

	c.report("b", new(nodev1.Report))
	c.is("web", "Starting on a")
	c.has("web", "")
}

func TestAChangedDriveOutlastsAStop(t *testing.T) {
	c := ranked(t, "8Gi", "16Gi")
	c.run("web", "1Gi", onShared, "a")
	overlay := &droverv1.DriveChange{
		Drive: "vda", Volume: "shared/v", HostBound: true, Layers: []*droverv1.Layer{{Path: "/backup/top"}, {Volume: "v"}},
	}
	c.observes("web", &nodev1.Observation{Drives: &nodev1.Drives{Changes: []*droverv1.DriveChange{overlay}}})
	_, err := c.migrate("web", "b")
	c.refused(err, apierror.NoFeasibleHost, "its drive vda last wrote to /backup/top")

	c.power("web", false)
	c.sees("web", domainStopped)
	c.power("web", true)
	c.is("web", "Starting on a")
	c.has("web", "DriveChanged")
	if told := control.Assignments(c.state, "a").GetVms()[0].GetDriveChanges(); len(told) != 1 || !proto.Equal(told[0], overlay) {
		t.Errorf("it boots with %v", told)
	}

	c.observes("web", &nodev1.Observation{Drives: new(nodev1.Drives)})
	c.has("web", "")
	c.move("web", "b")
}

func TestADrainWaitsForAPauseThatIsNotDrovers(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("web", "1Gi", "", "a")
	c.finds("web", isPaused)
	c.drain(allowStops, "a")
	c.pass(59 * time.Second)
	c.doing("")
	c.pass(time.Second)
	c.doing("web>b")
	if h := control.Assignments(c.state, "a").GetHandovers()[0]; !h.GetMayStayPaused() || !h.GetPaused() {
		t.Errorf("the source is told %v", h)
	}
}

func TestADrainStopsNoGuestForAConditionThatCanBeMended(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("web", "1Gi", "", "a")
	c.finds("web", isBeingDumped)
	c.drain(allowStops, "a")
	c.drainIs("Running", "it is PausedByLibvirt")
	c.finds("web", hasIOError)
	c.pass(10 * time.Minute)
	c.review()
	c.drainIs("Blocked", "it is PausedByIOError")
	c.doing("")
	c.finds("web")
	c.doing("web>b")
}

func TestTheAttemptsOfADrainAreSpaced(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.run("web", "1Gi", "", "a")
	c.drain(nil, "a")
	for _, wait := range []time.Duration{5 * time.Second, 10 * time.Second} {
		m := c.state.Migration(c.state.VM("web").GetStatus().GetMigration())
		c.reaches(m, "b", nodev1.Stage_STAGE_REFUSED, "no")
		c.reaches(m, "a", nodev1.Stage_STAGE_KEPT, "")
		c.pass(wait - time.Millisecond)
		c.doing("")
		c.pass(time.Millisecond)
		c.doing("web>b")
	}
}

func TestAHostThatWasWronglyFencedKeepsAGuestThatVirshHasMovedThere(t *testing.T) {
	c := settledCluster(t, "a", "b")
	c.run("web", "1Gi", onShared, "a")
	c.silence("b")
	_, err := call(c, hostctl.Fence, &droverv1.FenceRequest{Host: "b", ConfirmOff: true})
	c.ok(err)
	web := c.state.VM("web")
	for booted, destroyed := range map[time.Duration]bool{0: false, -time.Hour: true} {
		mark := &droverv1.VirtualMachineStatus{ArrivalTime: timestamppb.New(web.GetStatus().GetArrivalTime().AsTime().Add(booted))}
		found := &droverv1.VirtualMachine{Metadata: web.GetMetadata(), Spec: web.GetSpec(), Status: mark}
		c.report("b", &nodev1.Report{Inventory: &nodev1.Inventory{Epoch: c.state.Term().GetEpoch(), Vms: []*droverv1.VirtualMachine{found}}})
		if order := control.Assignments(c.state, "b").GetSurvey(); len(order.GetDestroy()) > 0 != destroyed {
			t.Errorf("for a copy that booted %s before the VM, the order is %v", -booted, order)
		}
	}
}

func TestOnlyTheVMOfAStrayIsHeldUp(t *testing.T) {
	c := settledCluster(t, "a", "b", "c")
	c.run("web", "1Gi", ha, "a")
	c.run("db", "1Gi", "", "a")
	c.harbours("c", "db")
	c.finds("db", isPaused)
	c.has("db", "Paused Conflict")
	c.move("web", "b")
	c.pass(time.Second)
	c.reboot("b")
	c.sees("web", domainFailed)
	c.is("web", "Starting on b")

	c.power("db", false)
	c.sees("db", domainStopped)
	_, err := call(c, vmctl.Start, &droverv1.StartRequest{Vm: "db"})
	c.refused(err, apierror.WrongPhase, "it runs on c")
}

func TestAnOverlayIsNotDroppedByAReleaseOrANewPool(t *testing.T) {
	c := withLocalDisk(t)
	c.observes("web", &nodev1.Observation{
		Drives: &nodev1.Drives{Changes: []*droverv1.DriveChange{{Drive: "vda", Volume: "own/v", Layers: []*droverv1.Layer{{Volume: "top"}}}}},
	})
	_, err := call(c, adoption.Release, &droverv1.ReleaseRequest{Vm: "web"})
	c.refused(err, apierror.WrongPhase, "its drive vda last wrote to top")

	request := c.request(vm("web", "1Gi", "disks: [{pool: shared, volume: v, size: 4Gi}]"))
	copied := vmctl.Volumes{{"web", "shared/v"}: {Pool: c.state.Host("a").Pool("shared"), Size: 4 << 30}}
	c.refused(c.turn(func(t *txn.Turn) error {
		_, err := control.ApplyKnowing(t, request, copied)
		return err
	}), apierror.Invalid, "merge that back first")
}

func TestAGuestThatLeavesWhileADrainStopsItIsNotStartedAgain(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi")
	c.configure("evictionPolicy: null")
	c.run("web", "1Gi", onShared, "a")
	c.drain(allowStops, "a")
	c.doing("web stops")
	for range 2 {
		c.observes("web", &nodev1.Observation{State: domainStopped}, hasLeft)
		c.is("web", "Unknown on a")
	}
	c.harbours("b", "web")
	c.is("web", "Running on b")
	c.drainIs("Succeeded", "")
}

func TestAPlanNamesAStrayGuestAndWhatOnlyADeadHostAlsoHas(t *testing.T) {
	c := ranked(t, "8Gi", "8Gi", "8Gi")
	digest := strings.Repeat("a", 64)
	c.ok(c.apply(setting("Image", "base", "size: 2Gi, sha256: "+digest)))
	c.run("web", "1Gi", "", "a")
	c.facts["b"].Images, c.facts["c"].Images = []string{digest}, []string{digest}
	c.report("c", new(nodev1.Report))
	c.silence("c")
	c.harbours("b", "web")
	response, err := call(c, planAndDrain, &droverv1.DrainRequest{Hosts: []string{"b"}, DryRun: true})
	want := &droverv1.Plan{Evacuation: droverv1.Evacuation_EVACUATION_IMPOSSIBLE, LastImages: []string{"base"}, StrayGuests: []string{"b/web"}}
	c.ok(err)
	if !proto.Equal(response.GetPlan(), want) {
		t.Errorf("the plan is %v", response.GetPlan())
	}
}
