package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/drover-kvm/drover/integration/lab"
	"github.com/drover-kvm/drover/integration/lab/labtest"
	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/object"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// stopwatch is a lab, and the times that a benchmark has taken on it.
type stopwatch struct {
	*testing.B
	lab    *lab.Lab
	client *client.Client
	times  []time.Duration
}

func newStopwatch(b *testing.B) *stopwatch {
	s := &stopwatch{B: b, lab: labtest.Up(b, lab.Options{Hosts: pair().Hosts})}
	var err error
	s.client, err = s.lab.Client()
	s.check(err)
	b.Cleanup(func() { _ = s.client.Close() })
	return s
}

func (s *stopwatch) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *stopwatch) apply(typed object.Typed) {
	_, err := s.client.Objects.Apply(s.Context(), &droverv1.ApplyRequest{Objects: []*droverv1.Object{object.Wrap(typed)}})
	s.check(err)
}

func (s *stopwatch) report() {
	slices.Sort(s.times)
	s.ReportMetric(0, "ns/op")
	s.ReportMetric(s.times[len(s.times)/2].Seconds(), "median-s")
	s.ReportMetric(slices.Max(s.times).Seconds(), "worst-s")
}

// It times from the fault to the first write that is acknowledged. A leader that is cut off closes no
// connection to the other members, and still takes the client's calls.
func BenchmarkWritesAfterTheLeadersDeath(b *testing.B) {
	for _, how := range []string{"killed", "cut off"} {
		b.Run(how, func(b *testing.B) {
			s := newStopwatch(b)
			for b.Loop() {
				leader, err := s.lab.Leader(b.Context())
				s.check(err)
				began := time.Now()
				if how == "killed" {
					_, err = s.lab.Kill(b.Context(), lab.Coordinator(leader))
				} else {
					err = s.lab.Cut(b.Context(), leader)
				}
				s.check(err)
				s.apply(&droverv1.Flavor{
					Metadata: &droverv1.ObjectMeta{Name: "f"}, Spec: &droverv1.FlavorSpec{Vcpus: uint32(len(s.times)%200 + 1), Memory: "1Gi"},
				})
				s.times = append(s.times, time.Since(began))
				s.check(s.lab.Heal(b.Context()))
				if how == "killed" {
					s.check(s.lab.Revive(b.Context(), lab.Leader()))
				}
				s.awaitMembers()
			}
			s.report()
		})
	}
}

func (s *stopwatch) awaitMembers() {
	for {
		members, err := s.client.Members.ListMembers(s.Context(), new(droverv1.ListMembersRequest))
		s.check(err)
		if members.GetFailureTolerance() > 0 {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// It times from the death of a host, which closes no connection, until its VM has been given to another.
func BenchmarkFailover(b *testing.B) {
	s := newStopwatch(b)
	s.apply(firmwareOnly("web", true))
	await := func(holds func(*droverv1.VirtualMachineStatus) bool) (host string) {
		s.check(s.client.WaitFor(b.Context(), droverv1.Kind_KIND_VIRTUAL_MACHINE, "web", func(typed object.Typed) (bool, error) {
			vm, _ := typed.(*droverv1.VirtualMachine)
			host = vm.GetStatus().GetHost()
			return holds(vm.GetStatus()), nil
		}))
		return host
	}
	time.Sleep(30 * time.Second) // a new leader holds back for that long
	for b.Loop() {
		host := await(func(vm *droverv1.VirtualMachineStatus) bool {
			return vm.GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_RUNNING
		})
		began := time.Now()
		s.check(s.lab.Cut(b.Context(), host))
		_, err := s.lab.Kill(b.Context(), lab.WholeHost(host))
		s.check(err)
		await(func(vm *droverv1.VirtualMachineStatus) bool { return vm.GetHost() != "" && vm.GetHost() != host })
		s.times = append(s.times, time.Since(began))
		s.check(s.lab.Revive(b.Context(), lab.WholeHost(host)))
	}
	s.report()
}
