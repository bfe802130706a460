package usage_test

import (
	"cmp"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/usage"
	"github.com/drover-kvm/drover/pkg/quantity"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const window = 30 * time.Minute

// rig is a host with 4 CPUs, and a guest with 2.
type rig struct {
	usage.Book
	now        time.Time
	hostMemory uint64
	status     *droverv1.VirtualMachineStatus
}

// run has the host use some CPU in all, and the guest use and wait for some, for a while.
func (r *rig) run(d time.Duration, uid string, host, used, waited uint32) *usage.Snapshot {
	origin := usage.Origin{Host: "h", SharedCPUs: 4 * quantity.CPU, Guests: 1, VM: func(uid string) *droverv1.VirtualMachine {
		if uid != "own" {
			return nil
		}
		return &droverv1.VirtualMachine{
			Metadata: &droverv1.ObjectMeta{Name: "web"}, Spec: &droverv1.VirtualMachineSpec{Vcpus: 2, Memory: "1Gi"},
			Status: cmp.Or(r.status, &droverv1.VirtualMachineStatus{Host: "h"}),
		}
	}}
	for range d / (10 * time.Second) {
		r.now = r.now.Add(10 * time.Second)
		guest := &nodev1.GuestLoad{Uid: uid, Cpu: used, CpuWait: waited, Memory: 600, Swapped: 100}
		sample := &nodev1.LoadSample{Milliseconds: 10_000, Cpu: host, Memory: cmp.Or(r.hostMemory, 800)}
		if uid != "" {
			sample.Guests = append(sample.Guests, guest)
		}
		r.Add(origin, sample, window, r.now)
	}
	return r.Snapshot(window, r.now)
}

func TestWaitingIsDemandOnlyOnAFullHost(t *testing.T) {
	for _, test := range []struct {
		host, waited uint32
		want         quantity.MilliCPU
	}{{2000, 500, 1000}, {4000, 500, 1500}, {4000, 5000, 2000}} {
		s := new(rig).run(time.Hour, "own", test.host, 1000, test.waited)
		if got := s.VM("web").Mean; got.CPU != test.want || got.Memory != 600 {
			t.Errorf("%+v: the guest wants %+v", test, got)
		}
		if own := s.Host("h").Own; own.CPU != quantity.MilliCPU(test.host-1000) || own.Memory != 300 {
			t.Errorf("%+v: the host itself uses %+v", test, own)
		}
	}
}

func TestABurstCountsLittleAndALastingLoadInFull(t *testing.T) {
	r := new(rig)
	if booting := r.run(30*time.Second, "own", 2000, 2000, 0).VM("web"); booting.Sustained || booting.Claim.CPU != 500 {
		t.Errorf("a guest that boots is %+v", booting)
	}
	r.run(2*time.Hour, "own", 0, 0, 0)
	if got := r.run(time.Minute, "own", 2000, 2000, 0).VM("web").Mean.CPU; got > 200 {
		t.Errorf("a minute's burst counts as %s", got)
	}
	if got := r.run(time.Hour, "own", 2000, 2000, 0).VM("web").Mean.CPU; got < 1950 {
		t.Errorf("an hour's load counts as %s", got)
	}
}

func TestAShortageCountsSoonerThanMereLoad(t *testing.T) {
	after := func(d time.Duration, host, waited uint32) quantity.MilliCPU {
		r := new(rig)
		r.run(time.Hour, "own", 2000, 0, 0)
		return r.run(d, "own", host, 1000, waited).VM("web").Mean.CPU
	}
	if served, burst, short := after(5*time.Minute, 3000, 0), after(time.Minute, 4000, 1000), after(5*time.Minute, 4000, 1000); served > 300 ||
		burst > 200 || short < 1700 {
		t.Errorf("the guest wants %s if it is served, %s after a brief shortage, and %s after five minutes of one", served, burst, short)
	}
}

func TestWhatIsNoLongerMeasuredIsForgotten(t *testing.T) {
	r := new(rig)
	r.run(time.Hour, "own", 2000, 2000, 0)
	r.now = r.now.Add(2 * time.Minute)
	if again := r.run(10*time.Second, "own", 0, 0, 0); again.Host("h").Sustained || again.VM("web").Mean.CPU != 0 {
		t.Errorf("after a silence, it has %+v", again)
	}
	if s := r.run(2*time.Minute, "another host's", 2000, 2000, 0); len(s.VMs) > 0 {
		t.Errorf("it has %+v", s.VMs)
	}
}

func TestAGuestThatCannotBeReadIsNotTheHostsOwnUse(t *testing.T) {
	r := new(rig)
	r.run(time.Hour, "own", 2100, 2000, 0)
	if own := r.run(10*time.Minute, "", 2100, 0, 0).Host("h").Own; own.CPU != 100 || own.Memory != 300 {
		t.Errorf("the host itself uses %+v", own)
	}
}

func TestMergedPagesCountOnce(t *testing.T) {
	r := &rig{hostMemory: 250}
	if s := r.run(time.Hour, "own", 0, 0, 0); s.VM("web").Mean.Memory != 350 || s.Host("h").Own.Memory != 0 {
		t.Errorf("got %+v", s)
	}
}

func TestAGuestThatWasMovedForItsSurgeBringsThatToItsTarget(t *testing.T) {
	r := new(rig)
	r.run(time.Hour, "own", 0, 0, 0)
	r.status = &droverv1.VirtualMachineStatus{Host: "h", RebalancedFrom: []string{"full"}, ArrivalTime: timestamppb.New(r.now)}
	if web := r.run(5*time.Minute, "own", 2000, 2000, 0).VM("web"); web.Claim.CPU < 1700 || web.Lasted > window/2 {
		t.Errorf("got %+v", web)
	}
}
