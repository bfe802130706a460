package leader

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func TestANewLeaderWaitsForAgentsAsLongAsTheyKeepComing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ready := &droverv1.HostStatus{Phase: droverv1.HostPhase_HOST_PHASE_READY}
		var hosts []object.Typed
		for _, name := range []string{"late", "later", "dead"} {
			hosts = append(hosts, &droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: name}, Spec: new(droverv1.HostSpec), Status: ready})
		}
		s, err := state.Description{Objects: hosts}.State()
		if err != nil {
			t.Fatal(err)
		}
		term := &Term{
			logger: hclog.NewNullLogger(), fleet: scheduler.Of(s), agents: newAgents(s, time.Now(), prometheus.NewGauge(prometheus.GaugeOpts{})),
		}
		turn := term.newTurn(s)
		arrive := func(host string) {
			agent := &session{host: host, heard: time.Now(), report: &nodev1.Report{Host: ready}, end: func(error) {}}
			if err := term.agents.join(agent); err != nil {
				t.Fatal(err)
			}
			term.agents.markUnread(agent)
			if len(term.takeReports(turn)) != 1 {
				t.Fatalf("%s was not greeted", host)
			}
		}
		readyAfter := func(wait time.Duration) bool {
			for range wait / tickInterval {
				time.Sleep(tickInterval)
				term.noticeSilence(turn)
			}
			return turn.State().Host("dead").Ready()
		}

		if !readyAfter(findLimit - time.Second) {
			t.Fatal("a host was given up before its agent had had time to find the leader")
		}
		for _, host := range []string{"late", "later"} {
			arrive(host)
			if !readyAfter(arrivalGap - time.Second) {
				t.Fatalf("a host was given up, though %s had only just come", host)
			}
		}
		if readyAfter(2 * time.Second) {
			t.Error("a host is still ready, though agents have stopped coming")
		}
	})
}

func TestALeaderThatWasFrozenCountsSilenceFromItsWaking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ready := &droverv1.HostStatus{Phase: droverv1.HostPhase_HOST_PHASE_READY}
		s, err := state.Description{
			Objects: []object.Typed{&droverv1.Host{Metadata: &droverv1.ObjectMeta{Name: "h"}, Spec: new(droverv1.HostSpec), Status: ready}},
		}.State()
		if err != nil {
			t.Fatal(err)
		}
		term := &Term{
			logger: hclog.NewNullLogger(), fleet: scheduler.Of(s), agents: newAgents(s, time.Now(), prometheus.NewGauge(prometheus.GaugeOpts{})),
		}
		time.Sleep(time.Minute)
		turn, woke := term.newTurn(s), time.Now()
		term.noticeSilence(turn)
		for ; turn.State().Host("h").Ready(); term.noticeSilence(turn) {
			time.Sleep(tickInterval)
		}
		if waited := time.Since(woke); waited != findLimit {
			t.Errorf("the host was given up %s after the leader woke", waited)
		}
		since := turn.State().Host("h").Status().GetSilentSince().AsTime()
		if !since.Equal(woke) || !turn.State().Term().GetStartTime().AsTime().Equal(woke) {
			t.Errorf("the leader woke at %s, has listened since %s, and counts silence from %s",
				woke, turn.State().Term().GetStartTime().AsTime(), since)
		}
	})
}

func TestAnAnswerToARollCallCountsOnlyOnceItsReportIsRead(t *testing.T) {
	s, committed := new(session), state.New()
	hear := func(message *nodev1.ConnectRequest) { s.take(message, committed); s.takeAnswer(message) }
	read := func() { report, _, rollCall := s.latest(); s.taken(report, rollCall) }

	hear(&nodev1.ConnectRequest{Report: new(nodev1.Report)})
	first, _, rollCall := s.latest()
	hear(&nodev1.ConnectRequest{Report: &nodev1.Report{Strays: []*nodev1.Stray{{}}}, RollCall: 7})
	s.taken(first, rollCall)
	if s.hasAnswered(7) {
		t.Fatal("an earlier report was taken for the answer")
	}
	read()
	if !s.hasAnswered(7) {
		t.Fatal("the answer does not count, though its report has been read")
	}
	hear(&nodev1.ConnectRequest{RollCall: 8})
	if !s.hasAnswered(8) || s.hasAnswered(9) {
		t.Error("an answer with nothing new does not count for just its own roll call")
	}
}
