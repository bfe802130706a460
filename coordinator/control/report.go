package control

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	storev1 "github.com/drover-kvm/drover/proto/drover/store/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const (
	hostReady    = droverv1.HostPhase_HOST_PHASE_READY
	hostNotReady = droverv1.HostPhase_HOST_PHASE_NOT_READY
)

// Report takes in all that a host's agent knows. catalog defines the CPU models that the report
// refers to. Taking in the same report again changes nothing, so if the turn fills up first, which
// it reports, the rest is done by giving it to the next.
func (t *Turn) Report(host string, report *nodev1.Report, catalog *droverv1.CPUCatalog) (unfinished bool, err error) {
	before := t.state.Host(host)
	report = state.AtLevel(report, t.state.Level())
	if err := t.decide(func(d *draft) error { d.hear(host, report, catalog); return nil }); err != nil {
		return false, err
	}
	ready := report.GetHost().GetPhase() == hostReady
	if !ready {
		if unfinished, err = t.each(t.loseSightOf(host)); err != nil {
			return false, err
		}
	}

	// Hand-overs come first, as they decide whose VM an observation is about. They come from the
	// journal, so they hold even while libvirt is down.
	var steps []func(*draft)
	for m := range t.state.MigrationsOn(host) {
		for _, seen := range report.GetHandovers() {
			if name := m.GetMetadata().GetName(); seen.GetId() == m.GetMetadata().GetUid() {
				steps = append(steps, func(d *draft) { d.observeHandover(d.state.Migration(name), host, seen) })
			}
		}
	}
	if left, err := t.each(steps); err != nil || left || !ready {
		return unfinished || left, err
	}

	if t.state.Host(host).Status().GetSurvey() != nil {
		return t.takeInventory(host, report.GetInventory())
	}

	observations := map[string]*nodev1.Observation{}
	for _, seen := range report.GetVms() {
		observations[seen.GetUid()] = seen
	}
	steps = nil
	for vm := range t.state.VMsOn(host) {
		if seen := observations[vm.GetMetadata().GetUid()]; seen != nil {
			steps = append(steps, func(d *draft) { d.observe(vm, seen) })
		}
	}
	return t.each(append(steps, t.judgeStrays(host, before, report)...))
}

// Admit returns why a report must not be taken in, and its agent not be instructed.
func Admit(s *state.State, name string, report *nodev1.Report) error {
	// A restored cluster rises above the epoch of a host that it has yet to hear from.
	host := s.Host(name)
	unheard := s.Restoring() || host != nil && host.Status().GetSurvey() != nil && host.Status().GetBootId() == ""
	if report.GetEpoch() > s.Term().GetEpoch() && !unheard {
		return apierror.New(apierror.Forbidden, "host %s has followed a later cluster than this one; if this is the right one, restore it from its own snapshot", name)
	}
	if Fencing(host) && isFor(host.Status().GetFence(), report.GetHost().GetBootId()) {
		return apierror.New(apierror.WrongPhase, "host %s is being fenced", name)
	}
	return checkIdentity(s, name, report)
}

// checkIdentity refuses a report from another machine than the one that has a host's VMs, as when
// a certificate has been copied. That machine would report them gone while they run.
func checkIdentity(s *state.State, name string, report *nodev1.Report) error {
	host, claimed := s.Host(name), report.GetHost()
	if host == nil || !host.Reported() || claimed.GetJournalId() == host.Status().GetJournalId() || claimed.GetUuid() == host.Status().GetUuid() {
		return nil
	}
	if len(slices.Collect(s.VMsOn(name))) == 0 && len(slices.Collect(s.MigrationsOn(name))) == 0 {
		return nil
	}
	return apierror.New(apierror.Forbidden, "host %s has VMs on the machine with UUID %s, and this is another; give each machine its own certificate", name, host.Status().GetUuid())
}

// Silent records that a host's agent has not been heard since a time. The host keeps its facts and its
// VMs: silence is not death. Like Report, it may have to be given to the next turn too.
func (t *Turn) Silent(name, why string, since time.Time) (unfinished bool, err error) {
	return t.each(append([]func(*draft){func(d *draft) {
		host := d.hostOrNew(name)
		if host.GetStatus().GetAgentStopped() {
			why = "its agent has been stopped"
		}
		d.notReady(host, why)
		host.Status.SilentSince = cmp.Or(host.GetStatus().GetSilentSince(), timestamppb.New(since.Truncate(time.Millisecond)))
	}}, t.loseSightOf(name)...))
}

