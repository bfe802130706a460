// Package metrics is what a coordinator tells Prometheus. The figures of the cluster come from the leader
// alone, so a sum over all coordinators counts each once. No label holds anything that a user wrote.
package metrics

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/drover-kvm/drover/coordinator/checkup"
	"github.com/drover-kvm/drover/coordinator/replica"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/object"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// Metrics counts what this coordinator has committed as leader. It reads the other figures at each scrape.
type Metrics struct {
	replica  *replica.Replica
	assessor *checkup.Assessor

	// Agents counts the agents that have reported to this coordinator as leader.
	Agents prometheus.Gauge

	placements                    prometheus.Counter
	migrations, survivals, fences *prometheus.CounterVec
	duration, downtime, commits   prometheus.Histogram
	forecastErrors                *prometheus.HistogramVec
	forecasts                     *prometheus.CounterVec
}

// New registers a coordinator's metrics.
func New(registry prometheus.Registerer, r *replica.Replica, assessor *checkup.Assessor) *Metrics {
	factory := promauto.With(registry)
	histogram := func(name, help string, least, most float64) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{
			Name: name, Help: help, Buckets: prometheus.ExponentialBucketsRange(least, most, 13),
		})
	}
	results := func(name, help string, values ...string) *prometheus.CounterVec {
		counters := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"result"})
		for _, value := range values {
			counters.WithLabelValues(value)
		}
		return counters
	}
	m := &Metrics{
		replica: r, assessor: assessor,
		Agents: factory.NewGauge(prometheus.GaugeOpts{Name: "drover_agents_connected", Help: "Agents that report to this coordinator."}),
		placements: factory.NewCounter(prometheus.CounterOpts{
			Name: "drover_placements_total", Help: "VMs that have been given a host to start on.",
		}),
		migrations: results("drover_migrations_total", "Migrations that have ended.", "Succeeded", "Failed", "Cancelled"),
		survivals: results("drover_migration_survivals_total", "Watches of migrated guests that have ended.",
			"Survived", "Unknown", "Reset", "Died"),
		fences:   results("drover_fences_total", "Attempts to fence a host that have ended.", "Fenced", "FenceFailed"),
		duration: histogram("drover_migration_duration_seconds", "How long migrations that succeeded took.", 1, 4096),
		downtime: histogram("drover_migration_downtime_seconds", "How long they paused the guest.", 0.005, 20.48),
		commits:  histogram("drover_raft_commit_duration_seconds", "How long a log entry took to commit.", 0.0005, 2.048),
	}
	m.registerForecasts(factory)
	registry.MustRegister(m)
	return m
}

// Committed counts the changes of a log entry that this coordinator has committed as leader.
func (m *Metrics) Committed(changes []state.Change, took time.Duration) {
	m.commits.Observe(took.Seconds())
	for _, change := range changes {
		switch after := change.After.(type) {
		case *droverv1.VirtualMachine:
			before, _ := change.Before.(*droverv1.VirtualMachine)
			if before.GetStatus().GetHost() == "" && after.GetStatus().GetPhase() == droverv1.VirtualMachinePhase_VIRTUAL_MACHINE_PHASE_STARTING {
				m.placements.Inc()
			}
		case *droverv1.Migration:
			before, _ := change.Before.(*droverv1.Migration)
			if object.Ended(after) && !object.Ended(before) {
				m.ended(after)
			}
			const watching = droverv1.SurvivalOutcome_SURVIVAL_OUTCOME_WATCHING
			if outcome := after.GetStatus().GetSurvival().GetOutcome(); outcome != watching &&
				before.GetStatus().GetSurvival().GetOutcome() == watching {
				m.survivals.WithLabelValues(spelling.Of(outcome)).Inc()
			}
		case *droverv1.Host:
			before, _ := change.Before.(*droverv1.Host)
			phase := after.GetStatus().GetFence().GetPhase()
			if (phase == droverv1.FencePhase_FENCE_PHASE_FENCED || phase == droverv1.FencePhase_FENCE_PHASE_FAILED) &&
				phase != before.GetStatus().GetFence().GetPhase() {
				m.fences.WithLabelValues(spelling.Of(phase)).Inc()
			}
		}
	}
}

