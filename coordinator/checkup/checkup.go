// Package checkup sums up a cluster's health, for drover status and for Prometheus alike.
package checkup

import (
	"context"
	"maps"
	"slices"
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
	maxNames = 10
	// assessmentWait is how long a caller waits for a new assessment before it uses the previous one.
	assessmentWait = 3 * time.Second
	// rest is how many times as long as the last assessment took the next one waits, so that they use at most a tenth of a core.
	rest = 10
	// certificateWarning is well into the last third of the default lifetime, so only a certificate whose renewal fails gets
	// there.
	certificateWarning = 30 * 24 * time.Hour
)

// Assessor finds the stranded and outdated VMs, and the hosts whose loss would strand some. That is slow, so it does it only when
// asked, and never in the leader's turn.
type Assessor struct {
	// Behind, if it is set, returns the coordinators that keep the feature level from rising.
	Behind func() []string
	mu     sync.Mutex
	last   assessment
	// running is closed when the assessment that is under way ends.
	running chan struct{}
}

type assessment struct {
	state      *state.State
	time, next time.Time
	found      findings
}

func assess(s *state.State) assessment {
	a, fleet := assessment{state: s, time: time.Now(), found: findings{}}, scheduler.Of(s)
	renewals := planner.NewRenewals(fleet)
	for vm := range s.VMs() {
		if vm.GetStatus().GetHost() == "" {
			continue
		}
		name, reach := vm.GetMetadata().GetName(), fleet.Reach(vm)
		outdated := renewals.Of(vm, reach.Shape)
		a.found.note("Stranded", reach.Len() == 0, name)
		a.found.note("VMLacksSecurityFix", len(outdated.GetSecurityFeatures()) > 0, name)
		a.found.note("MachineTypeDeprecated", outdated.GetDeprecatedMachineType() != "", name)
	}
	for _, loss := range planner.Resilience(s, "", (*state.Host).Ready) {
		a.found.note("NotResilient", len(loss.Stranded) > 0, loss.Domain)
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
		case <-time.After(assessmentWait):
		case <-ctx.Done():
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.last
}

// Health sums up a state.
func (a *Assessor) Health(ctx context.Context, s *state.State) *droverv1.GetHealthResponse {
	assessed := a.latest(ctx, s)
	health := &droverv1.GetHealthResponse{Hosts: map[string]uint32{}, Vms: map[string]uint32{}, Migrations: map[string]uint32{}}
	if assessed.state != nil {
		health.AssessmentTime = timestamppb.New(assessed.time)
	}
	found := findings{}
	maps.Copy(found, assessed.found)
	if a.Behind != nil {
		found[UpgradeIncomplete] = slices.Clone(a.Behind())
	}
	found.note("Restoring", s.Restoring(), s.Config().GetMetadata().GetName())
	found.note("NoEvictionPolicy", s.Config().GetSpec().GetEvictionPolicy() == nil, s.Config().GetMetadata().GetName())
	for h := range s.Hosts() {
		health.Hosts[spelling.Of(h.Status().GetPhase())]++
		found.host(h)
	}
	for vm := range s.VMs() {
		health.Vms[spelling.Of(vm.GetStatus().GetPhase())]++
		found.vm(vm)
	}
	for m := range s.ActiveMigrations() {
		health.Migrations[spelling.Of(m.GetStatus().GetPhase())]++
		unresolved := m.GetStatus().GetPhase() == droverv1.MigrationPhase_MIGRATION_PHASE_UNRESOLVED
		found.note("MigrationUnresolved", unresolved, m.GetMetadata().GetName())
	}
	for job := range s.ActiveJobs() {
		blocked := object.KindOf(job) == state.KindDrain && job.GetStatus().GetPhase() == droverv1.JobPhase_JOB_PHASE_BLOCKED
		found.note("DrainBlocked", blocked, job.GetMetadata().GetName())
	}
	for pair := range state.All[*droverv1.ClosedPair](s) {
		found.note("PairClosed", true, pair.GetMetadata().GetName())
	}
	for r := range state.All[*droverv1.Rehearsal](s) {
		found.note("RehearsalFailed", r.GetStatus().GetPhase() == droverv1.RehearsalPhase_REHEARSAL_PHASE_FAILED, r.GetMetadata().GetName())
	}
	for p := range s.Principals() {
		ending := p.GetRole() == droverv1.Role_ROLE_HOST && state.Active(p) && time.Until(p.GetExpiryTime().AsTime()) < certificateWarning
		found.note("CertificateEnding", ending, p.GetName())
	}
	found.storage(s)
	found.flavors(s)
	health.Concerns = found.concerns(Concerns)
	health.Notices = found.concerns(Notices)
	return health
}