func (d *draft) notReady(host *droverv1.Host, why string) {
	if host.GetStatus().GetPhase() == hostReady {
		d.warn(host, "NotReady", "not ready: %s", why)
	}
	host.Status.Phase, host.Status.Message = hostNotReady, clip(why)
}

func (t *Turn) loseSightOf(host string) (steps []func(*draft)) {
	for vm := range t.state.VMsOn(host) {
		if vm.GetStatus().GetPhase() != unknown {
			steps = append(steps, func(d *draft) { loseSight(copyOf(d, vm)) })
		}
	}
	return steps
}

// hear takes in what a report says of the host itself.
func (d *draft) hear(name string, report *nodev1.Report, catalog *droverv1.CPUCatalog) {
	if report.GetEpoch() > d.state.Term().GetEpoch() {
		d.openTerm().Epoch = d.epochAbove(report.GetEpoch())
	}
	before, facts := d.state.Host(name), report.GetHost()
	if before != nil && catalog == nil && len(report.GetStrays()) == 0 && object.Same(before.Status(), facts) {
		return
	}
	host := d.hostOrNew(name)
	status := host.GetStatus()
	// It may hold guests of an earlier cluster, or of this one from after its snapshot.
	if (before == nil || !before.Reported()) && status.GetSurvey() == nil && (report.GetEpoch() != 0 || d.state.Restoring()) {
		status.Survey = new(droverv1.Survey)
	}
	d.endFence(host, facts.GetBootId())
	if status.GetBootId() != "" && status.GetBootId() != facts.GetBootId() {
		status.RebootTime = d.timestamp()
	}
	status.SilentSince, status.BootId, status.AgentStopped = nil, facts.GetBootId(), facts.GetAgentStopped()
	if facts.GetPhase() != hostReady {
		d.notReady(host, facts.GetMessage())
		return
	}
	facts = proto.CloneOf(facts)
	facts.SilentSince, facts.Fence, facts.Survey, facts.RebootTime = nil, nil, status.GetSurvey(), status.GetRebootTime()
	if facts.GetSurvey() == nil {
		facts.StrayDomains = d.straysOf(name, report)
	}
	if why := unvouched(facts.GetSurvey()); why != "" {
		facts.Phase, facts.Message = hostNotReady, clip(why)
	}
	d.hostFacts(host, facts, catalog)
}

func (d *draft) hostFacts(host *droverv1.Host, facts *droverv1.HostStatus, catalog *droverv1.CPUCatalog) {
	before := d.state.Host(host.GetMetadata().GetName())
	if id := facts.GetCpuCatalog(); catalog != nil && d.state.LacksCatalog(id) {
		d.catalogs = append(d.catalogs, &storev1.Catalog{Id: id, Catalog: catalog})
	}
	if host.GetStatus().GetPhase() != hostReady && facts.GetPhase() == hostReady {
		d.note(host, "Ready", "ready, with libvirt %s and QEMU %s", facts.GetLibvirtVersion(), facts.GetQemuVersion())
	}
	if host.GetStatus().GetUuid() != facts.GetUuid() {
		for other := range d.state.HostsWithUUID(facts.GetUuid()) {
			d.warn(host, "DuplicateUUID", "it has the same UUID as %s, so no guest can migrate between them; %s", other.Name, scheduler.UUIDRemedy)
			break
		}
	}
	d.notePools(host, facts)
	host.Status = facts
	if before != nil {
		d.reportLostFeatures(host, before)
	}
}

// notePools tells of the problems of a host's pools that have begun or ended.
func (d *draft) notePools(host *droverv1.Host, facts *droverv1.HostStatus) {
	had := map[string]droverv1.PoolFault{}
	for _, problem := range host.GetStatus().GetPoolProblems() {
		had[problem.GetPool()] = problem.GetFault()
	}
	for _, problem := range facts.GetPoolProblems() {
		if had[problem.GetPool()] != problem.GetFault() {
			d.warn(host, spelling.Of(problem.GetFault()), "%s", problem.GetMessage())
		}
		delete(had, problem.GetPool())
	}
	for _, pool := range facts.GetPools() {
		for _, old := range host.GetStatus().GetPools() {
			if old.GetName() == pool.GetName() && old.GetId() != pool.GetId() {
				d.warn(host, "PoolReplaced", "pool %s is other storage than before; if its mount is missing, mount it and run drover pool accept", pool.GetName())
			}
		}
	}
	for _, pool := range slices.Sorted(maps.Keys(had)) {
		d.note(host, "PoolRecovered", "pool %s no longer has a problem", pool)
	}
}
