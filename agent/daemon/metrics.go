package daemon

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/drover-kvm/drover/agent/handover"
	"github.com/drover-kvm/drover/pkg/service"
)

func (a *agent) newRegistry() *prometheus.Registry {
	registry := service.NewRegistry(a.config.Credentials)
	gauge := func(name, help string, read func() int) {
		promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			a.mu.Lock()
			defer a.mu.Unlock()
			return float64(read())
		})
	}
	truth := map[bool]int{true: 1}
	gauge("drover_agent_connected", "Whether the agent has a stream to the leader.", func() int { return truth[a.instructed] })
	gauge("drover_agent_libvirt_up", "Whether libvirt answers.", func() int { return truth[a.facts != nil] })
	gauge("drover_agent_vms", "The VMs that the host has been assigned.", func() int { return len(a.workers) })
	gauge("drover_agent_migrations_under_way", "The migrations whose end on this host is not over.", func() (open int) {
		for _, e := range a.ends {
			open += truth[!handover.Over(e.status.GetStage())]
		}
		return open
	})
	service.ReportExpiry(registry, "qemu", func() time.Time {
		_, end := qemuFiles(a.config.QEMUTLSDir).times(a.config.Credentials.CA())
		return end
	})
	return registry
}
