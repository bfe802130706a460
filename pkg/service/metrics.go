package service

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/version"
)

// NewRegistry returns the metrics that both daemons have.
func NewRegistry(creds *pki.Credentials) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promauto.With(registry).NewGauge(prometheus.GaugeOpts{
		Name: "drover_build_info", Help: "The version.", ConstLabels: prometheus.Labels{"version": version.String()},
	}).Set(1)
	ReportExpiry(registry, string(creds.Identity.Role), func() time.Time { return creds.Certificate().NotAfter })
	if authority, err := pki.ParseCertificate(creds.CA()); err == nil {
		ReportExpiry(registry, "authority", func() time.Time { return authority.NotAfter })
	}
	return registry
}

// ReportExpiry adds a metric for the time at which a certificate expires.
func ReportExpiry(registry prometheus.Registerer, certificate string, end func() time.Time) {
	promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "drover_certificate_expiry_timestamp_seconds", Help: "When a certificate ends, or 0 if there is none.",
		ConstLabels: prometheus.Labels{"certificate": certificate},
	}, func() float64 { return float64(max(end().Unix(), 0)) })
}

// OpenMetrics listens on an address, unless that is "". It returns a function that serves /metrics there until ctx ends.
// profiles, unless it is nil, serves /debug/pprof.
func OpenMetrics(
	ctx context.Context, address string, registry *prometheus.Registry, profiles http.Handler,
) (serve func() error, err error) {
	if address == "" {
		return func() error { return nil }, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("open the port for metrics: %w", err)
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	if profiles != nil {
		routes.Handle("GET /debug/pprof/", profiles)
	}
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	}, nil
}
