// Package checkup sums up a cluster's health, for drover status and for Prometheus alike.
package checkup

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	named = 10
	// patience is how long a caller waits for an assessment before it makes do with the last.
	patience = 3 * time.Second
	// rest is how many times as long as an assessment took the next one waits, so that they take a tenth of a core at most.
	rest = 10
	// soon is well into the last third of the default lifetime, so only a renewal that is failing gets there.
	soon = 30 * 24 * time.Hour
)

// Reason is a kind of concern.
type Reason string

// Kinds has every kind of concern, the most urgent first.
var Kinds = []struct {
	Reason  Reason
	Message string
}{
	{"Restoring", "the cluster has been restored, and does nothing until drover snapshot confirm"},
	{"MigrationUnresolved", "a guest may be paused; drover describe migration says what settles it"},
	{"FenceFailed", "its VMs cannot start elsewhere; see drover describe host"},
	{"HostNotReady", "see drover describe host"},
	{"VMFailed", "see drover describe vm"},
	{"VMPending", "no host can take it; see drover explain vm"},
	{"DrainBlocked", "see drover describe drain"},
	{"NotResilient", "if this host died, not all of its VMs could start elsewhere; see drover resilience"},
	{"Stranded", "it could migrate to no host; see drover mobility"},
	{"CertificateEnding", "it has not been renewed, and ends within 30 days"},
}

// Assessor works out what takes long, only when someone asks and never in the leader's turn.
type Assessor struct {
	mu   sync.Mutex
	last assessment
	// running is closed when the assessment that is under way ends.
	running chan struct{}
}

type assessment struct {
	state                  *state.State
	time, next             time.Time
	stranded, notResilient []string
}

func assess(s *state.State) assessment {
	a, fleet := assessment{state: s, time: time.Now()}, scheduler.Of(s)
	for vm := range s.VMs() {
		if vm.GetStatus().GetHost() != "" && fleet.Reach(vm).Len() == 0 {
			a.stranded = append(a.stranded, vm.GetMetadata().GetName())
		}
	}
	for _, loss := range planner.Resilience(s, "", (*state.Host).Ready) {
		if len(loss.Stranded) > 0 {
			a.notResilient = append(a.notResilient, loss.Domain)
		}
	}
	if took := time.Since(a.time); took > 10*time.Millisecond {
		a.next = time.Now().Add(rest * took)
	}
	return a
}

func (a *Assessor) latest(ctx context.Context, s *state.State) assessment {
	a.mu.Lock()
	if a.running == nil && (a.last.state == nil || a.last.state.Revision() != s.Revision()) && time.Now().After(a.last.next) {
		done := make(chan struct{})
		a.running = done
		go func() {
			defer close(done)
			result := assess(s)
			a.mu.Lock()
			defer a.mu.Unlock()
			a.last, a.running = result, nil
		}()
	}
	running := a.running
	a.mu.Unlock()
	if running != nil {
		select {
		case <-running:
		case <-time.After(patience):
		case <-ctx.Done():
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.last
}

// Health sums up a state.
func (a *Assessor) Health(ctx context.Context, s *state.State) *droverv1.GetHealthResponse {
	slow := a.latest(ctx, s)
	health := &droverv1.GetHealthResponse{Hosts: map[string]uint32{}, Vms: map[string]uint32{}, Migrations: map[string]uint32{}}
	if slow.state != nil {
		health.AssessmentTime = timestamppb.New(slow.time)
	}
	found := map[Reason][]string{"Stranded": slow.stranded, "NotResilient": slow.notResilient}
	note := func(reason Reason, holds bool, typed object.Typed) {
		if holds {
			found[reason] = append(found[reason], typed.GetMetadata().GetName())
		}
	}
	note("Restoring", s.Restoring(), s.Config())
	for h := range s.Hosts() {
		health.Hosts[spelling.Of(h.Status().GetPhase())]++
		note("HostNotReady", !h.Ready(), h.Object)
		note("FenceFailed", h.Status().GetFence().GetPhase() == droverv1.FencePhase_FENCE_PHASE_FAILED, h.Object)
	}
	for vm := range s.VMs() {
		phase := vm.GetStatus().GetPhase()
		health.Vms[spelling.Of(phase)]++
		note("VMFailed", phase == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_FAILED, vm)
		note("VMPending", phase == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_PENDING, vm)
	}
	for m := range s.ActiveMigrations() {
		health.Migrations[spelling.Of(m.GetStatus().GetPhase())]++
		note("MigrationUnresolved", m.GetStatus().GetPhase() == droverv1.MigrationPhase_MIGRATION_PHASE_UNRESOLVED, m)
	}
	for job := range s.ActiveJobs() {
		note("DrainBlocked", object.KindOf(job) == state.KindDrain && job.GetStatus().GetPhase() == droverv1.JobPhase_JOB_PHASE_BLOCKED, job)
	}
	for p := range s.Principals() {
		if p.GetRole() == droverv1.Role_ROLE_HOST && state.Active(p) && time.Until(p.GetExpiryTime().AsTime()) < soon {
			found["CertificateEnding"] = append(found["CertificateEnding"], p.GetName())
		}
	}
	for _, kind := range Kinds {
		if names := found[kind.Reason]; len(names) > 0 {
			health.Concerns = append(health.Concerns, &droverv1.Concern{Reason: string(kind.Reason), Count: uint32(len(names)), Names: names[:min(len(names), named)], Message: kind.Message})
		}
	}
	return health
}
