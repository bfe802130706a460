package metrics

import (
	"math"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/drover-kvm/drover/coordinator/forecast"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// figure is what is forecast, as the label "of" has it.
type figure string

const (
	ofDuration figure = "duration"
	ofDowntime figure = "downtime"
)

var inRange = map[bool]string{true: "within", false: "outside"}

func (m *Metrics) registerForecasts(factory promauto.Factory) {
	m.forecastErrors = factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "drover_migration_forecast_error_ratio", Help: "How far the forecasts of migrations that succeeded were off, to the outcome.",
		Buckets: []float64{0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5},
	}, []string{"of"})
	m.forecasts = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "drover_migration_forecasts_total", Help: "Those forecasts, by whether the outcome was in their range.",
	}, []string{"of", "range"})
	for _, of := range []figure{ofDuration, ofDowntime} {
		m.forecastErrors.WithLabelValues(string(of))
		for _, where := range inRange {
			m.forecasts.WithLabelValues(string(of), where)
		}
	}
}

func (m *Metrics) compareForecast(migration *droverv1.Migration) {
	observe := func(of figure, outcomeToForecast float64, within bool) {
		if outcomeToForecast > 0 {
			m.forecastErrors.WithLabelValues(string(of)).Observe(math.Abs(1/outcomeToForecast - 1))
			m.forecasts.WithLabelValues(string(of), inRange[within]).Inc()
		}
	}
	if miss, ok := forecast.Compare(migration); ok {
		observe(ofDuration, miss.Time, miss.TimeWithin)
		observe(ofDowntime, miss.Pause, miss.PauseWithin)
	}
}
