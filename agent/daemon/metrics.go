package daemon

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/drover-kvm/drover/agent/meter"
	"github.com/drover-kvm/drover/pkg/service"
)

func (a *agent) newRegistry() *prometheus.Registry {
	registry := service.NewRegistry(a.config.Credentials)
	gauge := func(name, help string, read func() int) {
		promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
	}
	oneIf := map[bool]int{true: 1}
	gauge("drover_agent_connected", "Whether the agent has a stream to the leader.", func() int { return oneIf[a.session.Connected()] })
	gauge("drover_agent_libvirt_up", "Whether libvirt answers.", func() int {
		_, facts := a.host.Status()
		return oneIf[facts != nil]
	})
	gauge("drover_agent_vms", "The VMs that the host has been assigned.", a.workers.Count)
	gauge("drover_agent_migrations_under_way", "The migrations whose end on this host is not over.", a.migrations.UnderWay)
	registry.MustRegister(meter.Collector{Meter: a.meter, VMs: a.config.VMMetrics})
	service.ReportExpiry(registry, "qemu", a.certificate.Expiry)
	return registry
}
