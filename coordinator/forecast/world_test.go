package forecast_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/forecast"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const mebibyte = 1 << 20

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// world is the hosts a to d, a VM of 4 GiB on a, and what has happened so far.
type world struct {
	testing.TB
	hosts map[string]*droverv1.HostStatus
	vm    *droverv1.VirtualMachine
	past  []object.Typed
	now   time.Time
}

func newWorld(t testing.TB) *world {
	w := &world{TB: t, hosts: map[string]*droverv1.HostStatus{}, now: time.Unix(1e9, 0), vm: &droverv1.VirtualMachine{
		Metadata: &droverv1.ObjectMeta{Name: "db", Uid: "db"}, Spec: &droverv1.VirtualMachineSpec{Vcpus: 1, Memory: "4Gi"},
		Status: &droverv1.VirtualMachineStatus{Host: "a"},
	}}
	for _, name := range []string{"a", "b", "c", "d"} {
		w.hosts[name] = &droverv1.HostStatus{LibvirtVersion: "9.0.0", Capacity: &droverv1.Resources{Cpu: "32"}}
	}
	return w
}

func (w *world) state() *state.State {
	objects := append([]object.Typed{w.vm}, w.past...)
	for name, status := range w.hosts {
		objects = append(objects, &droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: name}, Status: status})
	}
	s, err := state.Description{Objects: objects}.State()
	must(w, err)
	return s
}

func (w *world) history() *forecast.History { return forecast.Learn(w.state()) }

// move returns a move of the VM, with the default settings.
func (w *world) move(source, target string) forecast.Move {
	s := w.state()
	m := forecast.NewMove(s, s.VM("db"), source, target, nil)
	m.Settings = forecast.Settings(s, m.VM, nil)
	return m
}

func seconds(s float64) *durationpb.Duration {
	return durationpb.New(time.Duration(s * float64(time.Second)))
}

// moved records another VM's move of 4 GiB at some MiB a second, after a second of set-up.
func (w *world) moved(source, target string, rate float64) *droverv1.MigrationStatus {
	began, copying := w.now, seconds(0.2+4096/rate)
	w.now = began.Add(time.Second + copying.AsDuration())
	m := &droverv1.Migration{
		Metadata: &droverv1.ObjectMeta{Name: fmt.Sprint("m", len(w.past)), CreationTimestamp: timestamppb.New(began)},
		Spec:     &droverv1.MigrationSpec{Vm: "other"},
		Status: &droverv1.MigrationStatus{
			Phase: droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED, Source: source, Target: target, VmUid: "other",
			EndTime: timestamppb.New(w.now), Downtime: seconds(0.04 + 5/rate), Settings: new(droverv1.MigrationSettings),
			Progress: &droverv1.MigrationProgress{TotalBytes: 4096 * mebibyte, SentBytes: 4096 * mebibyte, Elapsed: copying},
		},
	}
	w.past = append(w.past, m)
	return m.GetStatus()
}

// reading is of a guest that uses some MiB, and writes rate MiB a second, over and over, to size MiB.
func reading(used, rate, size float64) *droverv1.Reading {
	r := &droverv1.Reading{UsedBytes: new(uint64(used * mebibyte))}
	for _, within := range []float64{0.04, 0.2, 0.5, 1, 2, 3} {
		r.Written = append(r.Written, &droverv1.Written{Within: seconds(within), Bytes: uint64(min(rate*within, size) * mebibyte)})
	}
	return r
}
