package host

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-kvm/drover/coordinator/control/txn"
	"github.com/drover-kvm/drover/coordinator/scheduler"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	nodev1 "github.com/drover-kvm/drover/proto/drover/node/v1"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// The phases of a host.
const (
	Ready    = droverv1.HostPhase_HOST_PHASE_READY
	NotReady = droverv1.HostPhase_HOST_PHASE_NOT_READY
)

func markNotReady(d *txn.Draft, host *droverv1.Host, why string) {
	if host.GetStatus().GetPhase() == Ready {
		d.Warn(host, "NotReady", "not ready: %s", why)
	}
	host.Status.Phase, host.Status.Message = NotReady, txn.Clip(why)
}

// UpdateFromReport stores what a report says about the host itself.
func UpdateFromReport(d *txn.Draft, name string, report *nodev1.Report, catalog *droverv1.CPUCatalog) {
	if report.GetEpoch() > d.State().Term().GetEpoch() {
		d.EditTerm().Epoch = d.EpochAbove(report.GetEpoch())
	}
	before, facts := d.State().Host(name), report.GetHost()
	if before != nil && catalog == nil && len(report.GetStrays()) == 0 && object.Same(before.Status(), facts) {
		return
	}
	host := EditOrCreate(d, name)
	status := host.GetStatus()
	// A host that is new to the cluster may run guests of an earlier cluster, or guests that are newer than a restored snapshot.
	if (before == nil || !before.Reported()) && status.GetSurvey() == nil && (report.GetEpoch() != 0 || d.State().Restoring()) {
		status.Survey = new(droverv1.Survey)
	}
	endFence(d, host, facts.GetBootId())
	if status.GetBootId() != "" && status.GetBootId() != facts.GetBootId() {
		status.RebootTime = d.Timestamp()
	}
	recordWatchdog(d, host, facts)
	status.SilentSince = nil
	status.BootId = facts.GetBootId()
	status.AgentStopped = facts.GetAgentStopped()
	if facts.GetPhase() != Ready {
		markNotReady(d, host, facts.GetMessage())
		return
	}
	facts = proto.CloneOf(facts)
	facts.SilentSince = nil
	facts.Fence = nil
	facts.Watchdog = status.GetWatchdog()
	facts.Survey = status.GetSurvey()
	facts.RebootTime = status.GetRebootTime()
	if facts.GetSurvey() == nil {
		facts.StrayDomains = straysOf(d.Turn, name, report)
	}
	if why := WhyUnsurveyed(facts.GetSurvey()); why != "" {
		facts.Phase, facts.Message = NotReady, txn.Clip(why)
	}
	storeFacts(d, host, facts, catalog)
}

func storeFacts(d *txn.Draft, host *droverv1.Host, facts *droverv1.HostStatus, catalog *droverv1.CPUCatalog) {
	before := d.State().Host(host.GetMetadata().GetName())
	if id := facts.GetCpuCatalog(); catalog != nil && d.State().LacksCatalog(id) {
		d.AddCatalog(id, catalog)
	}
	if host.GetStatus().GetPhase() != Ready && facts.GetPhase() == Ready {
		d.Note(host, "Ready", "ready, with libvirt %s and QEMU %s", facts.GetLibvirtVersion(), facts.GetQemuVersion())
	}
	if host.GetStatus().GetUuid() != facts.GetUuid() {
		for other := range d.State().HostsWithUUID(facts.GetUuid()) {
			d.Warn(host, "DuplicateUUID", "it has the same UUID as %s, so no guest can migrate between them; %s", other.Name, scheduler.UUIDRemedy)
			break
		}
	}
	notePools(d, host, facts)
	facts.StackChange = lastStackChange(d, before, facts)
	isNew := before == nil || before.StackID != state.StackOf(facts)
	facts.RehearsalDue = d.State().Config().GetSpec().GetRehearseNewHosts() && (isNew || host.GetStatus().GetRehearsalDue())
	host.Status = facts
	if before != nil {
		reportLostFeatures(d, host, before)
	}
	if before == nil || !before.CPU.Described() {
		reportWeakNewcomer(d, host)
	}
}

// notePools records an event for each problem of a host's pools that has begun or ended.
func notePools(d *txn.Draft, host *droverv1.Host, facts *droverv1.HostStatus) {
	had := map[string]droverv1.PoolFault{}
	for _, problem := range host.GetStatus().GetPoolProblems() {
		had[problem.GetPool()] = problem.GetFault()
	}
	for _, problem := range facts.GetPoolProblems() {
		if had[problem.GetPool()] != problem.GetFault() {
			d.Warn(host, spelling.Of(problem.GetFault()), "%s", problem.GetMessage())
		}
		delete(had, problem.GetPool())
	}
	for _, pool := range facts.GetPools() {
		for _, old := range host.GetStatus().GetPools() {
			if old.GetName() == pool.GetName() && old.GetId() != pool.GetId() {
				d.Warn(host, "PoolReplaced", "pool %s is other storage than before; if its mount is missing, mount it and run drover pool accept",
					pool.GetName())
			}
		}
	}
	for _, pool := range slices.Sorted(maps.Keys(had)) {
		d.Note(host, "PoolRecovered", "pool %s no longer has a problem", pool)
	}
}

// straysOf returns the domains that a host has reported as not its own. It leaves out those that the cluster expects
// there, since the report may be older than an assignment.
func straysOf(t *txn.Turn, host string, report *nodev1.Report) (domains []*droverv1.StrayDomain) {
	for _, stray := range report.GetStrays() {
		if domain := stray.GetDomain(); !t.State().Expects(host, t.State().VMWithUID(domain.GetUuid())) {
			domains = append(domains, &droverv1.StrayDomain{
				Name: domain.GetName(), Uuid: domain.GetUuid(), State: domain.GetState(), Obstacle: txn.ClipTo(domain.GetObstacle(), 300),
			})
		}
	}
	return domains
}

// WhyUnsurveyed says why a host's survey keeps it from being given work, or returns "".
func WhyUnsurveyed(survey *droverv1.Survey) string {
	if survey != nil && !survey.GetAnswered() {
		return "it has yet to say which guests it runs"
	}
	return strings.Join(survey.GetObstacles(), "; ")
}