func (m *Metrics) ended(migration *droverv1.Migration) {
	status := migration.GetStatus()
	m.migrations.WithLabelValues(spelling.Of(status.GetPhase())).Inc()
	if status.GetPhase() != droverv1.MigrationPhase_MIGRATION_PHASE_SUCCEEDED {
		return
	}
	m.duration.Observe(status.GetEndTime().AsTime().Sub(migration.GetMetadata().GetCreationTimestamp().AsTime()).Seconds())
	m.compareForecast(migration)
	if status.GetDowntime() != nil {
		m.downtime.Observe(status.GetDowntime().AsDuration().Seconds())
	}
}

var (
	isLeader  = prometheus.NewDesc("drover_raft_is_leader", "Whether this coordinator leads.", nil, nil)
	hasLeader = prometheus.NewDesc("drover_raft_has_leader", "Whether this coordinator knows a leader.", nil, nil)
	term      = prometheus.NewDesc("drover_raft_term", "Raft's term, which rises with each election.", nil, nil)
	applied   = prometheus.NewDesc("drover_raft_applied_index", "The last log entry that this coordinator has applied.", nil, nil)
	healthy   = prometheus.NewDesc("drover_raft_member_healthy", "Whether a member answers the leader and keeps up.", []string{"member"}, nil)
	tolerance = prometheus.NewDesc("drover_raft_failure_tolerance", "How many more coordinators can be lost before the quorum is.", nil, nil)
	hosts     = prometheus.NewDesc("drover_hosts", "Hosts.", []string{"phase"}, nil)
	vms       = prometheus.NewDesc("drover_vms", "VMs.", []string{"phase"}, nil)
	underWay  = prometheus.NewDesc("drover_migrations_under_way", "Migrations that have not ended.", nil, nil)
	concerns  = prometheus.NewDesc("drover_concerns",
		"Objects that need attention or have a notice, as in drover status.", []string{"reason"}, nil)
)

// Describe implements prometheus.Collector.
func (*Metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{isLeader, hasLeader, term, applied, healthy, tolerance, hosts, vms, underWay, concerns} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	asNumber := map[bool]float64{true: 1}
	leader := m.replica.Leader().GetLeader()
	raftTerm, index := m.replica.Position()
	gauge(hasLeader, asNumber[leader != ""])
	gauge(isLeader, asNumber[leader == m.replica.Name()])
	gauge(term, float64(raftTerm))
	gauge(applied, float64(index))
	if leader != m.replica.Name() {
		return
	}
	members := m.replica.Health(context.Background())
	for _, member := range members {
		gauge(healthy, asNumber[member.GetHealth().GetHealthy()], member.GetName())
	}
	gauge(tolerance, float64(replica.Tolerance(members)))

	health := m.assessor.Health(context.Background(), m.replica.State())
	byPhase := func(desc *prometheus.Desc, enum protoreflect.EnumDescriptor, counts map[string]uint32) {
		for i := 1; i < enum.Values().Len(); i++ {
			phase := spelling.OfNumber(enum, enum.Values().Get(i).Number())
			gauge(desc, float64(counts[phase]), phase)
		}
	}
	byPhase(hosts, droverv1.HostPhase(0).Descriptor(), health.GetHosts())
	byPhase(vms, droverv1.VirtualMachinePhase(0).Descriptor(), health.GetVms())
	gauge(underWay, float64(health.GetMigrations()["Migrating"]+health.GetMigrations()["Unresolved"]))
	counts := map[string]uint32{}
	for _, concern := range slices.Concat(health.GetConcerns(), health.GetNotices()) {
		counts[concern.GetReason()] = concern.GetCount()
	}
	for _, kind := range slices.Concat(checkup.Concerns, checkup.Notices) {
		gauge(concerns, float64(counts[string(kind.Reason)]), string(kind.Reason))
	}
}
