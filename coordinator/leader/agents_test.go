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
		term := &Term{logger: hclog.NewNullLogger(), fleet: scheduler.Of(s), agents: newAgents(s, time.Now(), prometheus.NewGauge(prometheus.GaugeOpts{}))}
		turn := term.newTurn(s)
		arrive := func(host string) {
			agent := &session{host: host, heard: time.Now(), report: &nodev1.Report{Host: ready}, end: func(error) {}}
			if err := term.agents.join(agent); err != nil {
				t.Fatal(err)
			}
			if term.agents.markUnread(agent); len(term.takeReports(turn)) != 1 {
				t.Fatalf("%s was not greeted", host)
			}
		}
		readyAfter := func(wait time.Duration) bool {
			time.Sleep(wait)
			term.noticeSilence(turn)
			return turn.State().Host("dead").Ready()
		}

		if !readyAfter(findLimit - time.Second) {
			t.Fatal("a host was given up before its agent had had time to find the leader")
		}
		for _, host := range []string{"late", "later"} {
			if arrive(host); !readyAfter(arrivalGap - time.Second) {
				t.Fatalf("a host was given up, though %s had only just come", host)
			}
		}
		if readyAfter(2 * time.Second) {
			t.Error("a host is still ready, though agents have stopped coming")
		}
	})
}
